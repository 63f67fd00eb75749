"""A user's samples and labels, read and checked against the model's inputs."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from difftest.errors import InputError

MOST_BYTES = 4 << 30
_SUFFIXES = (".npy", ".npz")


def read_samples(path: Path, examples: Sequence[np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
    """One array for each input, with the samples along a new first axis. A folder's files go in natural order."""
    files = [path]
    if path.is_dir():
        files = [file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")]
        files.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))
        if not files:
            raise InputError(f"{path} holds no .npy or .npz file")
    if sum(file.stat().st_size for file in files) > MOST_BYTES:
        raise InputError(f"{path} is over the limit of {MOST_BYTES >> 30} GiB; a few hundred samples are enough")
    parts = [
        [
            _rows(array, example, f"{file.name}, input {name}" if len(names) > 1 else file.name)
            for array, example, name in zip(_by_input(file, names), examples, names, strict=True)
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


def read_labels(path: Path, count: int, output: np.ndarray) -> np.ndarray:
    """The classes of `count` samples. `output` is the model's first, for one sample: scores, or the class itself."""
    if path.suffix.lower() in _SUFFIXES:
        arrays = list(_arrays(path).values())
        if len(arrays) != 1:
            raise InputError(f"{path} must hold one array of labels, but has {len(arrays)}")
        labels = np.asarray(arrays[0])
    else:
        try:
            labels = np.array(path.read_text(encoding="utf-8-sig").replace(",", " ").split(), float)
        except ValueError as error:
            raise InputError(f"{path} must be a .npy, or UTF-8 text with only class numbers: {error}") from error
    scores = output.dtype.kind == "f"
    batch = len(output) if output.ndim > scores else 1
    classes = output.size // batch
    if labels.ndim == 2 and labels.shape[1] == classes > 1 and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.dtype.kind not in "iubf" or (labels != np.round(labels.astype(float))).any():
        raise InputError(f"{path} must hold whole class numbers")
    if labels.size // batch != count:
        raise InputError(f"{path} has {labels.size} labels for {count * batch} samples")
    if (classes > 1) != scores:
        raise InputError(f"--labels needs a first output of class scores or one class, not {list(output.shape)}")
    if labels.min() < 0 or (scores and labels.max() >= classes):
        span = f"{labels.min():g} to {labels.max():g}"
        raise InputError(f"{path} has labels from {span}, but the model's {classes} classes count from 0")
    return labels.reshape(-1)[: count * batch].reshape(count, batch).astype(np.int64)


def _arrays(file: Path) -> dict[str, np.ndarray]:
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
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file} is not a complete .npy or .npz file of numbers, as numpy.save writes") from error
    return arrays


def _by_input(file: Path, names: Sequence[str]) -> list[np.ndarray]:
    """By name where the arrays have the inputs' names, and otherwise in the file's order."""
    arrays = _arrays(file)
    lowered = {name.lower(): array for name, array in arrays.items()}
    if all(name in lowered for name in names):
        return [lowered[name] for name in names]
    if len(arrays) != len(names) or any(name in lowered and name != list(lowered)[i] for i, name in enumerate(names)):
        found = ", ".join(arrays) if any(arrays) else len(arrays)
        raise InputError(f"{file.name} must be a .npz with an array for each of {', '.join(names)}, but has {found}")
    return list(arrays.values())


def _rows(array: np.ndarray, example: np.ndarray, what: str) -> np.ndarray:
    """The array as rows of the batch axis, in the example's type."""
    row = example.shape[1:]
    if array.shape != row and array.shape[1:] not in (row, example.shape):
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
