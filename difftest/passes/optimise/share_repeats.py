"""Compute the same thing only once.

Identity: one operator with the same attributes, on the same operands, has the same result.

Cause: export keeps every call, where TFLite's converter merges repeats.
"""

import numpy as np

from difftest.ir.graph import Graph, Node
from difftest.passes.base import Kind, rewrite


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not node.inputs or node.op in ("opaque", "table"):
        return []
    first = next(other for other in graph.users[node.inputs[0]] if other is node or _are_alike(node, other))
    return [] if first is node else [first]


def _are_alike(a: Node, b: Node) -> bool:
    if (a.op, a.inputs, a.shape, a.dtype, a.attrs.keys()) != (b.op, b.inputs, b.shape, b.dtype, b.attrs.keys()):
        return False
    return all(np.array_equal(value, b[name]) for name, value in a.attrs.items())
