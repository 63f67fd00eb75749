"""Merge a layer into the one before it, where no activation lies between them.

Identity: V (W x + b) + c = (V W) x + (V b + c). A sum or mean over the channels is such a V, of one row.

Cause: neither flow merges layers, so each reads and writes a whole tensor and rounds it.
"""

import numpy as np

from difftest.ir import build
from difftest.ir.graph import Graph, Node
from difftest.passes._parts import like
from difftest.passes.base import Kind, rewrite


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if (form := _as_linear(node)) is None:
        return []
    x = node.inputs[0]
    first = x.inputs[0] if x.op == "reshape" and graph.only_user(x) else x
    if first.op not in ("conv", "linear") or first.shape[-1] != x.shape[-1] or not graph.only_user(first):
        return []
    if first.hints.get("selects") or first.attrs.get("groups", 1) > 1:
        return []
    matrix, shift = form
    weight = np.tensordot(matrix, first["weight"], 1)
    # More weights than before would trade flash for cycles.
    if weight.size > matrix.size + first["weight"].size:
        return []
    bias = shift if first["bias"] is None else matrix @ first["bias"] + shift
    plain = first.having(hints={})
    if first.op == "conv":
        merged = build.reconv(plain, weight=weight, bias=bias)
    else:
        merged = build.linear(first.inputs[0], weight, bias)
    return [build.reshape(like(node, merged), node.shape)]


def _as_linear(node: Node) -> tuple[np.ndarray, np.ndarray] | None:
    """The matrix and the shift of anything that only mixes the last axis."""
    if node.op in ("sum", "mean") and node["axes"] == (node.rank - 1,):
        count = node.inputs[0].shape[-1]
        return np.full((1, count), 1 / count if node.op == "mean" else 1.0), np.zeros(1)
    is_pointwise = (
        node.op == "conv"
        and node["weight"].shape[1:3] == node["stride"] == (1, 1)
        and node["groups"] == 1
        and not any(node["padding"])
    )
    if (node.op != "linear" and not is_pointwise) or node.hints.get("selects"):
        return None
    matrix = node["weight"].reshape(len(node["weight"]), -1)
    return matrix, np.zeros(len(matrix)) if node["bias"] is None else node["bias"]
