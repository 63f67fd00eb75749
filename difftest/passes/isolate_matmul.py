"""Copy a matrix product's operand out of a slice, and its result before a pad or a concatenation.

Identity: max(x, -inf) = x.

Cause: Vela 5.2.0 lets a matrix product read straight from a larger tensor, or write straight into one, and then
ignores the place in it. The values are wrong and some bytes are never written, in both flows.
"""

from difftest.graph.ir import Graph, Node
from difftest.passes._parts import copied
from difftest.passes.base import Kind, rewrite

_UNSAFE_OPERAND = {"concat": "matmul", "pad": "matmul", "matmul": "slice"}


@rewrite(Kind.MENDS, "avoids Vela's misplaced matrix product")
def PASS(node: Node, graph: Graph) -> list[Node]:
    unsafe = [(x.inputs[0] if x.op == "reshape" else x).op == _UNSAFE_OPERAND.get(node.op) for x in node.inputs]
    if not any(unsafe):
        return []
    return [node.on(*(copied(x) if chosen else x for x, chosen in zip(node.inputs, unsafe, strict=True)))]
