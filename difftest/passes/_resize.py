"""A resize at whole factors, as one convolution for each phase of its rows."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from difftest.ir import build, ops
from difftest.ir.node import Node
from difftest.ir.resize_steps import source_positions
from difftest.passes._parts import conv_at, copied, moving

_WIDEST_DENSE = 512
# The column phases come from one convolution, one depthwise convolution of the input repeated, or one such for each.
Form = Literal["dense", "repeated", "apart"]


class Phases(NamedTuple):
    """`rows` and `columns` have, for each phase, the weights of the pixels before, at and after the source pixel."""

    bordered: Node
    origin: tuple[int, ...]  # where the input starts in `bordered`
    rows: np.ndarray
    columns: np.ndarray

    @staticmethod
    def of(node: ops.Resize) -> "Phases | None":
        rows, columns = (_blend(node, axis) for axis in (1, 2))
        if rows is None or columns is None:
            return None
        # With aligned corners, the only pixels that would read a border are cropped.
        borders = [(0, 0) if node.align_corners else (int(b[:, 0].any()), int(b[:, 2].any())) for b in (rows, columns)]
        bordered = build.pad(node.inputs[0], [(0, 0), *borders, (0, 0)], "replicate")
        return Phases(bordered, tuple(before for before, _ in borders), rows, columns)

    @property
    def forms(self) -> list[Form]:
        """Those that give all the column phases at once."""
        return ["dense", "repeated"] if self.bordered.shape[3] * len(self.columns) <= _WIDEST_DENSE else ["repeated"]

    def each_row(self, start: Sequence[int], size: Sequence[int], form: Form) -> list[Node]:
        """For `size` source pixels from `start`: each row phase, with its column phases along its channels."""
        x, _, rows, columns = self
        centre = np.add(self.origin, start).tolist()
        mixing = np.eye(x.shape[3]) if form == "dense" else np.ones((x.shape[3], 1))
        source = build.concat([copied(x) for _ in columns], 3) if form == "repeated" and len(columns) > 1 else x

        def blended(row: np.ndarray, phases: np.ndarray) -> Node:
            taps, used = np.flatnonzero(row), np.flatnonzero(phases.any(0))
            weight = np.einsum("h,pw,oi->pohwi", row[taps], phases[:, used], mixing)
            weight = weight.reshape(-1, *weight.shape[2:])
            corner = centre[0] + taps[0] - 1, centre[1] + used[0] - 1
            conv = conv_at(source, weight, None, corner, size, groups=1 if form == "dense" else len(weight))
            return moving(conv) if np.isin(rows, (0, 1)).all() and np.isin(columns, (0, 1)).all() else conv

        def apart(row: np.ndarray) -> Node:
            return copied(build.concat([blended(row, phase[None]) for phase in columns], 3))

        return [apart(row) if form == "apart" else blended(row, columns) for row in rows]


def _blend(node: ops.Resize, axis: int) -> np.ndarray | None:
    before, after = node.inputs[0].shape[axis], node.shape[axis]
    factor, rest = divmod(after - 1, before - 1) if node.align_corners and before > 1 else divmod(after, before)
    if rest or not factor:
        return None
    offsets = source_positions(node, axis)[:factor] * (before > 1)
    return np.maximum(1 - np.abs(offsets[:, None] - np.array([-1, 0, 1])), 0)
