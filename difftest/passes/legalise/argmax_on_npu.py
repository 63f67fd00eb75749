"""Argmax and argmin along the last axis of a rank-3 tensor, or where the target can, the middle one.

Identity: an argmax along any axis is one along the last after a transpose; argmin(x) = argmax(-x).

Cause: the partitioner refuses PyTorch's 64-bit indices, so these have 32 bits. Vela takes only these forms.
"""

import math

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._parts import as_image
from difftest.passes.base import Decline, Kind, rewrite
from difftest.targets.capabilities import COMMON, Capabilities
from difftest.targets.legality import is_primitive

_NATIVE = Request(native=True)


@rewrite(Kind.LEGALISES, "moves an argmax to the NPU, with int32 indices")
def PASS(node: Node, graph: Graph, capabilities: Capabilities = COMMON) -> list[Node]:
    if isinstance(node, ops.Permute):
        return _transposed_first(node)
    if not isinstance(node, ops.ExtremeIndex) or is_primitive(node):
        return []
    x, (axis,) = node.inputs[0], node.axes
    if not 1 < (classes := x.shape[axis]) <= capabilities.most_argmax_classes:
        raise Decline(f"Vela takes 2 to {capabilities.most_argmax_classes} classes, and there are {classes}")
    if isinstance(node, ops.Argmin):
        x = build.binary(ops.Mul, x, -1.0).asking(Request(mirrors=True))
    last = build.transpose(x, [*range(axis), *range(axis + 1, x.rank), axis])
    if not capabilities.argmax_across_channels:
        rows = as_image(last)
        return [build.reshape(build.reduce(ops.Argmax, build.reshape(rows, rows.shape[1:]), [2]), node.shape)]
    # Vela would read the last axis as the middle one by itself, and could then write its operand past the end.
    first = build.transpose(x, [axis, *range(axis), *range(axis + 1, x.rank)])
    sources = {math.prod(x.shape[:axis]): x, x.size // classes: last, 1: first}
    columns = [build.reshape(source, (before, classes, -1)) for before, source in sources.items()]
    return [build.reshape(build.reduce(ops.Argmax, each, [1]).asking(_NATIVE), node.shape) for each in columns]


def _transposed_first(node: ops.Permute) -> list[Node]:
    """The NPU cannot move indices, so the values are moved in their place."""
    indices = node.inputs[0]
    source = indices.inputs[0] if isinstance(indices, ops.Reshape) else indices
    if not isinstance(source, ops.Argmax) or not is_primitive(source):
        return []
    rows = source.inputs[0] if source.axes == (2,) else build.transpose(source.inputs[0], (0, 2, 1))
    values = build.transpose(build.reshape(rows, (*indices.shape, -1)), [*node.order, node.rank])
    return [build.reshape(build.reduce(ops.Argmax, values, [node.rank]), node.shape)]
