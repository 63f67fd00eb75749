"""How long each unit of the NPU is busy with one operation, and how many bytes it moves.

The sources of the constants are in `docs/timing.md`, which also lists those that are guesses.
"""

import math
from collections import Counter
from itertools import product
from typing import NamedTuple

from difftest.execute.u55.geometry import Geometry, Shape, pieces, round_up
from difftest.formats.commands import bits
from difftest.targets.npu import DOT_PRODUCT, Npu

_WEIGHTS_DECODED = 8  # a cycle, in each core
_TAPS_AT_ONCE = 4  # The weight stream pads a kernel to a multiple of these.
_BRICK = 16
_MUL, _ADD, _SUB = 0, 1, 2


class Work(NamedTuple):
    """Cycles of three units, which work at the same time on successive blocks. Bytes are by region."""

    array: float
    decoder: float
    output: float
    reads: Counter[int]
    writes: Counter[int]
    macs: int  # those that the result needs


def work_of(operation: Geometry, npu: Npu) -> Work:
    command, (rows, columns, depth) = operation.command, operation.ofm
    cuts = [pieces(size, part) for size, part in zip(operation.ofm, operation.block, strict=True)]
    high, wide, deep = npu.micro_block
    if high == 2 and operation.kind == "convolution" and rows == operation.kernel[0] == 1 and columns % 2 == 0:
        high, wide = 1, 2 * wide  # On a single row, the array's two rows lie side by side.
    down, across = (
        sum(-(-size // step) * count for size, count in cut) for cut, step in zip(cuts, (high, wide), strict=False)
    )
    lanes = sum(-(-size // (deep * npu.cores)) * count for size, count in cuts[2])
    steps = _steps(operation)
    positions = math.prod(sum(count for _, count in cut) for cut in cuts[:2])
    reads, writes = Counter[int](), Counter[int]()
    decoder = 0.0
    if operation.has_weights:
        # No weight outlasts a block, so each position of the block decodes and fetches them all again.
        per_step = DOT_PRODUCT if operation.kind == "convolution" else 1
        decoder = positions * lanes * deep * steps * per_step / _WEIGHTS_DECODED
        for name in operation.constants(npu.cores):
            reads[command[f"{name.removesuffix('1')}_REGION"]] += positions * command[f"{name}_LENGTH"]
    for (height, downs), (width, acrosses), (channels, deeps) in product(*cuts):
        count, block = downs * acrosses * deeps, (height, width, channels)
        writes[command["OFM_REGION"]] += count * _bytes(operation, "OFM", block, operation.ofm, npu)
        for name, whole in operation.inputs.items():
            reads[command[f"{name}_REGION"]] += count * _input_bytes(operation, name, block, whole, npu)
    values = rows * columns * depth
    macs = values * math.prod(operation.kernel) * (operation.inputs["IFM"][2] if operation.kind == "convolution" else 1)
    array = down * across * lanes * steps * operation.item_bytes("IFM")
    return Work(array, decoder, values * _output_cycles(operation, npu), reads, writes, macs * operation.has_weights)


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


def _output_cycles(operation: Geometry, npu: Npu) -> float:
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


def _input_bytes(operation: Geometry, name: str, block: Shape, whole: Shape, npu: Npu) -> int:
    """What one block of the result reads, with the margin that its neighbours read too."""
    total = 0
    for height, width, passes in operation.sub_kernels():
        rows, columns = (
            min(operation.input_extent(a, block[a], taps), whole[a]) for a, taps in enumerate((height, width))
        )
        groups = pieces(whole[2], operation.input_group) if operation.mixes_channels else [(min(block[2], whole[2]), 1)]
        total += passes * sum(
            count * _bytes(operation, name, (rows, columns, size), whole, npu) for size, count in groups
        )
    return total


def _bytes(operation: Geometry, name: str, part: Shape, whole: Shape, npu: Npu) -> int:
    """The bus moves whole beats, so a short run of bytes costs as much as a beat."""
    (rows, columns, depth), size = part, operation.item_bytes(name)
    if operation.is_bricked(name):
        return rows * columns * round_up(depth, _BRICK) * size
    if depth == whole[2] and operation.command[f"{name}_STRIDE_X"] == depth * size:
        return rows * round_up(columns * depth * size, npu.bus_bytes)
    return rows * columns * round_up(depth * size, npu.bus_bytes)
