"""Keep an intermediate tensor in 16 bits.

Identity: none is needed; only the encoding changes.

Cause: one int8 tensor with a few large values can set the accuracy of the whole model. The NPU reads 16 bits at half
the speed, so this is tried only while accuracy is out of bounds.
"""

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes.base import Kind, rewrite
from difftest.quantise.widths import wide
from difftest.targets.legality import selects


@rewrite(Kind.SHARPENS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if (
        (not isinstance(node, ops.Conv) and not isinstance(node, ops.Arithmetic))
        or selects(node)
        or node.request.bits == 16
    ):
        return []
    # The outputs stay int8, so only a tensor that something computes with can gain.
    readers = list(graph.users[node])
    for reader in readers:
        if not selects(reader):
            return [wide(node)] if isinstance(reader, ops.Arithmetic | ops.Lookup | ops.Conv | ops.AvgPool) else []
        readers += [user for user in graph.users[reader] if user not in readers]
    return []
