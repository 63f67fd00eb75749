"""Store a tensor of few channels without padding, where memory is short.

Identity: reshaping, copying and reshaping back change nothing.

Cause: between two layers Vela rounds the channels up to a multiple of 16, unless the tensor is reshaped. It can hide
that cost in a cascade, but not on a batch.
"""

import math

from difftest.ir import build
from difftest.ir.graph import Graph, Node
from difftest.passes._parts import copied, grid
from difftest.passes.base import Kind, rewrite
from difftest.targets.legality import LANES

_LEAST_SAVING = 1024


@rewrite(Kind.SHRINKS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.op not in ("conv", "max_pool", "avg_pool"):
        return []
    x = node.inputs[0]
    pixels, depth = math.prod(x.shape[:3]), x.shape[3]
    if x.op in ("input", "const", "reshape") or pixels * (-depth % LANES) < _LEAST_SAVING:
        return []
    rows = build.reshape(x, (1, *grid(pixels // x.shape[2]), x.shape[2] * depth))
    return [node.on(build.reshape(copied(rows), x.shape))]
