"""Let an elementwise operator overwrite its operand.

Identity: reshape(f(a, b)) = f(reshape(a), reshape(b)), and max(y, min(x, -inf)) = y for any one value x.

Cause: Vela reuses an operand's memory only for a result of the same shape and format, so a reshape after the operator
costs a whole tensor of SRAM. So does a convolution or a pool after an operator on the model's inputs: it has the result
stored in blocks of 16 channels, unless something else reads a part of it.
"""

from difftest.graph import build
from difftest.graph.ir import Graph, Node, Shape
from difftest.passes._parts import least_after
from difftest.passes.base import Kind, rewrite
from difftest.quantise.primitives import ELEMENTWISE, is_primitive

_SMALLEST = 256
_LONGEST_CHAIN = 4


@rewrite(Kind.SPEEDS, "lets an elementwise operator overwrite its operand")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.op not in ("reshape", "conv", "max_pool", "avg_pool") or node.inputs[0].size < _SMALLEST:
        return []
    x = node.inputs[0]
    last = x.inputs[0] if x.op == "reshape" and graph.only_user(x) else x
    if not _is_movable(last, graph):
        return []
    if node.op == "reshape":
        return [way for way in [_moved(last, node.shape, graph)] if is_primitive(way)]
    if not any((operand.inputs[0] if operand.op == "reshape" else operand).op == "input" for operand in last.inputs):
        return []
    moved = _moved(last, x.shape, graph)
    return [build.binary("maximum", node.on(moved), least_after(moved))]


def _is_movable(x: Node, graph: Graph) -> bool:
    unbroadcast = all(operand.size in (1, x.size) for operand in x.inputs)
    return x.op in ELEMENTWISE and x.dtype == "float32" and unbroadcast and graph.only_user(x) is not None


def _moved(x: Node, shape: Shape, graph: Graph, depth: int = _LONGEST_CHAIN) -> Node:
    if x.size == 1:
        return build.reshape(x, [1] * len(shape))
    if not depth or not _is_movable(x, graph):
        return build.reshape(x, shape)
    operands = {operand: _moved(operand, shape, graph, depth - 1) for operand in x.inputs}
    return x.resized(shape, *(operands[operand] for operand in x.inputs))
