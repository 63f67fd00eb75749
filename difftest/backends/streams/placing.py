"""An address for every buffer of a plan."""

from collections.abc import Sequence

import numpy as np

from difftest.backends.streams.plan import Buffer, Plan

_ORDERS = (
    lambda buffer: (-buffer.size, buffer.first),
    lambda buffer: (buffer.first, -buffer.size),
    lambda buffer: (-buffer.last, -buffer.size),
    lambda buffer: (buffer.first - buffer.last, -buffer.size),
)
_RETRIES = 60


class Layout:
    """Rectangles in time and address, no two of which meet."""

    def __init__(self, buffers: Sequence[Buffer] = ()) -> None:
        rows = [(each.first, each.last, each.start, each.start + each.size) for each in buffers]
        self._rows = np.array(rows, np.int64).reshape(-1, 4)

    def lowest_free(self, first: int, last: int, size: int) -> int:
        taken = self._rows[(self._rows[:, 0] <= last) & (first <= self._rows[:, 1])]
        taken = taken[taken[:, 2].argsort()]
        floors = np.maximum.accumulate(np.append(0, taken[:, 3]))
        return int(floors[np.append(floors[:-1] + size <= taken[:, 2], True).argmax()])

    def add(self, first: int, last: int, start: int, size: int) -> None:
        self._rows = np.vstack([self._rows, (first, last, start, start + size)])


def pack(plan: Plan) -> None:
    """Each buffer in turn takes the lowest place. One that ends up too high then gets an earlier turn."""
    least = int(plan.live_bytes().max())
    tried = [_placed(sorted(plan.buffers, key=order)) for order in _ORDERS]
    best = starts = min(tried, key=_top)
    for _ in range(_RETRIES):
        if _top(best) <= least:
            break
        highest = max(starts, key=lambda buffer: starts[buffer] + buffer.size)
        starts = _placed([highest, *(buffer for buffer in starts if buffer is not highest)])
        best = min(best, starts, key=_top)
    for buffer, start in best.items():
        buffer.shift(start - buffer.start)


def _placed(buffers: list[Buffer]) -> dict[Buffer, int]:
    layout, starts = Layout(), {}
    for buffer in buffers:
        starts[buffer] = layout.lowest_free(buffer.first, buffer.last, buffer.size)
        layout.add(buffer.first, buffer.last, starts[buffer], buffer.size)
    return starts


def _top(starts: dict[Buffer, int]) -> int:
    return max(start + buffer.size for buffer, start in starts.items())
