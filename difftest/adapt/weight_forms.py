"""Give chosen layers weights in a form that the target runs faster: a table of a few values, or 2:4 sparsity.

Identity: none; this spends accuracy, within the same bounds as `coarse_weights` and with its rounding. A table's
values are fitted to the layer's weights. For sparsity, the two weights that matter least in each four become zero.

Cause: an NPU with a fast decoder reads weights that have under 16 values several times as quickly as others, and its
array skips the zeros of sparse ones. Vela uses both, but only where the weights already have that form.
"""

import numpy as np

from difftest.adapt.coarse_weights import Form
from difftest.targets.capabilities import WeightForm

# Zero is always among them, since Vela pads the weights with it.
_TABLE_SIZES: dict[WeightForm, int] = {"4-bit tables": 15, "2-bit tables": 4}
_FITTING_ROUNDS = 12
_CODES = np.arange(-127, 128)
_GROUP, _KEPT = 4, 2


def form_of(name: WeightForm, weight: np.ndarray, importance: np.ndarray) -> Form:
    """Both arrays are a filter's. `importance` is the noise that leaving out each weight would add."""
    if name not in _TABLE_SIZES:
        return Form(kept=_two_in_four(importance))
    # Rows of equal mean size share a table best.
    sizes = np.maximum(np.abs(weight).mean((1, 2, 3)), 1e-20)
    shares = weight / sizes.reshape(-1, 1, 1, 1)
    step = max(float(np.quantile(np.abs(shares), 0.9999)), 1.0) / 127
    return Form(scale=sizes * step, table=_fitted_table(shares / step, _TABLE_SIZES[name]))


def _two_in_four(importance: np.ndarray) -> np.ndarray:
    depth = importance.shape[-1]
    padded = np.pad(importance, [(0, 0)] * 3 + [(0, -depth % _GROUP)], constant_values=-1)
    ranks = padded.reshape(-1, _GROUP).argsort(1).argsort(1)
    return (ranks >= _GROUP - _KEPT).reshape(padded.shape)[..., :depth]


def _fitted_table(codes: np.ndarray, size: int) -> np.ndarray:
    """By Lloyd's method, on the codes' histogram."""
    counts = np.bincount((np.rint(codes).clip(-127, 127) + 127).astype(int).ravel(), minlength=len(_CODES)) + 1e-9
    # At the best spacing, the entries' density is the cube root of the values'.
    spread = np.cumsum(np.cbrt(counts))
    table = np.interp((np.arange(size) + 0.5) / size, spread / spread[-1], _CODES)
    zero = np.abs(table).argmin()
    for _ in range(_FITTING_ROUNDS):
        table[zero] = 0
        nearest = np.abs(_CODES[:, None] - table).argmin(1)
        mass = np.bincount(nearest, counts, size)
        table = np.where(mass > 0, np.bincount(nearest, counts * _CODES, size) / np.maximum(mass, 1e-30), table)
    table[zero] = 0
    return np.unique(np.rint(table)).astype(np.float32)
