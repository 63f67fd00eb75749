"""Make unavoidable copies with the elementwise unit.

Identity: max(x, -inf) = x.

Cause: where an operator cannot write straight into a concatenation or a pad, or read straight from a slice, Vela
copies through the pooling unit, which takes at least twice as long. So does an activation with nothing to fuse with.
"""

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import copied
from difftest.passes.base import Kind, rewrite

_SMALLEST = 256
_MOVED = ops.Input | ops.Reshape | ops.Slice | ops.Concat | ops.Pad


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.dtype != "float32" or node.size < _SMALLEST:
        return []
    if isinstance(node, ops.Reshape):
        # Vela copies a tensor that has other readers before it reshapes it.
        return [] if graph.only_user(node.inputs[0]) else [node.on(copied(node.inputs[0]))]
    if isinstance(node, ops.Slice) and set(node.steps) == {1}:
        is_stored = node in graph.outputs or any(
            isinstance(user, ops.Reshape | ops.Permute) for user in graph.users[node]
        )
        return [copied(node)] if is_stored else []
    if not isinstance(node, ops.Lookup | ops.Clamp | ops.Concat) and (
        not isinstance(node, ops.Pad) or node.mode != "constant"
    ):
        return []

    def is_copied(x: Node) -> bool:
        return not isinstance(x, ops.Const) and (
            isinstance(x, _MOVED) or graph.only_user(x) is None or node.inputs.count(x) > 1
        )

    large = [is_copied(x) and x.size >= _SMALLEST // 4 for x in node.inputs]
    return (
        [node.on(*(copied(x) if chosen else x for x, chosen in zip(node.inputs, large, strict=True)))]
        if any(large)
        else []
    )
