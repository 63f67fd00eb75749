"""Let a tensor's elementwise readers use the shape that another reader needs.

Identity: f(a, b) = reshape(f(reshape(a), reshape(b))).

Cause: Vela copies a tensor that is reshaped for one reader while another reads it as it is.
"""

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import operand_shapes
from difftest.passes.base import Kind, rewrite

_SMALLEST = 256


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[dict[Node, Node]]:
    if not isinstance(node, ops.Reshape) or node.rank > 4 or node.size < _SMALLEST or node.inputs[0] in graph.outputs:
        return []
    moved = {}
    for reader in graph.users[node.inputs[0]]:
        if reader is not node:
            is_elementwise = isinstance(reader, ops.Elementwise) and reader.size == node.size
            if not is_elementwise or (shapes := operand_shapes(reader, node.shape)) is None:
                return []
            operands = map(build.reshape, reader.inputs, shapes)
            moved[reader] = build.reshape(reader.resized(node.shape, *operands), reader.shape)
    return [moved] if moved else []
