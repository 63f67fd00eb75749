"""Copy a matrix product before it is padded or concatenated.

Identity: max(x, -inf) = x.

Cause: Vela 5.2.0 lets a matrix product write straight into the larger tensor, but starts at that tensor's origin and
runs over its full depth. The values land in the wrong places and some bytes are never written, in both flows.
"""

from difftest.graph.ir import Graph, Node
from difftest.passes._parts import copied
from difftest.passes.base import Kind, rewrite


@rewrite(Kind.MENDS, "avoids Vela's misplaced matrix product")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.op not in ("concat", "pad") or not any(map(_is_product, node.inputs)):
        return []
    return [node.on(*(copied(operand) if _is_product(operand) else operand for operand in node.inputs))]


def _is_product(x: Node) -> bool:
    return _is_product(x.inputs[0]) if x.op == "reshape" else x.op == "matmul"
