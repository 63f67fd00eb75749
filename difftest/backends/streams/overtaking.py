"""Lowering BLOCKDEP where Vela lets an operation read what the one before it has yet to write.

Where both operands of an elementwise operation are slices of one tensor, Vela 5.2.0 looks only at the second.
"""

import struct

from difftest.execute.families import family_of
from difftest.execute.npu.overtaking import safe_blockdep
from difftest.formats.commands import DMA, DMA_WAIT, KERNEL_WAIT, last_write, operations, read_payload


def mended_payload(payload: bytes) -> bytes:
    """No word is added. Other operations that see the same write of the register only wait a little longer."""
    stream, mended = read_payload(payload), bytearray(payload)
    previous = None
    for command in operations(stream):
        if command.name in (DMA, DMA_WAIT, KERNEL_WAIT):
            continue
        operation = family_of(stream.npu).operation(command)
        if (
            previous is not None
            and previous.is_stored
            and (safe := safe_blockdep(operation, previous)) < command["BLOCKDEP"]
        ):
            at = stream.offset + 4 * last_write(stream, "BLOCKDEP", command.word) + 2
            struct.pack_into("<H", mended, at, min(safe, *struct.unpack_from("<H", mended, at)))
        previous = previous if operation.is_chained else operation
    return bytes(mended)
