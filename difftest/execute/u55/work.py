"""How long each unit of an Ethos-U55 is busy with one operation. `docs/timing.md` has the constants' sources."""

import math

from difftest.execute.npu.operation import round_up
from difftest.execute.npu.work import Work, micro_blocks, needed_macs, positions_of, traffic
from difftest.execute.u55.geometry import Geometry
from difftest.formats.commands import bits
from difftest.targets.npu import DOT_PRODUCT, U55

_WEIGHTS_DECODED = 8  # a cycle, in each core
_TAPS_AT_ONCE = 4  # The weight stream pads a kernel to a multiple of these.
_MUL, _ADD, _SUB = 0, 1, 2


def work_of(operation: Geometry, npu: U55) -> Work:
    (rows, columns, _), (high, wide, deep) = operation.ofm, npu.micro_block
    if high == 2 and operation.kind == "convolution" and rows == operation.kernel[0] == 1 and columns % 2 == 0:
        high, wide = 1, 2 * wide  # On a single row, the array's two rows lie side by side.
    down, across, lanes = micro_blocks(operation, (high, wide, deep * npu.cores))
    steps, decoder = _steps(operation), 0.0
    if operation.has_weights:
        per_step = DOT_PRODUCT if operation.kind == "convolution" else 1
        decoder = positions_of(operation) * lanes * deep * steps * per_step / _WEIGHTS_DECODED
    array = down * across * lanes * steps * operation.item_bytes("IFM")
    output = math.prod(operation.ofm) * _output_cycles(operation, npu)
    return Work(array, decoder, output, *traffic(operation, npu), needed_macs(operation))


def _steps(operation: Geometry) -> int:
    """The steps of the array for one micro-block, with the padding that the weight stream has."""
    if operation.kind == "elementwise":
        return 0
    depth, steps = operation.inputs["IFM"][2], 0
    for height, width, passes in operation.sub_kernels():
        if not operation.mixes_channels:
            steps += passes * round_up(height * width, _TAPS_AT_ONCE)
        elif operation.part_kernel_first:
            taps = round_up(height * width, _TAPS_AT_ONCE // operation.item_bytes("IFM"))
            steps += passes * taps * -(-depth // DOT_PRODUCT)
        else:
            steps += passes * height * width * round_up(depth, operation.input_group) // DOT_PRODUCT
    return steps


def _output_cycles(operation: Geometry, npu: U55) -> float:
    """For one value."""
    command, lanes = operation.command, npu.output_lanes
    if operation.kind != "elementwise":
        is_maximum = operation.kind == "pool" and command.parameter == 0
        cycles = (1 if is_maximum else 3 if command["ACC_FORMAT"] == 1 else 2) / lanes
    elif operation.item_bytes("IFM") == 4:
        cycles = max(1 + 1 / lanes, 3 / lanes) if operation.is_binary else max(0.5 + 1 / lanes, 2 / lanes)
    elif command.parameter == _MUL and operation.item_bytes("OFM") == 4:
        cycles = max(0.5, 3 / lanes)
    elif command.parameter in (_ADD, _SUB):
        cycles = (6 if bits(command["IFM_PRECISION"], 8, 2) else 4) / lanes
    else:
        cycles = (3 if command.parameter == _MUL else 2) / lanes
    has_function = bool(bits(command["ACTIVATION"], 0, 5))
    return max(cycles, has_function) / npu.cores
