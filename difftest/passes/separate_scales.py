"""Give an operand of a concatenation, pad, maximum or minimum a scale of its own.

Identity: x * 1 = x.

Cause: these operators need one scale for all their tensors. An operand with a narrow range then loses its resolution
for its other readers too.
"""

from difftest.graph.ir import Graph, Node
from difftest.passes.base import Kind, rewrite
from difftest.quantise.widths import rescaled


@rewrite(Kind.SHARPENS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.op not in ("concat", "pad", "maximum", "minimum") or node.dtype != "float32":
        return []

    def is_shared(x: Node) -> bool:
        if x.op == "const":
            return False
        return graph.only_user(x) is None or (x.op in ("reshape", "permute", "slice") and is_shared(x.inputs[0]))

    shared = [x for x in dict.fromkeys(node.inputs) if is_shared(x)]
    choices = [[x] for x in shared] + [shared] * (len(shared) > 1)
    return [node.on(*(rescaled(x) if x in chosen else x for x in node.inputs)) for chosen in choices]
