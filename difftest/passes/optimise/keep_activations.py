"""Write a ReLU or ReLU6 as a clamp where its scale is shared with other tensors.

Identity: relu(x) = clamp(x, min=0).

Cause: `FuseQuantizedActivationPass` deletes a ReLU after a convolution and leaves its work to the output's range.
A concatenation, a pad, a maximum or a minimum can widen that range below zero, and the ReLU is then silently lost.
"""

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes.base import Kind, rewrite


@rewrite(Kind.FOLDS, "keeps an activation that ExecuTorch drops when its scale is shared", always=True)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Clamp) or node.low != 0 or node.explicit:
        return []
    sharing: list[Node] = [node]
    for member in sharing:
        for user in graph.users[member]:
            if isinstance(user, ops.Concat | ops.Extremum) or (isinstance(user, ops.Pad) and user.value < 0):
                return [node.having(explicit=True)]
            if (isinstance(user, (ops.Selecting, ops.AvgPool))) and user not in sharing:
                sharing.append(user)
    return []
