"""Write a ReLU or ReLU6 as a clamp where its scale is shared with other tensors.

Identity: relu(x) = clamp(x, min=0).

Cause: `FuseQuantizedActivationPass` deletes a ReLU after a convolution and leaves its work to the output's range.
A concatenation, a pad, a maximum or a minimum can widen that range below zero, and the ReLU is then silently lost.
"""

from difftest.ir.graph import Graph, Node
from difftest.passes.base import Kind, rewrite
from difftest.targets.legality import SELECTING


@rewrite(Kind.FOLDS, "keeps an activation that ExecuTorch drops when its scale is shared")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.op != "clamp" or node["low"] != 0 or node.hints.get("explicit"):
        return []
    sharing = [node]
    for member in sharing:
        for user in graph.users[member]:
            if user.op in ("concat", "maximum", "minimum") or (user.op == "pad" and user["value"] < 0):
                return [node.hinted(explicit=True)]
            if (user.op in SELECTING or user.op == "avg_pool") and user not in sharing:
                sharing.append(user)
    return []
