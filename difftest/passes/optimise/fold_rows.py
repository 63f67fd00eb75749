"""Take a long vertical stride out of a convolution.

Identity: s rows of C channels, laid side by side, are one row of s C channels, on which the stride is 1. A few output
rows can also each be a convolution of their own input rows, with no stride at all. Zero taps change no result.

Cause: the NPU strides by 3 at most, and Vela unrolls a longer stride into one operation for each output pixel. Where
that is quickest after all, zero taps over an unread edge save the copy that would crop it.
"""

from typing import Any

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._edges import reaching_the_edge
from difftest.passes._parts import conv_at, copied, corner_of, like, spread
from difftest.passes.base import Kind, rewrite
from difftest.targets.legality import LONGEST_STRIDE

_MOST_ROWS = 32


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Conv) or max(node.stride) <= LONGEST_STRIDE:
        return []
    return without_row_stride(node) + reaching_the_edge(node)


def without_row_stride(node: ops.Conv) -> list[Node]:
    if node.stride[0] <= LONGEST_STRIDE:
        return []
    candidates = [_side_by_side(node)] if node.groups == 1 else []
    if node.shape[1] <= _MOST_ROWS:
        top, left = corner_of(node)
        same = dict[str, Any](stride=node.stride, dilation=node.dilation, groups=node.groups)
        corners = [(top + row * node.stride[0], left) for row in range(node.shape[1])]
        rows = [conv_at(node.inputs[0], node.weight, node.bias, at, (1, node.shape[2]), **same) for at in corners]
        candidates.append(build.concat([like(node, row) for row in rows], 1))
    return candidates


def _side_by_side(node: ops.Conv) -> Node:
    x, step, top = node.inputs[0], node.stride[0], node.padding[0]
    weight = spread(node.weight, (node.dilation[0], 1))
    lead = -top % step
    weight = np.pad(weight, [(0, 0), (lead, -(lead + weight.shape[1]) % step), (0, 0), (0, 0)])
    read, spare = (
        (node.shape[1] - 1) * step - top + (node.weight.shape[1] - 1) * node.dilation[0] + 1,
        x.shape[1] % step,
    )
    x = build.pad_image(x, (0, -spare if 0 < read <= x.shape[1] - spare else -spare % step, 0, 0))
    rows = build.reshape(x, (x.shape[0], -1, step * x.shape[2], x.shape[3]))
    phases = [phase for phase in range(step) if weight[:, phase::step].any()] or [0]
    stacked = build.concat([copied(build.narrow(rows, 2, phase * x.shape[2], x.shape[2])) for phase in phases], 3)
    filters = np.concatenate([weight[:, phase::step] for phase in phases], 3)
    corner = -(top + lead) // step, corner_of(node)[1]
    conv = conv_at(stacked, filters, node.bias, corner, node.shape[1:3], (1, node.stride[1]), (1, node.dilation[1]))
    return like(node, conv)
