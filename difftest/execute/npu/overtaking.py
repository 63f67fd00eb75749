"""BLOCKDEP is how many of the previous operation's last blocks may be unwritten when an operation starts to read.

Only the first fill of the input buffer is checked. Arm's two compilers disagree about what the later ones hold.
"""

import numpy as np

from difftest.execute.npu.feature_map import addresses
from difftest.execute.npu.operation import Box, Operation


def safe_blockdep(operation: Operation, previous: Operation) -> int:
    """The operation's own BLOCKDEP, or less if it would then read bytes that are still to come."""
    command = operation.command
    names = [name for name in operation.inputs if command[f"{name}_REGION"] == previous.command["OFM_REGION"]]
    reads = [_bytes(operation, name, operation.read_first(name)) for name in names if command["BLOCKDEP"]]
    for count, index in enumerate(range(previous.blocks)[::-1][: command["BLOCKDEP"]]):
        written = _bytes(previous, "OFM", previous.as_stored(previous.block_at(index)))
        if any(_meet(read, written) for read in reads):
            return count
    return command["BLOCKDEP"]


def _bytes(operation: Operation, name: str, box: Box) -> np.ndarray:
    return addresses(operation.command, name, box, operation.item_bytes(name)).ravel()


def _meet(some: np.ndarray, others: np.ndarray) -> bool:
    if not some.size or some.max() < others.min() or others.max() < some.min():
        return False
    return bool(np.isin(some, others).any())
