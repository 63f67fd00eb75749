"""Compute the same thing only once.

Identity: one operator with the same attributes, on the same operands, has the same result.

Cause: export keeps every call, where TFLite's converter merges repeats.
"""

import numpy as np

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes.base import Kind, rewrite


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not node.inputs or isinstance(node, ops.Opaque | ops.Table):
        return []
    first = next(other for other in graph.users[node.inputs[0]] if other is node or _are_alike(node, other))
    return [] if first is node else [first]


def _are_alike(a: Node, b: Node) -> bool:
    if (type(a), a.inputs, a.shape, a.dtype, a.request) != (type(b), b.inputs, b.shape, b.dtype, b.request):
        return False
    return all(map(np.array_equal, a.attributes().values(), b.attributes().values()))
