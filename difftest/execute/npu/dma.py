"""The DMA unit: it copies planes of rows of bytes. On one side, a tensor of indices may choose the rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from difftest.execute.npu.memory import COMPUTED, UNWRITTEN, Memory
from difftest.formats.errors import Unsupported

Span = tuple[int, int, int]  # region, start and stop
Triple = tuple[int, int, int]  # for planes, rows and bytes


class Side(NamedTuple):
    """Bytes that are read or written."""

    region: int
    start: int
    shape: Triple
    strides: Triple

    @property
    def span(self) -> Span:
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.region, self.start + sum(min(x, 0) for x in reach), self.start + sum(max(x, 0) for x in reach) + 1

    def views(self, memory: Memory) -> tuple[np.ndarray, np.ndarray]:
        """Its bytes, and what is known of each."""
        region, (_, start, stop) = memory[self.region], self.span
        region.span(start, stop - start)
        return self._view(region.data), self._view(region.state)

    def _view(self, array: np.ndarray) -> np.ndarray:
        return np.ndarray(self.shape, np.uint8, array, self.start, self.strides)


class Transfer(NamedTuple):
    """With `indices`, one side has all the rows that they may choose from, and the other has one for each."""

    source: Side
    target: Side
    indices: Side | None = None
    scatters: bool = False

    @property
    def size(self) -> int:
        return math.prod((self.source if self.scatters else self.target).shape)

    @property
    def reads(self) -> list[Span]:
        return [side.span for side in (self.source, self.indices) if side]


def dma(transfer: Transfer, memory: Memory) -> Callable[[], None]:
    memory.writable(transfer.target.region)
    (source, source_state), (target, target_state) = transfer.source.views(memory), transfer.target.views(memory)
    if transfer.indices is None:
        # Lengths are rounded up to 16, so copying unwritten bytes is no fault. Using the copy is.
        target_state[...] = source_state

        def copy() -> None:
            target[...] = source

        copy()  # the planning of later commands reads weights and tables from where they were moved
        return copy

    # Which rows are copied depends on the data, so all that could be must have been written.
    indices, indices_state = transfer.indices.views(memory)
    for side, state in ((transfer.source, source_state), (transfer.indices, indices_state)):
        if missing := int((state == UNWRITTEN).sum()):
            raise memory[side.region].unwritten("its rows and indices", missing, state.size, side.start)
    target_state[(target_state != UNWRITTEN) | (not transfer.scatters)] = COMPUTED
    planes, count = np.arange(len(indices))[:, None], (target if transfer.scatters else source).shape[1]

    def copy_rows() -> None:
        rows = np.ascontiguousarray(indices).view("<i4")[..., 0]
        if rows.min() < 0 or rows.max() >= count:
            raise Unsupported(f"an index outside 0 to DMA0_IDX_MAX, which is {count - 1}, is not modelled")
        if transfer.scatters:
            target[planes, rows] = source
        else:
            target[...] = source[planes, rows]

    return copy_rows
