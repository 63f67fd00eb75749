"""The contents of a .pte: its method, delegates and tensors."""

import math
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from difftest.errors import InputError
from difftest.execute.errors import Unsupported, reading
from difftest.execute.pte_schema import schema
from difftest.execute.u55.containers import read_delegate
from difftest.execute.u55.machine import Image

_DTYPES = {
    0: "u1",
    1: "i1",
    2: "i2",
    3: "i4",
    4: "i8",
    5: "f2",
    6: "f4",
    7: "f8",
    11: "?",
    27: "u2",
    28: "u4",
    29: "u8",
}


def items(vector: Iterable[Any] | None) -> list[Any]:
    """A flatbuffer vector, which is None where it was left out, as a list of Python values."""
    return [] if vector is None else vector.tolist() if isinstance(vector, np.ndarray) else list(vector)


class PteFile:
    def __init__(self, data: bytes) -> None:
        if data[4:8] != b"ET12":
            raise InputError("the program is not an ExecuTorch .pte")
        with reading(".pte"):
            size, base = struct.unpack_from("<QQ", data, 16) if data[8:12] == b"eh00" else (0, 0)
            self._program = program = schema.Program.ProgramT.InitFromPackedBuf(data)
            spans = [(base + part.offset, part.size) for part in items(program.segments)]
            needed = max([size, *(start + length for start, length in spans if length)])
            if needed > len(data):
                raise InputError(f"the .pte is truncated: it has {len(data)} of {needed} bytes")
            self._segments = [data[start : start + length] for start, length in spans]
            plans = items(program.executionPlan)
            self.plan = next((plan for plan in plans if plan.name == b"forward"), plans[0])
            self.instructions = [step for chain in items(self.plan.chains) for step in items(chain.instructions)]
            self.operators = [
                ".".join(part.decode() for part in (operator.name, operator.overload) if part)
                for operator in items(self.plan.operators)
            ]
            self.arena_sizes: list[int] = items(self.plan.nonConstBufferSizes)[1:]  # the first entry is reserved

    def images(self) -> list[Image]:
        """Each delegate's Vela output."""
        with reading(".pte"):
            named = {entry.key.decode(): self._segments[entry.segmentIndex] for entry in items(self._program.namedData)}
            images = []
            for delegate in items(self.plan.delegates):
                if delegate.id != b"EthosUBackend":
                    raise Unsupported(f"the delegate {delegate.id.decode()!r} is not modelled, only 'EthosUBackend'")
                index = delegate.processed.index
                if delegate.processed.location == schema.DataLocation.DataLocation.SEGMENT:
                    images.append(read_delegate(self._segments[index], named))
                else:
                    images.append(read_delegate(bytes(self._program.backendDelegateData[index].data), named))
            return images

    def stored_bytes(self, tensor: Any, size: int) -> np.ndarray:
        """A constant's data, or the initial value of a planned tensor."""
        program, index = self._program, tensor.dataBufferIdx
        if tensor.allocationInfo is not None:
            extra = tensor.extraTensorInfo
            table = program.mutableDataSegments[extra.mutableDataSegmentsIdx if extra else 0]
        elif items(program.constantBuffer):
            return np.array(program.constantBuffer[index].storage[:size], np.uint8)
        else:
            table = program.constantSegment
        return np.frombuffer(self._segments[table.segmentIndex], np.uint8, size, int(table.offsets[index])).copy()

    def tensor(self, tensor: Any, arenas: list[np.ndarray]) -> np.ndarray:
        """A tensor in its logical shape, over the memory that the runtime would give it.

        The memory plan matters: a reshape is often no instruction at all, only two tensors at one address.
        """
        if tensor.scalarType not in _DTYPES:
            raise Unsupported(f"a tensor of ExecuTorch scalar type {tensor.scalarType} is not modelled")
        if tensor.extraTensorInfo and tensor.extraTensorInfo.location:
            raise Unsupported("a tensor whose data is in a separate .ptd file is not modelled")
        dtype, shape, order = np.dtype(_DTYPES[tensor.scalarType]), items(tensor.sizes), items(tensor.dimOrder)
        size, place = math.prod(shape) * dtype.itemsize, tensor.allocationInfo
        if place is not None:
            start = place.memoryOffsetHigh << 32 | place.memoryOffsetLow
            storage = arenas[place.memoryId - 1][start : start + size]
        elif tensor.dataBufferIdx and size:
            storage = self.stored_bytes(tensor, size)
        else:
            storage = np.zeros(size, np.uint8)
        return storage.view(dtype).reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
