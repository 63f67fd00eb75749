"""Fixed-point scaling: (value * multiplier + rounding) >> shift."""

import numpy as np

from difftest.formats.errors import Unsupported

DOUBLE, TRUNCATE, NATURAL = 0, 1, 2  # as a U55 numbers them
DOUBLE_UP, SYMMETRIC, FLOOR = 4, 5, 6
_BEYOND_ANY_OUTPUT = 1 << 48


def magnitude(values: np.ndarray) -> int:
    return max(int(values.max()), -int(values.min()))


def _nudges(shift: np.ndarray, rounding: int, earlier: int) -> tuple[np.ndarray, np.ndarray]:
    none = np.zeros_like(shift)
    half = np.where(shift > 0, np.int64(1) << np.maximum(shift - 1, 0), 0)
    first = np.where(shift > 31 - earlier, (1 << 30) >> earlier, 0)
    known = {
        DOUBLE: (half + first, -2 * first),
        DOUBLE_UP: (half + first, none),
        NATURAL: (half, none),
        SYMMETRIC: (half, -np.minimum(half, 1)),
        TRUNCATE: (none, ~(np.int64(-1) << shift)),
        FLOOR: (none, none),
    }
    if rounding not in known:
        raise Unsupported(f"rounding mode {rounding} is not modelled")
    return known[rounding]


class Scale:
    """Scales int64 values of magnitude at most `peak`. Multiplier and shift broadcast against them.

    Double rounding first rounds at bit 31 of the product, or `earlier` bits below that.
    """

    def __init__(
        self, multiplier: int | np.ndarray, shift: int | np.ndarray, rounding: int, peak: int, earlier: int = 0
    ) -> None:
        self._multiplier, self._shift = np.asarray(multiplier, np.int64), np.asarray(shift, np.int64)
        self._identity = bool((self._multiplier == np.int64(1) << self._shift).all())
        # `_nudge` is added to every product, and `_negative_nudge` also to those of negative values.
        self._nudge, self._negative_nudge = _nudges(self._shift, rounding, earlier)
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


def shift_amounts(amounts: np.ndarray, most: int) -> np.ndarray:
    if amounts.min() < 0 or amounts.max() > most:
        raise Unsupported(f"a shift outside 0 to {most} is not modelled")
    return amounts


def leading_zeros(values: np.ndarray) -> np.ndarray:
    return 32 - np.frexp(values & 0xFFFFFFFF)[1].astype(np.int64)


def saturated(products: np.ndarray) -> np.ndarray:
    """Arm's own softmax programs double a reciprocal of exactly 2^30, and are right only if that saturates."""
    return np.minimum(np.maximum(products, -(2**31)), 2**31 - 1)
