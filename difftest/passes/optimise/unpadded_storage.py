"""Store a tensor of few channels without padding, where memory is short.

Identity: reshaping, copying and reshaping back change nothing.

Cause: between two layers Vela rounds the channels up to a multiple of 16, unless the tensor is reshaped. It can hide
that cost in a cascade, but not on a batch.
"""

import math

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import copied, grid
from difftest.passes.base import Kind, rewrite
from difftest.targets.legality import LANES

_LEAST_SAVING = 1024


@rewrite(Kind.SHRINKS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Conv | ops.Pool):
        return []
    x = node.inputs[0]
    pixels, depth = math.prod(x.shape[:3]), x.shape[3]
    if isinstance(x, ops.Input | ops.Const | ops.Reshape) or pixels * (-depth % LANES) < _LEAST_SAVING:
        return []
    rows = build.reshape(x, (1, *grid(pixels // x.shape[2]), x.shape[2] * depth))
    return [node.on(build.reshape(copied(rows), x.shape))]
