"""The tensors of a running .tflite.

Vela leaves values in the arena for a later NPU partition without naming them as operands, and lets several partitions
write parts of one tensor. So, as in TFLite Micro, all partitions and the CPU work on the same memory.
"""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from difftest.execute.npu.memory import COMPUTED, Region
from difftest.formats.delegate import SCRATCH
from difftest.formats.errors import UnwrittenRead
from difftest.formats.tflite import TfliteFile


class Arena:
    """`region` is the part that the NPU can address. Tensors elsewhere are kept apart."""

    def __init__(self, file: TfliteFile) -> None:
        self._file = file
        scratch = next((operator.inputs[2] for operator in file.operators if operator.on_npu), None)
        self.region = Region(SCRATCH, 0 if scratch is None else file.size(scratch))
        self._offsets = [] if scratch is None else file.arena_offsets()
        self._base = 0 if scratch is None else max(self._offsets[scratch], 0)
        self._span, self._spec = cache(self._find), cache(file.spec)
        self._apart: dict[int, np.ndarray] = {}
        self._written_apart: set[int] = set()

    def holds(self, index: int) -> bool:
        return self._span(index) is not None

    def mark_written(self, indices: Iterable[int]) -> None:
        for index in indices:
            if (span := self._span(index)) is None:
                self._written_apart.add(index)
            else:
                self.region.state[span] = COMPUTED

    def require_written(self, index: int, what: str) -> None:
        if (span := self._span(index)) is not None:
            self.region.require_written(span, what)
        elif index not in self._written_apart:
            raise UnwrittenRead(f"{what} was never written")

    def write(self, indices: Sequence[int], arrays: Sequence[np.ndarray]) -> None:
        for index, array in zip(indices, arrays, strict=True):
            if (span := self._span(index)) is None:
                self._apart[index] = array
            else:
                self.region.data[span] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)

    def read(self, index: int) -> np.ndarray:
        if (span := self._span(index)) is None:
            return self._apart[index].copy()
        shape, dtype = self._spec(index)
        return self.region.data[span].copy().view(dtype).reshape(shape)

    def _find(self, index: int) -> slice | None:
        if index >= len(self._offsets) or (start := self._offsets[index] - self._base) < 0:
            return None
        stop = start + self._file.size(index)
        return slice(start, stop) if stop <= self.region.data.size else None
