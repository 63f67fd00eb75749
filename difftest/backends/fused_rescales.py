"""Having Vela scale a transposed convolution's sums as it does any other convolution's.

From TOSA, Vela 5.2.0 joins a rescale to that operator only if its first channel's scale is 1, though the NPU has a
scale for each channel. So Vela is given that scale, with a bias by which to find the channel's record among the
compiled constants. The true bias and scale are then written there. The TOSA that is kept is the true one.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from tosa.Op import Op
from tosa.TosaGraph import TosaGraph

from difftest.backends.vela import VelaError, VelaResult, compile_model
from difftest.targets.npu import U55
from difftest.targets.target import Target

BIAS_PREFIX = "transposed_"  # of its name in our own TOSA, so that a sketch without one need not be parsed
_FIRST_MARK = 0x5AC3_9600
_UNIT_SHIFT = 30
Records = dict[bytes, bytes]  # the true one, by the one that Vela will write


def compile_fused(tosa: bytes, target: Target) -> VelaResult:
    marked, records = with_unit_scales(tosa, target)
    result = compile_model(marked, "tosa", target)
    if not records:
        return result
    image = result.image()
    constants = image.constants
    for written, true in records.items():
        if written not in constants:
            raise VelaError("the scales of a transposed convolution are not among the compiled constants")
        constants = constants.replace(written, true)
    return result.with_image(replace(image, constants=constants))


def with_unit_scales(tosa: bytes, target: Target) -> tuple[bytes, Records]:
    """Only the Ethos-U55's and U65's records are known."""
    marked, records = bytearray(tosa), Records()
    for bias, multipliers, shifts in _scaling(marked) if isinstance(target.npu, U55) else ():
        mark = _FIRST_MARK + len(records)
        records[_record(mark, 1, 0)] = _record(int(bias[0]), int(multipliers[0]), int(shifts[0]))
        bias[0], multipliers[0], shifts[0] = mark, 1 << _UNIT_SHIFT, _UNIT_SHIFT
    return bytes(marked), records


def _record(bias: int, multiplier: int, shift: int) -> bytes:
    return bias.to_bytes(5, "little", signed=True) + multiplier.to_bytes(4, "little") + bytes([shift])


def _scaling(tosa: bytearray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each transposed convolution with 32-bit sums, views of its bias and of its rescale's constants."""
    block = TosaGraph.GetRootAs(tosa).Regions(0).Blocks(0)
    operators = list(map(block.Operators, range(block.OperatorsLength())))
    if not (transposed := [each for each in operators if each.Op() == Op.TRANSPOSE_CONV2D]):
        return
    tensors = {tensor.Name(): tensor for tensor in map(block.Tensors, range(block.TensorsLength()))}
    readers: dict[bytes, list[Any]] = defaultdict(list)
    for each in operators:
        for name in map(each.Inputs, range(each.InputsLength())):
            readers[name].append(each)
    for conv in transposed:
        rescale, *others = readers[conv.Outputs(0)]
        if others or rescale.Op() != Op.RESCALE:
            continue
        names = conv.Inputs(2), rescale.Inputs(1), rescale.Inputs(2)
        bias, multipliers, shifts = (tensors[name].DataAsNumpy() for name in names)
        is_own = all(len(readers[name]) == 1 for name in names)
        is_32_bits = len(bias) == len(multipliers) == 4 * len(shifts)
        # With no scale but 1, Vela would not take the rescale's rounding either.
        if is_own and is_32_bits and (np.ldexp(multipliers.view("<i4"), -shifts.astype(int))[1:] != 1).any():
            yield bias.view("<i4"), multipliers.view("<i4"), shifts
