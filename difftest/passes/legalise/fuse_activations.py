"""Move an activation up to the convolutions whose results it reads.

Identity: an elementwise function commutes with reshaping, slicing and concatenating.

Cause: the NPU applies a clamp or a table for free as it writes a result, but Vela fuses one only with the operator
straight before it. Anywhere else it is a pass over the whole tensor.
"""

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import is_copy
from difftest.passes.base import Kind, rewrite

_BETWEEN = ops.Reshape | ops.Slice | ops.Concat


@rewrite(Kind.AVOIDS, "lets Vela fuse an activation with the operator before it")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Lookup | ops.Clamp):
        return []

    def passes_through(x: Node) -> bool:
        return isinstance(x, _BETWEEN) or is_copy(x)

    def fuses(x: Node) -> bool:
        if graph.only_user(x) is None:
            return False
        if passes_through(x):
            return all(
                fuses(operand)
                for operand in x.inputs
                if not isinstance(x, ops.Maximum) or not isinstance(operand, ops.Const)
            )
        clamps_a_pool = isinstance(node, ops.Clamp) and isinstance(x, ops.Pool) and x.shape[0] == 1
        return isinstance(x, (ops.Conv, ops.Arithmetic)) or clamps_a_pool

    def moved(x: Node) -> Node:
        if isinstance(x, ops.Const):
            return x
        return x.on(*map(moved, x.inputs)) if passes_through(x) else node.resized(x.shape, x)

    x = node.inputs[0]
    # A slice would make the activation work on values that it drops, which only a clamp does for nothing.
    return (
        [moved(x)]
        if passes_through(x)
        and fuses(x)
        and (isinstance(node, ops.Clamp) or not isinstance(x, ops.Slice) or 2 * x.size > x.inputs[0].size)
        else []
    )
