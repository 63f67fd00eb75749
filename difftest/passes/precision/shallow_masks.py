"""Keep a computed mask from setting the range of a softmax's scores.

Identity: softmax(x + m) = softmax(x + max(m, -1000)), as a term so far below the others is zero either way. Filling
with a large negative number is adding such an m. A row with every position masked has no meaning in either form.

Cause: a mask of -1e9 or minus infinity takes the whole range of the sum, so that every score rounds to zero, or it
leaves a select on the CPU.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes.base import Kind, rewrite

MASKED = -1000.0
_MOVES = ops.Reshape | ops.Permute | ops.Slice | ops.Tile


@rewrite(Kind.FOLDS, "keeps a mask from taking over the range of the scores", always=True)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Softmax):
        return []
    scores = _shallow(node.inputs[0])
    return [] if scores is node.inputs[0] else [node.on(scores)]


def _is_huge(x: Node, sign: int = -1) -> bool:
    return isinstance(x, ops.Const) and bool((sign * x.value > -MASKED).all())


def _shallow(x: Node, term_of: Node | None = None) -> Node:
    """`x` with each computed mask in it cut to MASKED, or `x` itself."""
    match x, *x.inputs:
        case ops.Where(), condition, a, b if not isinstance(condition, ops.Const) and _is_huge(a) != _is_huge(b):
            kept, ends = (b, (MASKED, 0.0)) if _is_huge(a) else (a, (0.0, MASKED))
            scores = None if isinstance(kept, ops.Const) and not kept.value.any() else _shallow(kept)
            return _added(scores, _chosen(condition, *ends), x)
        case ops.Mul(), a, b if term_of and any(_is_huge(each, sign) for each in (a, b) for sign in (1, -1)):
            # As in (1 - keep) * -1e9 or (keep - 1) * 1e9.
            return build.clamp(x, low=MASKED) if _is_huge(a) or _is_huge(b) or _is_lowered(a) or _is_lowered(b) else x
        case (ops.Input(),) if term_of and x.size < term_of.size:
            return build.clamp(x, low=MASKED)
        case ops.Sub(), a, ops.Mul() as b if any(_is_huge(each, 1) for each in b.inputs):
            return x.on(_shallow(a), build.clamp(b, high=-MASKED))
        case ops.Add(), a, b if (made := (_shallow(a, term_of or x), _shallow(b, term_of or x))) != (a, b):
            a, b = (
                build.const(np.maximum(each.value, MASKED)) if isinstance(each, ops.Const) else each for each in made
            )
            return _added(a, b, x)
        case _, a if isinstance(x, _MOVES) and (moved := _shallow(a, term_of)) is not a:
            return x.on(moved)
    return x


def _is_lowered(x: Node) -> bool:
    x = x.inputs[0] if isinstance(x, _MOVES) else x
    return isinstance(x, ops.Sub) and isinstance(x.inputs[1], ops.Const)


def _chosen(condition: Node, holds: float, fails: float) -> Node:
    """Made before the condition is spread over the heads and rows, so that it is one small table."""
    if isinstance(condition, _MOVES):
        return condition.on(_chosen(condition.inputs[0], holds, fails)).having(dtype="float32")
    return build.where(condition, build.const(holds, np.float32), build.const(fails, np.float32))


def _added(scores: Node | None, mask: Node, like: Node) -> Node:
    total = mask if scores is None else build.binary(ops.Add, scores, mask)
    return build.tile(total, np.array(like.shape) // total.shape)
