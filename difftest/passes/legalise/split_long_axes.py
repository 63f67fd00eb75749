"""Slide a window along a very long axis in a few parts.

Identity: a part of a convolution or a pool is the same operator on that part's receptive field.

Cause: the NPU addresses 65,536 positions along an axis, which is four seconds of sound at 16 kHz. Vela cuts a longer
operator into hundreds or thousands of small ones, whose commands cost flash and cycles.
"""

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._crop import Box, cropped, plans_for, whole
from difftest.passes._parts import like
from difftest.passes.base import Kind, rewrite
from difftest.targets.legality import LONGEST_AXIS, is_primitive

_PART = LONGEST_AXIS // 2  # This leaves room for the window, and for padding that a later pass adds.


@rewrite(Kind.AVOIDS, "keeps a window along a very long axis to a few NPU operations")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Conv | ops.Pool):
        return []
    long = [axis for axis in (1, 2) if max(node.inputs[0].shape[axis], node.shape[axis]) > LONGEST_AXIS]
    return [_in_parts(node, long[0])] if long and is_primitive(node) else []


def _in_parts(node: ops.Windowed, axis: int) -> Node:
    count = max(_PART // node.stride[axis - 1], 1)
    box, parts = whole(node), []
    for start in range(0, node.shape[axis], count):
        boxes: dict[Node, Box] = {node: (*box[:axis], box[axis][start : start + count], *box[axis + 1 :])}
        parts.append(cropped(plans_for([node], boxes), boxes)[node])
    return like(node, build.concat(parts, axis))
