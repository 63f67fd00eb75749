"""Keep tensors at rank 4 from one layer to the next.

Identity: leading axes of size 1 change nothing.

Cause: a convolution needs rank 4, and Vela copies a tensor that is reshaped for one reader while another reads it as
it is. Sequence models would pay that copy at every residual connection.
"""

from dataclasses import replace

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.layout import moved
from difftest.ir.node import Node
from difftest.ir.views import View
from difftest.passes.base import Kind, rewrite

_ANY_RANK = ops.Unary | ops.Binary | ops.Summation | ops.ExtremeValue | ops.OnLastAxis | ops.LayerNorm
_JOINS_AND_CUTS = ops.Slice | ops.Pad | ops.Concat


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Graph]:
    if node is not graph.nodes[-1]:
        return []

    def lifted(each: Node) -> Node:
        ones = (1,) * (4 - each.rank)
        layout = View(replace(each, shape=ones + each.shape), tuple(range(len(ones), 4)))
        return build.reshape(
            moved(each, [build.reshape(x, ones + x.shape) for x in each.inputs], layout).node, each.shape
        )

    low = [
        each
        for each in graph.nodes
        if isinstance(each, _ANY_RANK | _JOINS_AND_CUTS) and 0 < each.rank < 4 and each.dtype == "float32"
    ]
    return [graph.substitute({each: lifted(each) for each in low})] if len(low) > 1 else []
