"""Read a slice of a concatenation from the part that holds it.

Identity: cat(a, b)[:len(a)] = a.

Cause: both flows copy the parts together and apart again, and in between all of them share the widest one's range.
"""

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes.base import Kind, rewrite


@rewrite(Kind.FOLDS, "each part keeps a scale of its own")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Slice) or not isinstance(joined := node.inputs[0], ops.Concat):
        return []
    # A concatenation that is needed whole is computed anyway, and a second reader would make its part a copy.
    if joined in graph.outputs or not all(isinstance(user, ops.Slice) for user in graph.users[joined]):
        return []
    axis, starts = joined.axis, list(node.starts)
    for part in joined.inputs:
        if 0 <= starts[axis] < part.shape[axis] - (node.shape[axis] - 1) * node.steps[axis]:
            return [build.window(part, starts, node.shape, node.steps)]
        starts[axis] -= part.shape[axis]
    return []
