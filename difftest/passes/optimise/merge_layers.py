"""Merge a layer into the one before it, where no activation lies between them.

Identity: V (W x + b) + c = (V W) x + (V b + c). A sum or mean over the channels is such a V, of one row.

Cause: neither flow merges layers, so each reads and writes a whole tensor and rounds it.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._parts import like
from difftest.passes.base import Kind, rewrite


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if (form := _as_linear(node)) is None:
        return []
    x = node.inputs[0]
    first = x.inputs[0] if isinstance(x, ops.Reshape) and graph.only_user(x) else x
    if not isinstance(first, ops.Conv | ops.Linear) or first.shape[-1] != x.shape[-1] or not graph.only_user(first):
        return []
    if first.request.selects or (isinstance(first, ops.Conv) and first.groups > 1):
        return []
    matrix, shift = form
    weight = np.tensordot(matrix, first.weight, 1)
    # More weights than before would trade flash for cycles.
    if weight.size > matrix.size + first.weight.size:
        return []
    bias = shift if first.bias is None else matrix @ first.bias + shift
    merged: Node
    if isinstance(first, ops.Conv):
        merged = build.reconv(first.having(request=Request(), folded=False), weight=weight, bias=bias)
    else:
        merged = build.linear(first.inputs[0], weight, bias)
    return [build.reshape(like(node, merged), node.shape)]


def _as_linear(node: Node) -> tuple[np.ndarray, np.ndarray] | None:
    """The matrix and the shift of anything that only mixes the last axis."""
    if isinstance(node, ops.Summation) and node.axes == (node.rank - 1,):
        count = node.inputs[0].shape[-1]
        return np.full((1, count), 1 / count if isinstance(node, ops.Mean) else 1.0), np.zeros(1)
    if not isinstance(node, ops.Linear | ops.Conv) or node.request.selects:
        return None
    if isinstance(node, ops.Conv) and (max(*node.taps, *node.stride, node.groups) > 1 or any(node.padding)):
        return None
    matrix = node.weight.reshape(len(node.weight), -1)
    return matrix, np.zeros(len(matrix)) if node.bias is None else node.bias
