"""Give an operand of a concatenation, pad, maximum or minimum a scale of its own.

Identity: x * 1 = x.

Cause: these operators need one scale for all their tensors. An operand with a narrow range then loses its resolution
for its other readers too.
"""

from difftest.graph.ir import Graph, Node
from difftest.passes._parts import is_copy
from difftest.passes.base import Kind, rewrite
from difftest.quantise.primitives import selects
from difftest.quantise.widths import rescaled


@rewrite(Kind.SHARPENS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.op not in ("concat", "pad", "maximum", "minimum") or node.dtype != "float32":
        return []
    if is_copy(node) and (user := graph.only_user(node)) is not None and user.op in ("concat", "pad"):
        return []  # That user's rewrite takes the copy's place.

    def is_shared(x: Node) -> bool:
        if x.op == "const":
            return False
        passes_on = (selects(x) and len(x.inputs) == 1) or is_copy(x)
        return graph.only_user(x) is None or (passes_on and is_shared(x.inputs[0]))

    sources = {x: x.inputs[0] if is_copy(x) and graph.only_user(x) else x for x in node.inputs}
    shared = list(dict.fromkeys(source for x, source in sources.items() if is_shared(x)))
    choices = [[x] for x in shared] + [shared] * (len(shared) > 1)
    return [node.on(*(rescaled(sources[x]) if sources[x] in chosen else x for x in node.inputs)) for chosen in choices]
