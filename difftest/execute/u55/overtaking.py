"""BLOCKDEP is how many of the previous operation's last blocks may be unwritten when an operation starts to read.

Only the first fill of the input buffer is checked. Arm's two compilers disagree about what the later ones hold.
"""

import numpy as np

from difftest.execute.u55.feature_map import Box, addresses
from difftest.execute.u55.geometry import Geometry
from difftest.targets.npu import LARGEST_SUB_KERNEL


def safe_blockdep(operation: Geometry, previous: Geometry) -> int:
    """The operation's own BLOCKDEP, or less if it would then read bytes that are still to come."""
    command = operation.command
    names = [name for name in operation.inputs if command[f"{name}_REGION"] == previous.command["OFM_REGION"]]
    reads = [_bytes(operation, name, _read_first(operation, name)) for name in names if command["BLOCKDEP"]]
    for count, index in enumerate(range(previous.blocks)[::-1][: command["BLOCKDEP"]]):
        written = _bytes(previous, "OFM", _block(previous, index))
        if any(_meet(read, written) for read in reads):
            return count
    return command["BLOCKDEP"]


def _block(operation: Geometry, index: int) -> Box:
    """Blocks are made channels first, then across and then down."""
    counts = [-(-size // part) for size, part in zip(operation.ofm, operation.block, strict=True)]
    rows, columns, depth = (
        range(size)[at * part : (at + 1) * part]
        for size, part, at in zip(operation.ofm, operation.block, np.unravel_index(index, counts), strict=True)
    )
    return rows, columns, depth


def _read_first(operation: Geometry, name: str) -> Box:
    """For the first block, with the first sub-kernel and the first group of channels."""
    block, shape = _block(operation, 0), operation.inputs[name]

    def window(axis: int) -> range:
        last_tap = range(0, min(operation.reach[axis], LARGEST_SUB_KERNEL), operation.dilation[axis])[-1]
        last = block[axis][-1] * operation.stride[axis] + last_tap - operation.padding[axis]
        return range(min(last // operation.upscale + 1, shape[axis]))

    depth = operation.input_group if operation.mixes_channels else len(block[2])
    return window(0), window(1), range(min(depth, shape[2]))


def _bytes(operation: Geometry, name: str, box: Box) -> np.ndarray:
    return addresses(operation.command, name, box, operation.item_bytes(name)).ravel()


def _meet(some: np.ndarray, others: np.ndarray) -> bool:
    if not some.size or some.max() < others.min() or others.max() < some.min():
        return False
    return bool(np.isin(some, others).any())
