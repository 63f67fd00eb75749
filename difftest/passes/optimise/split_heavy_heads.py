"""Split a layer with many weights for a single pixel into parts that can each be fetched early.

Identity: a layer's results are those of its rows of weights, part by part, side by side.

Cause: `early_weights` fetches all of an operation's weights or none, and a classifier's may not fit the free SRAM.
"""

from difftest.ir import build, ops
from difftest.ir.graph import Graph, ancestors
from difftest.ir.node import Node
from difftest.passes._parts import rows_of
from difftest.passes.base import Kind, rewrite
from difftest.targets.legality import LANES, is_primitive

_HEAVY, _PART = 128 << 10, 48 << 10  # weights
_EARLIER_MACS = 32  # for each weight. With fewer, there is no time in which to fetch them.


@rewrite(Kind.FOLDS, "lets its weights be fetched early, part by part")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Conv) or not is_heavy_head(node, node.weight.size) or not is_primitive(node):
        return []
    count = max(_PART // node.weight[0].size // LANES, 1) * LANES
    if node.groups > 1 or node.request or count >= len(node.weight):
        return []
    spans = (slice(start, start + count) for start in range(0, len(node.weight), count))
    return [build.concat([build.reconv(node, **rows_of(x, weight=node.weight, bias=node.bias)) for x in spans], 3)]


def is_heavy_head(layer: Node, weights: int) -> bool:
    if weights <= _HEAVY or layer.size != layer.shape[-1]:
        return False
    return sum(x.macs for x in ancestors(layer.inputs) if isinstance(x, ops.Weighted)) >= _EARLIER_MACS * weights
