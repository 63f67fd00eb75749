"""Reshape before an elementwise operator, not after it.

Identity: reshape(f(a, b)) = f(reshape(a), reshape(b)).

Cause: Vela lets an elementwise operator overwrite its operand only if the result keeps the operator's shape. A reshape
after it costs a whole tensor of SRAM.
"""

from difftest.graph import build
from difftest.graph.ir import Graph, Node
from difftest.passes.base import Kind, rewrite
from difftest.quantise.primitives import ELEMENTWISE, is_primitive

_SMALLEST = 256
_LONGEST_CHAIN = 4


@rewrite(Kind.SPEEDS, "lets an elementwise operator overwrite its operand")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.op != "reshape" or node.size < _SMALLEST:
        return []

    def is_movable(x: Node) -> bool:
        unbroadcast = all(operand.size in (1, x.size) for operand in x.inputs)
        return x.op in ELEMENTWISE and x.dtype == "float32" and unbroadcast and graph.only_user(x) is not None

    def moved(x: Node, depth: int) -> Node:
        if x.size == 1:
            return build.reshape(x, [1] * node.rank)
        if not depth or not is_movable(x):
            return build.reshape(x, node.shape)
        operands = {operand: moved(operand, depth - 1) for operand in x.inputs}
        return x.resized(node.shape, *(operands[operand] for operand in x.inputs))

    if not is_movable(node.inputs[0]):
        return []
    return [way for way in [moved(node.inputs[0], _LONGEST_CHAIN)] if is_primitive(way)]
