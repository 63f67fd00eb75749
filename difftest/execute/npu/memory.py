"""The NPU's regions, and what is known of each byte before any input is seen.

Addresses never depend on data, so one walk through the commands settles which reads are of unwritten memory.
"""

from collections.abc import Mapping

import numpy as np

from difftest.formats.errors import OutOfBounds, Unsupported, UnwrittenRead

UNWRITTEN, COMPUTED, CONSTANT = 0, 1, 2
SHRAM = 0x100
MAX_REGION_BYTES = 1 << 30


class Region:
    def __init__(self, number: int, size: int) -> None:
        self.name = "SHRAM" if number == SHRAM else f"region {number}"
        if not 0 <= size <= MAX_REGION_BYTES:
            raise Unsupported(f"{self.name} has {size} bytes; the simulator's limit is {MAX_REGION_BYTES}")
        self.data = np.zeros(size, np.uint8)
        self.state = np.zeros(size, np.uint8)
        self.used_bytes = 0  # up to the last that anything has asked for

    def span(self, start: int, length: int) -> slice:
        if start < 0 or length < 0 or start + length > self.data.size:
            raise OutOfBounds(f"bytes {start} to {start + length} lie outside {self.name}, which has {self.data.size}")
        self.used_bytes = max(self.used_bytes, start + length)
        return slice(start, start + length)

    def require_written(self, span: slice, what: str) -> None:
        missing = np.flatnonzero(self.state[span] == UNWRITTEN)
        if missing.size:
            raise self.unwritten(what, missing.size, span.stop - span.start, span.start + int(missing[0]))

    def unwritten(self, what: str, missing: int, total: int, address: int) -> UnwrittenRead:
        return UnwrittenRead(
            f"{missing} of the {total} bytes of {what} were never written, the first at {address:#x} in {self.name}"
        )

    def constant(self, start: int, length: int, what: str) -> bytes:
        """Bytes that are the same on every run, wherever DMA has moved them."""
        span = self.span(start, length)
        self.require_written(span, what)
        if (self.state[span] != CONSTANT).any():
            raise Unsupported(f"computing {what} at run time is not modelled")
        return self.data[span].tobytes()


class Memory:
    def __init__(self, constants: bytes, sizes: Mapping[int, int], shared: Mapping[int, Region]) -> None:
        own = {number: Region(number, size) for number, size in {**sizes, 0: len(constants)}.items()}
        self._regions = {**own, **shared}
        self[0].data[:] = np.frombuffer(constants, np.uint8)
        self[0].state[:] = CONSTANT

    def __getitem__(self, number: int) -> Region:
        if number not in self._regions:
            raise Unsupported(f"region {number} is not one that the program declares")
        return self._regions[number]

    def writable(self, number: int) -> Region:
        if number == 0:
            raise Unsupported("a write to the constants in region 0 is not modelled")
        return self[number]
