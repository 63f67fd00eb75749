"""Where each pixel of a resize comes from: as PyTorch has it, and in the whole numbers that TOSA takes."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from difftest.ir import ops

_LARGEST_UNIT, _LONGEST_AXIS, _MOST_GROWTH, _MOST_SHRINKAGE = 2048, 16383, 256, 16


def source_positions(node: ops.Resize, axis: int) -> np.ndarray:
    """Where in the input each output pixel lies."""
    before, after = node.inputs[0].shape[axis], node.shape[axis]
    index = np.arange(after)
    if node.mode == "nearest":
        return (
            np.floor(index.astype(np.float32) * np.float32(before / after))
            if after % before
            else index // (after // before)
        )
    return index * (before - 1) / max(after - 1, 1) if node.align_corners else (index + 0.5) * before / after - 0.5


class Steps(NamedTuple):
    """Along one axis, output `i` lies at `(i * step + offset) / unit`. The last lies `border` beyond the input's."""

    unit: int
    step: int
    offset: int
    border: int


def steps_of(node: ops.Resize, axis: int) -> Steps:
    """As ExecuTorch works them out, so that every runtime gets the same program."""
    before, after = node.inputs[0].shape[axis], node.shape[axis]
    is_aligned = node.mode != "nearest" and node.align_corners
    ratio = Fraction(after - 1, before - 1) if is_aligned and min(before, after) > 1 else Fraction(after, before)
    unit, step = 2 * ratio.numerator, 2 * ratio.denominator
    rounds_down = node.mode == "nearest" and ratio.denominator > 1
    offset = 0 if is_aligned else -unit // 2 if rounds_down else (step - unit) // 2
    return Steps(unit, step, offset, step * (after - 1) - unit * (before - 1) + offset)


def fits_tosa(node: ops.Resize) -> bool:
    """Whether TOSA can spell it, and then picks the pixels that PyTorch does."""
    for axis in (1, 2):
        (unit, step, offset, border), before = steps_of(node, axis), node.inputs[0].shape[axis]
        reach = _MOST_SHRINKAGE * unit
        if unit > min(_LARGEST_UNIT, _MOST_GROWTH * step) or max(before, node.shape[axis]) > _LONGEST_AXIS:
            return False
        if not (step < reach and -unit <= offset < reach and -reach <= border < unit):
            return False
        nearest = np.minimum((np.arange(node.shape[axis]) * step + offset + unit // 2) // unit, before - 1)
        if node.mode == "nearest" and not np.array_equal(nearest, np.minimum(source_positions(node, axis), before - 1)):
            return False
    return True
