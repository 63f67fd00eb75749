"""Calling a user's factory, in a process that other models share."""

import contextlib
import inspect
import linecache
import random
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from difftest.errors import InputError
from difftest.frontends.sources import Factory, FactoryText


@contextlib.contextmanager
def called(source: Factory | FactoryText) -> Iterator[Any]:
    """What the factory returns. Its neighbours can be imported until the block ends, and are then forgotten."""
    file = source.file if isinstance(source, Factory) else Path(f"{source.name}.py")
    function = source.name if isinstance(source, Factory) else source.function
    with defined(file, function, None if isinstance(source, Factory) else source.text) as factory:
        with reported(file, f"{function}()"):
            made = factory()
        yield made


@contextlib.contextmanager
def defined(file: Path, function: str, text: str | None = None) -> Iterator[Callable[..., Any]]:
    """A function of a user's file, or of `text` under that file's name."""
    # Seeded, so that a model with random weights is the same one each time.
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    torch.manual_seed(0)
    with _apart(file if text is None else None) as module:
        with reported(file, f"importing {file.name}"):
            module.__file__ = str(file)
            exec(compile(file.read_bytes() if text is None else text, file, "exec", dont_inherit=True), vars(module))
        factory = getattr(module, function, None)
        if not callable(factory):
            own = [n for n, v in vars(module).items() if inspect.isfunction(v) and v.__module__ == module.__name__]
            listed = ", ".join([name for name in own if not name.startswith("_")][:20]) or "none"
            raise InputError(f"{file.name} has no function {function!r}; it defines: {listed}")
        yield factory


@contextlib.contextmanager
def _apart(file: Path | None) -> Iterator[types.ModuleType]:
    module = types.ModuleType("_difftest_factory")
    folders = []
    if file is not None:
        packages: list[str] = []
        root = file.parent
        while (root / "__init__.py").exists() and root != root.parent:
            packages.insert(0, root.name)
            root = root.parent
        module.__package__ = ".".join(packages)
        folders = list(dict.fromkeys([str(file.parent), str(root), str(Path.cwd())]))
    saved = sys.path[:], sys.argv, set(sys.modules), torch.get_default_dtype(), sys.dont_write_bytecode
    directory = Path.cwd()
    sys.path[:0], sys.argv, sys.modules[module.__name__] = folders, [str(file)], module
    sys.dont_write_bytecode = True
    sys.path_importer_cache.clear()
    linecache.checkcache()
    try:
        with torch.enable_grad(), contextlib.chdir(directory):
            yield module
    finally:
        added = tuple({*folders, *(entry for entry in sys.path if entry not in saved[0])})
        for name in [name for name in set(sys.modules) - saved[2] if _is_neighbour(name, added)]:
            del sys.modules[name]
        sys.modules.pop(module.__name__, None)
        sys.path[:], sys.argv, sys.dont_write_bytecode = saved[0], saved[1], saved[4]
        torch.set_default_dtype(saved[3])
        torch.set_num_threads(1)


def _is_neighbour(name: str, folders: tuple[str, ...]) -> bool:
    top = name.partition(".")[0]
    return top != "difftest" and any(
        Path(folder, f"{top}.py").exists() or (Path(folder, top).is_dir() and _comes_from(top, Path(folder, top)))
        for folder in folders
    )


def _comes_from(package: str, folder: Path) -> bool:
    return str(folder) in map(str, getattr(sys.modules.get(package), "__path__", ()))


@contextlib.contextmanager
def reported(file: Path, what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        where = f" at {file.name}:{lines[-1]}" if lines else ""
        raise InputError(f"{what} raised {first_line(error)}{where}") from error


def first_line(error: BaseException) -> str:
    line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {line[:300]}" if line else type(error).__name__
