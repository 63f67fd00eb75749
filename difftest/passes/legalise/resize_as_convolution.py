"""Nearest and bilinear resizing as convolutions.

Identity: at a whole factor f, output pixel f q + p is a fixed blend of the input pixels around q, so each phase p is a
convolution of the input with its border repeated. At any other ratio, each axis is a product with a constant matrix.

Cause: for an NPU with no resize of its own, Vela refuses a bilinear TOSA resize, and a nearest one of a batch or at any
factor but 2, 4 and 8.
"""

from functools import partial

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.ir.resize_steps import source_positions
from difftest.passes._parts import along, copied, in_bands, interleave, moving
from difftest.passes._resize import Form, Phases
from difftest.passes.base import Kind, rewrite
from difftest.quantise.widths import wide
from difftest.targets.legality import LANES, is_primitive

_FEWEST_BANDS = 4


@rewrite(Kind.LEGALISES, "moves a resize to the NPU")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Resize):
        return []
    x, nearest = node.inputs[0], node.mode == "nearest"
    if (phases := Phases.of(node)) is None:
        return [_by_matrices(node)]
    rows, columns = phases.rows, phases.columns

    # With too few rows for bands, the bands stand upright.
    axis, factor = (2, len(columns)) if x.shape[1] < _FEWEST_BANDS <= x.shape[2] else (1, len(rows))

    def band(start: int, length: int, form: Form) -> Node:
        shape, first, size = list(node.shape), [0, 0], list(x.shape[1:3])
        shape[axis], size[axis - 1] = length, -(-length // factor)
        first[axis - 1] = start // factor
        return build.window(interleave(phases.each_row(first, size, form), len(columns)), [0] * 4, shape)

    forms = phases.forms
    candidates = [band(0, node.shape[axis], form) for form in forms]
    if nearest:
        wider = build.concat([copied(x) for _ in columns], 3) if len(columns) > 1 else x
        candidates.append(interleave([copied(wider) for _ in rows] if len(rows) > 1 else [wider], len(columns)))
        # Each row is only repeated, so the images of a batch can stand one above the other.
        tall = build.reshape(x, (1, -1, *x.shape[2:]))
        if tall is not x and is_primitive(whole := node.resized((1, tall.shape[1] * len(rows), *node.shape[2:]), tall)):
            candidates.append(build.reshape(whole, node.shape))
    banded: list[Form] = [forms[0], "apart"] if x.shape[3] >= LANES and len(columns) > 1 else forms[:1]
    bands = [count for count in (_FEWEST_BANDS, 8, 16) if count <= x.shape[axis]] or ([2] if x.shape[axis] > 1 else [])
    return candidates + [
        in_bands(node.shape[axis], count, factor, partial(band, form=form), axis) for form in banded for count in bands
    ]


def _by_matrices(node: ops.Resize) -> Node:
    x = node.inputs[0]
    axes = [axis for axis in (1, 2) if node.shape[axis] != x.shape[axis]]
    for axis in axes:
        positions = np.clip(source_positions(node, axis), 0, x.shape[axis] - 1)
        matrix = np.maximum(1 - np.abs(positions[:, None] - np.arange(x.shape[axis])), 0)
        steps = set(np.diff(positions).tolist())
        if np.isin(matrix, (0, 1)).all() and len(steps) <= 1 and min(steps, default=1) > 0:
            x = build.narrow(x, axis, int(positions[0]), len(positions), int(min(steps, default=1)))
        else:
            mark = moving if np.isin(matrix, (0, 1)).all() else wide if axis != axes[-1] else lambda made: made
            x = along(x, axis, lambda last: mark(build.linear(last, matrix)))  # noqa: B023  Called at once.
    return x
