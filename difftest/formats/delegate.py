"""The blocks in which ExecuTorch's Ethos-U backend stores Vela's output."""

import math
import struct
from collections.abc import Mapping

from difftest.errors import InputError
from difftest.formats.errors import Unsupported, reading
from difftest.formats.image import Image, Port

CONSTANTS, SCRATCH, FAST_SCRATCH, PERSISTENT = 0, 1, 2, 5
_HEADER = struct.Struct("<16sIB11x")
_PORT = struct.Struct("<9i")


def _ports(block: bytes) -> list[Port]:
    (count,) = struct.unpack_from("<i", block)
    fields = (_PORT.unpack_from(block, 4 + _PORT.size * index) for index in range(count))
    return [Port(region, offset, math.prod(shape) * itemsize) for *shape, itemsize, offset, region in fields]


def read_delegate(data: bytes, named_data: Mapping[str, bytes]) -> Image:
    """Read an `EthosUBackend` delegate, for any Ethos-U. A block marked external is looked up in `named_data`."""
    with reading("Ethos-U delegate"):
        blocks: dict[bytes, bytes] = {}
        position = 0
        while b"vela_end_stream" not in blocks:
            name, length, external = _HEADER.unpack_from(data, position)
            position += _HEADER.size
            body = data[position : position + length]
            if external:
                if body.decode() not in named_data:
                    raise Unsupported("an Ethos-U delegate whose data is in a separate .ptd file is not modelled")
                body = named_data[body.decode()]
            blocks[name.rstrip(b"\0")] = body
            position += length + -length % 16

        inputs, outputs = _ports(blocks[b"inputs"]), _ports(blocks[b"outputs"])
        (scratch,) = struct.unpack("<I", blocks[b"scratch_size"])
        sizes = {SCRATCH: scratch}
        for port in inputs + outputs:
            if port.region not in (0, SCRATCH):
                sizes[port.region] = max(sizes.get(port.region, 0), port.offset + port.size + -port.size % 16)
        state = []
        if b"persistent_size" in blocks:
            (size,) = struct.unpack("<I", blocks[b"persistent_size"])
            initial = blocks.get(b"persistent_init") or bytes(size)
            if len(initial) != size:
                raise InputError("the Ethos-U delegate is damaged: its initial state has the wrong size")
            sizes[PERSISTENT] = size
            state.append((Port(PERSISTENT, 0, size), initial))
        return Image(blocks[b"cmd_data"], blocks[b"weight_data"], sizes, inputs, outputs, state)
