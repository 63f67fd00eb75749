"""Merge a layer into the one before it, where no activation lies between them.

Identity: V (W x + b) + c = (V W) x + (V b + c). A sum or mean over the channels is such a V, of one row. A depthwise
W becomes a dense one.

Cause: neither flow merges layers, so each reads and writes a whole tensor and rounds it. Where channels are few, that
takes longer than the MACs of both layers as one.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._linear import bias_of, followed_by, is_pointwise, unrounded
from difftest.passes._parts import like
from difftest.passes.base import Kind, rewrite

_FEW_WEIGHTS = 4096


@rewrite(Kind.SPEEDS, rounds_anew=True)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if (form := _as_linear(node)) is None:
        return []
    x = unrounded(node.inputs[0], graph)
    first = unrounded(x.inputs[0], graph) if isinstance(x, ops.Reshape) and graph.only_user(x) else x
    if not isinstance(first, ops.Conv | ops.Linear) or first.shape[-1] != x.shape[-1] or not graph.only_user(first):
        return []
    matrix, shift = form
    # Many more weights than before would trade flash for cycles.
    count = len(matrix) * first.weight[0].size * (first.groups if isinstance(first, ops.Conv) else 1)
    if first.request.selects or count > max(matrix.size + first.weight.size, _FEW_WEIGHTS):
        return []
    merged: Node
    if isinstance(first, ops.Conv):
        merged = followed_by(first, matrix, shift)
    else:
        merged = build.linear(first.inputs[0], matrix @ first.weight, matrix @ bias_of(first) + shift)
    return [build.reshape(like(node, merged), node.shape)]


def _as_linear(node: Node) -> tuple[np.ndarray, np.ndarray] | None:
    """The matrix and the shift of anything that only mixes the last axis."""
    if isinstance(node, ops.Summation) and node.axes == (node.rank - 1,):
        count = node.inputs[0].shape[-1]
        return np.full((1, count), 1 / count if isinstance(node, ops.Mean) else 1.0), np.zeros(1)
    if not isinstance(node, ops.Linear | ops.Conv) or node.request.selects:
        return None
    if isinstance(node, ops.Conv) and not is_pointwise(node):
        return None
    return node.weight.reshape(len(node.weight), -1), bias_of(node)
