"""Argmax and argmin along the last axis of a rank-3 tensor, with 32-bit indices.

Identity: an argmax along any axis is one along the last after a transpose; argmin(x) = argmax(-x).

Cause: the partitioner refuses PyTorch's 64-bit indices, and Vela only takes this one form.
"""

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._parts import as_image
from difftest.passes.base import Decline, Kind, rewrite
from difftest.targets.legality import MOST_ARGMAX_CLASSES, is_primitive


@rewrite(Kind.LEGALISES, "moves an argmax to the NPU, with int32 indices")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if isinstance(node, ops.Permute):
        return _transposed_first(node)
    if not isinstance(node, ops.ExtremeIndex) or is_primitive(node):
        return []
    x, (axis,) = node.inputs[0], node.axes
    if not 1 < x.shape[axis] <= MOST_ARGMAX_CLASSES:
        raise Decline(f"Vela takes 2 to {MOST_ARGMAX_CLASSES} classes, and there are {x.shape[axis]}")
    if isinstance(node, ops.Argmin):
        x = build.binary(ops.Mul, x, -1.0).asking(Request(mirrors=True))
    rows = as_image(build.transpose(x, [*range(axis), *range(axis + 1, x.rank), axis]))
    return [build.reshape(build.reduce(ops.Argmax, build.reshape(rows, rows.shape[1:]), [2]), node.shape)]


def _transposed_first(node: ops.Permute) -> list[Node]:
    """The NPU cannot move indices, so the values are moved in their place."""
    indices = node.inputs[0]
    source = indices.inputs[0] if isinstance(indices, ops.Reshape) else indices
    if not isinstance(source, ops.Argmax) or not is_primitive(source):
        return []
    values = build.transpose(build.reshape(source.inputs[0], (*indices.shape, -1)), [*node.order, node.rank])
    return [build.reshape(build.reduce(ops.Argmax, values, [node.rank]), node.shape)]
