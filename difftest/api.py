"""The Python API."""

import contextlib
import copy
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from difftest.errors import InputError
from difftest.frontends.sources import Factory, Items, Saved, parse_model
from difftest.harness import output
from difftest.harness.runner import Runner
from difftest.records.schema import Record
from difftest.settings import Settings

_STAND_INS = {"calibration": "SAMPLES", "labels": "LABELS"}


def compare(model: Any, example_inputs: Any = None, **options: Any) -> Record:
    """Do as `difftest compare` does, and return the record.

    `model` is a module with `example_inputs`, an ExportedProgram, or a MODEL as the command takes it. `options` are
    the command's, as in `sram_budget="256K"`, and `name`, `out`, `jobs` and `cache`. Raises InputError.
    """
    return _alone(model, example_inputs, reference=True, **options)


def compile(model: Any, example_inputs: Any = None, **options: Any) -> Record:  # noqa: A001
    """The same as `compare` with no TFLite leg."""
    return _alone(model, example_inputs, reference=False, **options)


def _alone(model: Any, example_inputs: Any, jobs: int | None = None, cache: bool = True, **options: Any) -> Record:
    out = options.get("out")
    with Runner.local(Path(os.devnull) if out is None else output.start_log(Path(out)), jobs, cache) as runner:
        return run_on(runner, model, example_inputs, **options)


def run_on(
    runner: Runner,
    model: Any,
    example_inputs: Any,
    name: str | None = None,
    out: Path | str | None = None,
    **options: Any,
) -> Record:
    with samples_as_files(options) as given:
        settings, source = Settings.of(**given), _source(model, example_inputs, name)
        settings = _without_scratch_files(settings, options, given)
        if out is None:
            return next(runner.each([source], settings)).record
        output.start_log(Path(out))
        [record] = output.run_models(runner, [source], settings, Path(out))
        return record


def _without_scratch_files(settings: Settings, options: dict[str, Any], given: dict[str, Any]) -> Settings:
    """Arrays were written to files that will be gone, so the command that reproduces the run must not name those."""
    scratch = {str(given[name]): word for name, word in _STAND_INS.items() if given.get(name) is not options.get(name)}
    return replace(settings, flags=tuple(scratch.get(flag, flag) for flag in settings.flags))


@contextlib.contextmanager
def samples_as_files(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The options, with arrays of samples or labels as files, so that they are checked as the command's are."""
    samples = options.get("calibration")
    if not isinstance(samples, str | os.PathLike | tuple | dict | None) and not hasattr(samples, "shape"):
        from difftest.frontends.iterables import taken

        options = options | {"calibration": taken(samples)}
    arrays = [
        name
        for name in ("calibration", "labels")
        if not isinstance(options.get(name), str | os.PathLike | Items | None)
    ]
    with tempfile.TemporaryDirectory() as folder:
        files = {name: _as_file(options[name], Path(folder, f"{name}.npz"), name == "calibration") for name in arrays}
        yield options | files


def _as_file(arrays: Any, path: Path, several: bool) -> Path:
    import numpy as np

    from difftest.support.arrays import as_array

    try:
        if isinstance(arrays, dict):
            named: dict[str, Any] = {str(name): as_array(each) for name, each in arrays.items()}
            np.savez(path, **named)
        else:
            np.savez(path, *map(as_array, arrays if several and isinstance(arrays, tuple) else [arrays]))
    except (ValueError, TypeError) as error:
        raise InputError(f"`{path.stem}` must be an array with rows of one length ({error})") from error
    return path


def _source(model: Any, example_inputs: Any, name: str | None) -> Saved | Factory:
    if isinstance(model, str | os.PathLike):
        if example_inputs is not None or name is not None:
            raise InputError("a file or a factory brings its own example inputs and name")
        return parse_model(os.fspath(model))
    if name is not None and (Path(name).name != name or not name.strip(".")):
        raise InputError(f"the name {name!r} cannot be a folder's")
    # The caller has PyTorch loaded already, and its classes may not be importable in a worker.
    import torch

    from difftest.frontends import program

    if isinstance(model, torch.export.ExportedProgram):
        return Saved(name or "model", program.saved(model))
    if example_inputs is None:
        raise InputError("give a module with its example inputs, an ExportedProgram, a model's file or file.py:factory")
    made = program.from_factory((copy.deepcopy(model), example_inputs))
    return Saved(name or type(model).__name__, program.saved(made.program), warnings=tuple(made.warnings))
