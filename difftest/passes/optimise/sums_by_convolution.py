"""Add two images with the MAC array.

Identity: a + b is a depthwise convolution with two taps over the rows of a and b, interleaved.

Cause: the elementwise unit rescales both operands and the sum, at three times the cycles that a convolution's result
takes. Layers can write their rows interleaved for nothing.
"""

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._parts import copied
from difftest.passes.base import Kind, rewrite

_SMALLEST = 2048


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Add | ops.Sub) or node.request or node.rank != 4 or node.size < _SMALLEST:
        return []
    if node.shape[0] > 1 or node.shape[3] == 1 or any(x.shape != node.shape or not x.inputs for x in node.inputs):
        return []

    def writes_in_place(x: Node) -> bool:
        if graph.only_user(x) is None or x.request.bits == 16 or node.inputs.count(x) > 1:
            return False
        return writes_in_place(x.inputs[0]) if isinstance(x, ops.Clamp) else isinstance(x, ops.Conv)

    if not any(map(writes_in_place, node.inputs)):
        return []
    return [
        node.on(*(x if writes_in_place(x) else copied(x) for x in node.inputs)).asking(Request(by_convolution=True))
    ]
