"""Give an operand of a concatenation, pad, clamp, maximum or minimum a scale of its own.

Identity: x * 1 = x, and a layer gives the same result when it is computed twice.

Cause: these operators need one scale for all their tensors. An operand with a narrow range then loses its resolution
for its other readers too, and a result that needs only a part of its operand's range is coarser than it could be.
A clamp's bounds also fall between two coarse codes, so every value that reaches one has the same error.
"""

from collections.abc import Callable
from dataclasses import replace

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import is_copy
from difftest.passes.base import Kind, rewrite
from difftest.quantise.widths import rescaled
from difftest.targets.legality import selects


@rewrite(Kind.SHARPENS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Concat | ops.Pad | ops.Clamp | ops.Extremum) or node.dtype != "float32":
        return []
    if is_copy(node) and (user := graph.only_user(node)) is not None and isinstance(user, ops.Concat | ops.Pad):
        return []  # That user's rewrite takes the copy's place.

    def is_shared(x: Node) -> bool:
        if isinstance(x, ops.Const):
            return False
        passes_on = (selects(x) and len(x.inputs) == 1) or is_copy(x)
        return graph.only_user(x) is None or (passes_on and is_shared(x.inputs[0]))

    sources = {x: x.inputs[0] if is_copy(x) and graph.only_user(x) else x for x in node.inputs}
    shared = list(dict.fromkeys(source for x, source in sources.items() if is_shared(x)))
    choices = [[x] for x in shared] + ([shared] if len(shared) > 1 else [])

    def with_own(chosen: list[Node], made: Callable[[Node], Node]) -> Node:
        return node.on(*(made(sources[x]) if sources[x] in chosen else x for x in node.inputs))

    twice = [with_own([x], _again) for x in shared if _again(x) is not x]
    return twice + [with_own(chosen, rescaled) for chosen in choices]


def _again(x: Node) -> Node:
    """A second computation of the layer that `x` comes from, or `x` if there is none."""
    if isinstance(x, ops.Reshape | ops.Slice) or is_copy(x):
        source = _again(x.inputs[0])
        return x if source is x.inputs[0] else replace(x, inputs=(source, *x.inputs[1:]), identity=object())
    is_layer = isinstance(x, ops.Arithmetic | ops.Conv | ops.Matmul) and not selects(x)
    return replace(x, identity=object()) if is_layer else x
