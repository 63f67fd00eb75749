"""Strided slices as reshapes, strided windows or choices of positions.

Identity: every s-th position of an axis is the first part of the next axis, once s positions are merged into it. It
is also a 1x1 window with stride s.

Cause: TOSA's slice has no step, so ExecuTorch pads, reshapes and copies for each strided axis, where TFLite's consumer
reads with a stride for free.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import around, picked, through_the_array
from difftest.passes.base import Kind, rewrite
from difftest.targets.legality import LONGEST_STRIDE


@rewrite(Kind.LEGALISES, "takes a strided slice with fewer copies")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Slice) or node.dtype != "float32" or set(node.steps) == {1}:
        return []
    x, starts, steps = node.inputs[0], node.starts, node.steps
    axis = next(axis for axis, step in enumerate(steps) if step > 1)
    start, step, count = starts[axis], steps[axis], node.shape[axis]

    def finished(taken: Node) -> Node:
        """The other axes are sliced afterwards."""
        whole = build.reshape(taken, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
        return build.window(
            whole, [*starts[:axis], 0, *starts[axis + 1 :]], node.shape, [*steps[:axis], 1, *steps[axis + 1 :]]
        )

    # Whole blocks of `step` positions, which a short tensor must be padded to.
    first = max(min(start, x.shape[axis] - count * step), 0) if start >= step or x.shape[axis] >= count * step else 0
    blocks = build.pad(
        x, [(-first, first + count * step - size) if a == axis else (0, 0) for a, size in enumerate(x.shape)]
    )
    offset = start - first
    candidates = []
    if offset < step:
        if axis + 1 < x.rank:
            merged = build.reshape(blocks, (*x.shape[:axis], count, -1, *x.shape[axis + 2 :]))
            candidates.append(finished(build.narrow(merged, axis + 1, offset * x.shape[axis + 1], x.shape[axis + 1])))
        else:
            candidates.append(finished(build.narrow(build.reshape(blocks, (1, -1, count, step)), 3, offset, 1)))
    span = build.narrow(x, axis, start, (count - 1) * step + 1)
    if x.rank == 4 and steps[0] == steps[3] == 1 and max(steps) <= LONGEST_STRIDE:
        read = build.window(x, starts, [(size - 1) * gap + 1 for size, gap in zip(node.shape, steps, strict=True)])
        candidates.insert(0, through_the_array(read, steps[1:3]))
    if step <= LONGEST_STRIDE:
        candidates.append(finished(build.pool(ops.MaxPool, around(span, axis, axis), (1, 1), (1, step))))
    if offset >= step:
        longer = build.pad(span, [(0, (step - 1 if a == axis else 0)) for a in range(x.rank)])
        candidates.append(finished(build.narrow(longer, axis, 0, count, step)))
    return candidates + [finished(candidate) for candidate in picked(x, axis, start + np.arange(count) * step)]
