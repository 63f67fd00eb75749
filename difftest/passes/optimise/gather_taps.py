"""Gather a stem's taps into channels with a small convolution, then apply the filters to those.

Identity: a convolution is a copy of each window's pixels into channels, followed by a convolution with fewer taps.

Cause: with one to three input channels, every tap occupies eight lanes of the MAC array. Gathering pays that price for
a few channels once, and not for every filter.
"""

import numpy as np

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import conv_at, corner_of, like, moving
from difftest.passes.base import Kind, rewrite
from difftest.passes.optimise import fold_width
from difftest.targets.legality import LONGEST_STRIDE


@rewrite(Kind.SPEEDS, rival=fold_width.PASS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Conv) or node.groups > 1 or node.dilation != (1, 1) or node.request.selects:
        return []
    outputs, height, width, inputs = node.weight.shape
    if inputs > 4 or max(node.stride) > LONGEST_STRIDE:  # Folding a long stride first gains more.
        return []
    # Each axis is gathered not at all, by its stride, or whole.
    options = [{1, min(step, size), size} for step, size in zip(node.stride, (height, width), strict=True)]
    blocks = [(rows, columns) for rows in sorted(options[0]) for columns in sorted(options[1])]
    return [_gathered(node, block) for block in blocks if inputs < block[0] * block[1] * inputs < outputs]


def _gathered(node: ops.Conv, block: tuple[int, int]) -> Node:
    weight = node.weight
    taps = [-(-size // part) for size, part in zip(weight.shape[1:3], block, strict=True)]
    whole = np.pad(
        weight,
        [(0, 0), *((0, n * part - size) for n, part, size in zip(taps, block, weight.shape[1:3], strict=True)), (0, 0)],
    )
    filters = whole.reshape(len(weight), taps[0], block[0], taps[1], block[1], -1).transpose(0, 1, 3, 2, 4, 5)
    depth = block[0] * block[1] * weight.shape[3]
    # An axis that is not gathered keeps its stride and padding for the second convolution.
    kept = [part == 1 and count > 1 for part, count in zip(block, taps, strict=True)]

    def by_axis(if_kept: object, otherwise: object) -> list[int]:
        return np.where(kept, if_kept, otherwise).tolist()  # type: ignore[call-overload]

    x, corner, stride = node.inputs[0], corner_of(node), node.stride
    size = by_axis(x.shape[1:3], np.add(node.shape[1:3], taps) - 1)
    # Blocks that lie wholly in the padding are left to the second convolution, whose own padding is free.
    first, start = by_axis(0, corner), by_axis(corner, 0)
    for axis in (axis for axis in range(2) if taps[axis] > 1 and not kept[axis]):
        start[axis] = -(max(-corner[axis], 0) // block[axis])
        first[axis] -= start[axis] * block[axis]
        size[axis] = min(size[axis] + start[axis], -(-(x.shape[1 + axis] - first[axis]) // block[axis]))
    picks = np.eye(depth).reshape(depth, *block, -1)
    gathered = moving(conv_at(x, picks, None, first, size, by_axis(1, stride)))
    filters = filters.reshape(len(weight), *taps, depth)
    return like(node, conv_at(gathered, filters, node.bias, start, node.shape[1:3], by_axis(stride, 1)))
