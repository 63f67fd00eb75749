"""Fixed-point scaling: (value * multiplier + rounding) >> shift."""

import numpy as np

from difftest.formats.errors import Unsupported

DOUBLE, TRUNCATE, NATURAL = 0, 1, 2
_BEYOND_ANY_OUTPUT = 1 << 48


def magnitude(values: np.ndarray) -> int:
    return max(int(values.max()), -int(values.min()))


class Scale:
    """Scales int64 values of magnitude at most `peak`. Multiplier and shift broadcast against them."""

    def __init__(self, multiplier: int | np.ndarray, shift: int | np.ndarray, rounding: int, peak: int) -> None:
        if rounding not in (DOUBLE, TRUNCATE, NATURAL):
            raise Unsupported(f"rounding mode {rounding} is not modelled")
        self._multiplier, self._shift = np.asarray(multiplier, np.int64), np.asarray(shift, np.int64)
        self._identity = bool((self._multiplier == np.int64(1) << self._shift).all())
        # `_nudge` is added to every product, and `_negative_nudge` also to those of negative values.
        if rounding == TRUNCATE:
            self._nudge = np.zeros_like(self._shift)
            self._negative_nudge = ~(np.int64(-1) << self._shift)
        else:
            half = np.where(self._shift > 0, np.int64(1) << np.maximum(self._shift - 1, 0), 0)
            second = np.where((self._shift > 31) & (rounding == DOUBLE), 1 << 30, 0)
            self._nudge, self._negative_nudge = half + second, -2 * second
        self._by_sign = bool(self._negative_nudge.any())
        self._safe_peak = (2**63 - 1 - int(self._nudge.max())) // max(int(self._multiplier.max()), 1)
        self._always_safe = peak <= self._safe_peak

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self._identity:
            return values
        if self._always_safe or magnitude(values) <= self._safe_peak:
            return self._apply(values)
        exact = self._apply(values.astype(object))  # the product needs more than 64 bits
        return np.clip(exact, -_BEYOND_ANY_OUTPUT, _BEYOND_ANY_OUTPUT).astype(np.int64)

    def _apply(self, values: np.ndarray) -> np.ndarray:
        product = values * self._multiplier
        product += self._nudge
        if self._by_sign:
            product += (values >> 63) & self._negative_nudge
        return product >> self._shift
