"""Samples moved away from the given ones, by gain and noise, to show whether a fit holds beyond them."""

from collections.abc import Sequence

import numpy as np

_GAIN, _NOISE = 0.2, 0.2
_MOST_LEVELS = 3  # An input with no more distinct values is a mask.


def shifted(inputs: Sequence[np.ndarray], seed: int = 0) -> list[np.ndarray]:
    """They stay within the range of the given ones, since any program clips beyond it."""
    random = np.random.default_rng(seed)

    def moved(array: np.ndarray) -> np.ndarray:
        if len(np.unique(array[:4])) <= _MOST_LEVELS or array.dtype.name not in ("float32", "uint8", "int16"):
            return array
        values = array.astype(np.float32)
        spread = values.std(0)
        # A feature that lies far from zero, as a pressure does, moves about its own mean.
        centre = np.where(np.abs(values.mean(0)) > 10 * spread, values.mean(0), 0)
        gains = random.uniform(1 - _GAIN, 1 + _GAIN, (len(array), *[1] * (array.ndim - 1))).astype(np.float32)
        noise = random.standard_normal(array.shape, np.float32) * (_NOISE * spread)
        return (centre + (values - centre) * gains + noise).clip(array.min(), array.max()).astype(array.dtype)

    return list(map(moved, inputs))
