"""Arrays of samples: reading a .npy or a .npz, and fitting an array to one of the model's inputs."""

import itertools
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from difftest.errors import InputError
from difftest.support.arrays import DAMAGED_ARRAY

MOST_BYTES = 4 << 30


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


def by_input(file: Path, examples: Sequence[np.ndarray], names: Sequence[str], streams: bool) -> list[np.ndarray]:
    """By name where the arrays have the inputs' names. Otherwise in the file's order, of those whose shape fits."""
    arrays = read_arrays(file)
    lowered = {name.lower(): array for name, array in arrays.items()}
    if all(name in lowered for name in names):
        return [lowered[name] for name in names]
    if len(arrays) > len(names):
        lowered = {key: array for key, array in lowered.items() if fits_any(array, examples, streams)}
    if len(lowered) != len(names) or any(name in lowered and name != list(lowered)[i] for i, name in enumerate(names)):
        found = ", ".join(arrays) if any(arrays) else len(arrays)
        raise InputError(f"{file.name} must be a .npz with an array for each of {', '.join(names)}, but has {found}")
    return list(lowered.values())


def fits_any(array: np.ndarray, examples: Sequence[np.ndarray], streams: bool) -> bool:
    return any((_leading if streams else _fits)(array, each) for each in examples)


def _fits(array: np.ndarray, example: np.ndarray) -> bool:
    return array.shape == example.shape[1:] or array.shape[1:] in (example.shape[1:], example.shape)


def as_rows(array: np.ndarray, example: np.ndarray, what: str) -> np.ndarray:
    """The array as rows of the batch axis, in the example's type."""
    row = example.shape[1:]
    if not _fits(array, example):
        wanted = f"{['N', *example.shape]} or {['N', *row]}".replace("'", "")
        moved = len(row) > 1 and array.shape[-len(row) :] == (*row[1:], row[0])
        hint = "; it looks channels last, so transpose it to the model's layout" if moved else ""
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


def _leading(array: np.ndarray, example: np.ndarray) -> tuple[int, int] | None:
    """How many sequences and steps. The batch axis may be left out where it is 1, and the first for one sequence."""
    rows = [example.shape, *([example.shape[1:]] if example.shape[:1] == (1,) else [])]
    for lead, row in itertools.product((2, 1), rows):
        if array.ndim == lead + len(row) and array.shape[lead:] == row and array.shape[lead - 1] > 1:
            return (array.shape[0] if lead == 2 else 1), array.shape[lead - 1]
    return None


def as_sequences(array: np.ndarray, example: np.ndarray, what: str) -> np.ndarray:
    if (leading := _leading(array, example)) is None:
        wanted = f"{['sequences', 'steps', *example.shape]}".replace("'", "")
        raise InputError(f"{what} has shape {list(array.shape)}, but a model with state needs {wanted}")
    return as_rows(array.reshape(-1, *example.shape), example, what).reshape(*leading, *example.shape)
