"""How long each unit of the NPU is busy with one operation, and how many bytes it moves.

The sources of the constants are in `docs/timing.md`, which also lists those that are guesses.
"""

import math
from collections import Counter
from itertools import product
from typing import NamedTuple

from difftest.execute.npu.feature_map import BRICK
from difftest.execute.npu.operation import Operation, Shape, pieces, region_of, round_up
from difftest.targets.npu import Npu


class Work(NamedTuple):
    """Cycles of three units, which work at the same time on successive blocks. Bytes are by region."""

    array: float
    decoder: float
    output: float
    reads: Counter[int]
    writes: Counter[int]
    macs: int  # those that the result needs

    def then(self, other: "Work") -> "Work":
        """Chained operations take turns in the output unit."""
        return Work(*(mine + its for mine, its in zip(self, other, strict=True)))  # type: ignore[arg-type,operator]


def micro_blocks(operation: Operation, micro_block: Shape) -> Shape:
    """How many there are along each axis. Each block of the result takes whole ones."""
    cuts = [pieces(size, part) for size, part in zip(operation.ofm, operation.block, strict=True)]
    down, across, deep = (
        sum(-(-size // step) * count for size, count in cut) for cut, step in zip(cuts, micro_block, strict=True)
    )
    return down, across, deep


def positions_of(operation: Operation) -> int:
    """No weight outlasts a block, so each position of the block decodes and fetches them all again."""
    return math.prod(-(-operation.ofm[axis] // operation.block[axis]) for axis in (0, 1))


def needed_macs(operation: Operation) -> int:
    if operation.kind not in ("convolution", "depthwise"):
        return 0
    depth = operation.window_input[2] if operation.mixes_channels else 1
    return math.prod(operation.ofm) * math.prod(operation.kernel) * depth


def traffic(operation: Operation, npu: Npu) -> tuple[Counter[int], Counter[int]]:
    """The bytes that are read and those that are written, by region."""
    command, reads, writes = operation.command, Counter[int](), Counter[int]()
    for name in operation.constants(npu.cores):
        reads[command[region_of(name)]] += positions_of(operation) * command[f"{name}_LENGTH"]
    cuts = [pieces(size, part) for size, part in zip(operation.ofm, operation.block, strict=True)]
    whole = operation.shape_of("OFM")
    for (height, downs), (width, acrosses), (channels, deeps) in product(*cuts):
        count, block = downs * acrosses * deeps, (height, width, channels)
        if operation.is_stored:
            rows, columns, depth = map(len, operation.as_stored((range(height), range(width), range(channels))))
            writes[command["OFM_REGION"]] += count * _bytes(operation, "OFM", (rows, columns, depth), whole, npu)
        for name in operation.inputs:
            parts = operation.read_for(name, block)
            size = sum(times * _bytes(operation, name, part, operation.inputs[name], npu) for part, times in parts)
            reads[command[f"{name}_REGION"]] += count * size
    return reads, writes


def _bytes(operation: Operation, name: str, part: Shape, whole: Shape, npu: Npu) -> int:
    """The bus moves whole beats, so a short run of bytes costs as much as a beat."""
    (rows, columns, depth), size = part, operation.item_bytes(name)
    if operation.is_bricked(name):
        return rows * columns * round_up(depth, BRICK) * size
    if depth == whole[2] and operation.command[f"{name}_STRIDE_X"] == depth * size:
        return rows * round_up(columns * depth * size, npu.bus_bytes)
    return rows * columns * round_up(depth * size, npu.bus_bytes)
