"""The Ethos-U85's resize, up to and including its shift."""

import numpy as np

from difftest.execute.npu.feature_map import Format
from difftest.execute.npu.kernel import Compute
from difftest.execute.npu.scaling import Scale
from difftest.execute.u85.geometry import U85Geometry
from difftest.execute.u85.scales import rounding_of
from difftest.execute.u85.state import Chain
from difftest.formats.errors import Unsupported

_BILINEAR, _NEAREST = 0, 2
_FRACTION_BITS = 16  # that the result has before its shift


def _neighbours(operation: U85Geometry, axis: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each output, the pixels before and after it, and the weight of the second."""
    steps, last = operation.steps(axis), operation.inputs["IFM"][axis] - 1
    before, weight = np.divmod(np.arange(operation.ofm[axis]) * steps.step + steps.offset, steps.unit)
    return np.clip(before, 0, last), np.clip(before + 1, 0, last), weight


def resize(operation: U85Geometry, chain: Chain) -> Compute:
    command, mode = operation.command, operation.command.parameter
    if mode not in (_BILINEAR, _NEAREST) or (shift := command["OFM_SCALE_SHIFT"] - _FRACTION_BITS) < 0:
        raise Unsupported(f"resize mode {mode} with a shift of {command['OFM_SCALE_SHIFT']} is not modelled")
    read, units = chain.reader(operation, "IFM", in_place=False), [operation.steps(axis).unit for axis in (0, 1)]
    scale = Scale(1, shift, rounding_of(command), Format.of(command, "IFM").peak * units[0] * units[1])
    neighbours = [_neighbours(operation, axis) for axis in (0, 1)]

    def compute() -> np.ndarray:
        values = read()
        for axis, ((before, after, weight), unit) in enumerate(zip(neighbours, units, strict=True)):
            if mode == _NEAREST:
                values = values.take(np.where(2 * weight >= unit, after, before), axis)
            else:
                share = weight.reshape(-1, *[1] * (2 - axis))
                values = values.take(before, axis) * (unit - share) + values.take(after, axis) * share
        return scale(values)

    return compute
