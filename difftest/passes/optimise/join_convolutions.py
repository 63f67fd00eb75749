"""Join convolutions that read one input into one.

Identity: [W1 x, W2 x] = [W1; W2] x, with the smaller kernel padded by zeros.

Cause: the NPU works on eight output channels at a time and reads the input once for each operator, so narrow
branches leave most of the array idle.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import conv_at, corner_of
from difftest.passes.base import Kind, rewrite
from difftest.passes.optimise.split_heavy_heads import is_heavy_head


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[dict[Node, Node]]:
    if not isinstance(node, ops.Conv):
        return []

    def joinable(conv: ops.Conv) -> bool:
        alike = conv.shape[:3] == node.shape[:3] and conv.stride == node.stride
        return alike and conv.groups == 1 and conv.dilation == (1, 1) and not conv.request and not conv.folded

    if not joinable(node):
        return []
    branches = [user for user in graph.users[node.inputs[0]] if isinstance(user, ops.Conv) and joinable(user)]
    if len(branches) < 2 or branches[0] is not node:
        return []
    if is_heavy_head(node, sum(conv.weight.size for conv in branches)):
        return []
    starts = np.array([corner_of(conv) for conv in branches])
    stops = starts + [conv.weight.shape[1:3] for conv in branches]
    margins = zip(starts - starts.min(0), stops.max(0) - stops, strict=True)
    weights = [
        np.pad(conv.weight, [(0, 0), *zip(*margin, strict=True), (0, 0)])
        for conv, margin in zip(branches, margins, strict=True)
    ]
    biases = [np.zeros(conv.shape[3]) if conv.bias is None else conv.bias for conv in branches]
    joined = conv_at(
        node.inputs[0], np.concatenate(weights), np.concatenate(biases), starts.min(0), node.shape[1:3], node.stride
    )
    offsets = np.cumsum([0, *(conv.shape[3] for conv in branches)])
    parts: dict[Node, Node] = {
        conv: build.narrow(joined, 3, at, conv.shape[3]) for conv, at in zip(branches, offsets, strict=False)
    }

    # Branches that go through one activation into one concatenation, in order, need no slices at all.
    tails = [
        user if (user := graph.only_user(conv)) is not None and isinstance(user, ops.Clamp) else conv
        for conv in branches
    ]
    concat, same = (
        graph.only_user(tails[0]),
        len({(t.low, t.high) if isinstance(t, ops.Clamp) else () for t in tails}) == 1,
    )
    if concat and isinstance(concat, ops.Concat) and concat.axis == 3 and concat.inputs == tuple(tails) and same:
        return [{concat: joined if isinstance(tails[0], ops.Conv) else tails[0].resized(joined.shape, joined)}]
    return [parts]
