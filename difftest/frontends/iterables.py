"""Samples from a Dataset, a DataLoader or any other iterable. This needs no PyTorch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from difftest.errors import InputError
from difftest.frontends.sources import Items

MOST_ITEMS, _MOST_BYTES = 4096, 1 << 30


def taken(source: Any) -> Items:
    """As many items as the limits allow. Of a longer Dataset they are drawn at random, since it may be sorted."""
    is_indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    if not is_indexed and not hasattr(source, "__iter__"):
        raise InputError(f"samples must be arrays or something that yields them, not {type(source).__name__}")
    if is_indexed and not _is_stream(source):
        places = range(len(source)) if len(source) <= MOST_ITEMS else np.random.default_rng(0).permutation(len(source))
        source = map(source.__getitem__, map(int, places))
    values, size = list[Any](), 0
    for item in source:
        if len(values) == MOST_ITEMS or size > _MOST_BYTES:
            return Items(values, is_cut_short=True)
        values.append(_plain(item))
        size += sum(array.nbytes for array in _flat(values[-1]))
    if not values:
        raise InputError("the samples' iterable gave nothing; a generator can be used only once")
    return Items(values)


def _is_stream(source: Any) -> bool:
    """PyTorch's IterableDataset inherits a __getitem__ that only raises."""
    return any(kind.__name__ == "IterableDataset" for kind in type(source).__mro__)


def _plain(item: Any) -> Any:
    if isinstance(item, Mapping):
        return {str(name).lower(): _plain(value) for name, value in item.items()}
    if isinstance(item, tuple | list) and item and (hasattr(item[0], "shape") or isinstance(item[0], tuple | Mapping)):
        return tuple(map(_plain, item))
    # A copy, since a generator may fill one buffer again and again.
    return np.array(item.detach().cpu().numpy() if hasattr(item, "detach") else item)


def _flat(item: Any) -> list[np.ndarray]:
    if isinstance(item, np.ndarray):
        return [item]
    return [array for part in (item.values() if isinstance(item, dict) else item) for array in _flat(part)]


def columns(item: Any, names: Sequence[str]) -> tuple[list[np.ndarray], np.ndarray | None]:
    """An item's array for each input, and what comes after them, which is its label."""
    if isinstance(item, dict):
        label = next(
            (item[key] for key in ("label", "labels", "target", "y") if key in item and key not in names), None
        )
        rest = {key: value for key, value in item.items() if value is not label}
        item = (*(map(rest.__getitem__, names) if rest.keys() >= set(names) else rest.values()),)
        if len(item) == len(names):
            return _flat(item), label
    elif len(arrays := _flat(item)) >= len(names):
        return arrays[: len(names)], next(iter(arrays[len(names) :]), None)
    raise InputError(f"each sample needs an array for each of {', '.join(names)}, and may have a label after them")
