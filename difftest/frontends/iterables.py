"""Samples from a Dataset, a DataLoader or any other iterable. This needs no PyTorch."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.errors import InputError
from difftest.frontends.sources import Items
from difftest.support.arrays import as_array

MOST_ITEMS, _MOST_BYTES = 4096, 1 << 30
_LABEL_KEYS = ("label", "labels", "target", "y")


def taken(source: Any) -> Items:
    """As many items as the limits allow. Of a longer Dataset they are drawn at random, since it may be sorted."""
    is_indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__") and not _is_stream(source)
    if not is_indexed and not hasattr(source, "__iter__"):
        raise InputError(f"samples must be arrays or something that yields them, not {type(source).__name__}")
    if not is_indexed or not len(source):
        return _within_limits(source)
    first, rest = _plain(source[0]), np.arange(1, len(source))
    if len(source) > MOST_ITEMS or len(source) * _size(first) > _MOST_BYTES:
        rest = np.random.default_rng(0).permutation(rest)
    items = _within_limits(itertools.chain([first], (source[int(place)] for place in rest[:MOST_ITEMS])))
    return replace(items, places=[0, *rest[: len(items.values) - 1].tolist()], total=len(source))


def _within_limits(source: Iterable[Any]) -> Items:
    values, size = list[Any](), 0
    for item in source:
        if len(values) == MOST_ITEMS or size > _MOST_BYTES:
            return Items(values, is_cut_short=True)
        values.append(_plain(item))
        size += _size(values[-1])
    if not values:
        raise InputError("the samples' iterable gave nothing; a generator can be used only once")
    return Items(values)


def _is_stream(source: Any) -> bool:
    """PyTorch's IterableDataset inherits a __getitem__ that only raises."""
    return any(kind.__name__ == "IterableDataset" for kind in type(source).__mro__)


def _plain(item: Any) -> Any:
    if isinstance(item, Mapping):
        return {str(name).lower(): _plain(value) for name, value in item.items()}
    if not isinstance(item, tuple | list):
        return as_array(item).copy()  # A generator may fill one buffer again and again.
    if not any(hasattr(first, "shape") or isinstance(first, tuple | Mapping) for first in item[:1]):
        with contextlib.suppress(ValueError, TypeError):  # Lists of unlike lengths make no array.
            return np.array(item)
    return tuple(map(_plain, item))


def _flat(item: Any) -> list[np.ndarray]:
    if isinstance(item, np.ndarray):
        return [item]
    return [array for part in (item.values() if isinstance(item, dict) else item) for array in _flat(part)]


def _size(item: Any) -> int:
    return sum(array.nbytes for array in _flat(item))


def columns(
    item: Any, names: Sequence[str], fits: Callable[[np.ndarray], bool]
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """An item's array for each input, and its label. `fits` tells an input's array from others, by its shape."""
    needs = f"each sample needs an array for each of the model's inputs ({', '.join(names)})"
    if not isinstance(item, dict):
        if len(arrays := _flat(item)) < len(names):
            raise InputError(f"{needs}, and may have a label after them, but has only {len(arrays)}")
        return arrays[: len(names)], next(iter(arrays[len(names) :]), None)
    label = next((key for key in _LABEL_KEYS if key in item and key not in names), None)
    keys = list(names) if item.keys() >= set(names) else [key for key in item if key != label]
    if len(keys) > len(names):
        keys = [key for key in keys if isinstance(item[key], np.ndarray) and fits(item[key])]
    if len(keys) != len(names):
        raise InputError(f"{needs}, but has the keys {', '.join(item) or 'none'}; name the inputs' keys as the inputs")
    if uneven := [key for key in keys if not isinstance(item[key], np.ndarray) and len(_flat(item[key])) != 1]:
        raise InputError(f"{needs}, but its {uneven[0]!r} is a list of several; stack them")
    return _flat([item[key] for key in keys]), item.get(label)
