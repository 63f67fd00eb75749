"""Exchange the height and the width of every image.

Identity: a convolution or a pool of a transposed image, with its kernel transposed, is the transposed result.

Cause: the NPU's blocks are wider than they are high, so a tall, narrow map leaves part of the array idle. The
program transposes its own inputs and outputs, so firmware sees no change.
"""

from dataclasses import replace
from typing import Any

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.layout import cancel_transposes
from difftest.ir.node import Node
from difftest.passes.base import Kind, rewrite

_SWAP = (0, 2, 1, 3)


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Graph]:
    if node is not graph.nodes[-1]:
        return []
    windows = [each for each in graph.nodes if isinstance(each, ops.Conv | ops.Pool)]
    oblong = [each for each in windows if 1 < min(each.shape[1:3]) < max(each.shape[1:3])]
    # Other passes have fitted their own layers to the layout.
    if len(oblong) < 2 or any(each.request or getattr(each, "folded", False) for each in windows):
        return []
    return [cancel_transposes(graph.substitute({each: _swapped(each) for each in windows}))]


def _swapped(node: ops.Conv | ops.Pool) -> Node:
    changes: dict[str, Any] = {"stride": node.stride[::-1], "padding": (*node.padding[2:], *node.padding[:2])}
    if isinstance(node, ops.Conv):
        changes |= {"weight": node.weight.transpose(_SWAP).copy(), "dilation": node.dilation[::-1]}
    else:
        changes["kernel"] = node.kernel[::-1]
    moved = node.resized([node.shape[axis] for axis in _SWAP], build.permute(node.inputs[0], _SWAP))
    return build.permute(replace(moved, **changes), _SWAP)
