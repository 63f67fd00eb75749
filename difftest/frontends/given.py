"""A user's samples, read and checked against the model's inputs."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from difftest.errors import InputError
from difftest.support.arrays import DAMAGED_ARRAY

MOST_BYTES = 4 << 30
SUFFIXES = (".npy", ".npz")


def read_samples(path: Path, examples: Sequence[np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
    """One array for each input, with the samples along a new first axis. A folder's files go in natural order."""
    files = [path]
    if path.is_dir():
        files = [file for file in path.iterdir() if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")]
        files.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))
        if not files:
            raise InputError(f"{path} holds no .npy or .npz file")
    if sum(file.stat().st_size for file in files) > MOST_BYTES:
        raise InputError(f"{path} is over the limit of {MOST_BYTES >> 30} GiB; a few hundred samples are enough")
    parts = [
        [
            _rows(array, example, f"{file.name}, input {name}" if len(names) > 1 else file.name)
            for array, example, name in zip(_by_input(file, examples, names), examples, names, strict=True)
        ]
        for file in files
    ]
    samples = []
    for arrays, example in zip(zip(*parts, strict=True), examples, strict=True):
        rows, batch = np.concatenate(arrays), len(example) if example.ndim else 1
        if len(rows) < batch:
            raise InputError(f"{path} holds {len(rows)} samples, and the model takes {batch} at a time")
        samples.append(rows[: len(rows) // batch * batch].reshape(-1, *example.shape))
    if len({len(array) for array in samples}) > 1:
        counts = ", ".join(f"{len(array)} for {name}" for array, name in zip(samples, names, strict=True))
        raise InputError(f"{path} needs as many samples for each input, but has {counts}")
    return samples


def read_arrays(file: Path) -> dict[str, np.ndarray]:
    try:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            if sum(member.file_size for member in loaded.zip.infolist()) > MOST_BYTES:
                raise MemoryError
            arrays = dict(loaded)
        if not all(isinstance(array, np.ndarray) for array in arrays.values()):
            raise ValueError
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    except MemoryError as error:
        raise InputError(f"{file} unpacks to over the limit of {MOST_BYTES >> 30} GiB") from error
    except DAMAGED_ARRAY as error:
        raise InputError(f"{file} is not a complete .npy or .npz file of numbers, as numpy.save writes") from error
    return arrays


def _by_input(file: Path, examples: Sequence[np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
    """By name where the arrays have the inputs' names. Otherwise in the file's order, of those whose shape fits."""
    arrays = read_arrays(file)
    lowered = {name.lower(): array for name, array in arrays.items()}
    if all(name in lowered for name in names):
        return [lowered[name] for name in names]
    if len(arrays) > len(names):
        lowered = {key: array for key, array in lowered.items() if any(_fits(array, each) for each in examples)}
    if len(lowered) != len(names) or any(name in lowered and name != list(lowered)[i] for i, name in enumerate(names)):
        found = ", ".join(arrays) if any(arrays) else len(arrays)
        raise InputError(f"{file.name} must be a .npz with an array for each of {', '.join(names)}, but has {found}")
    return list(lowered.values())


def _fits(array: np.ndarray, example: np.ndarray) -> bool:
    return array.shape == example.shape[1:] or array.shape[1:] in (example.shape[1:], example.shape)


def _rows(array: np.ndarray, example: np.ndarray, what: str) -> np.ndarray:
    """The array as rows of the batch axis, in the example's type."""
    row = example.shape[1:]
    if not _fits(array, example):
        wanted = f"{['N', *example.shape]} or {['N', *row]}".replace("'", "")
        moved = len(row) > 1 and array.shape[-len(row) :] == (*row[1:], row[0])
        hint = "; it looks channels last, so transpose it to the model's layout" * moved
        raise InputError(f"{what} has shape {list(array.shape)}, but the model needs {wanted}{hint}")
    if array.dtype.kind not in "fiub":
        raise InputError(f"{what} holds {array.dtype}, not real numbers")
    with warnings.catch_warnings(action="ignore"):
        rows = array.astype(example.dtype).reshape(-1, *row)
    if not (np.isfinite(array).all() and np.isfinite(rows).all()):
        raise InputError(f"{what} holds NaN or infinite values, which have no quantised form")
    if example.dtype.kind != "f" and (rows != array.reshape(rows.shape)).any():
        raise InputError(f"{what} holds values that are not {example.dtype}, which the model takes")
    return rows
