"""`where` and `masked_fill` without a comparison or a select.

Identity: where(m, a, b) = max(min(a, +-inf), min(b, -+inf)), which rounds nothing, or m * a + (1 - m) * b, in which
each tensor has a scale of its own. x > y is ceil(clamp(x - y, 0, 1)).

Cause: where the NPU has neither operator, both flows leave them on the CPU.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.build import binary, unary
from difftest.ir.graph import Graph, ancestors
from difftest.ir.node import Node, Request
from difftest.passes._parts import total
from difftest.passes.base import Decline, Kind, rewrite
from difftest.quantise.given import is_rounding

_MOVES = ops.Reshape | ops.Permute | ops.Slice | ops.Tile
_BEYOND_ANY_VALUE = 1e15


@rewrite(Kind.LEGALISES, "moves a comparison and a select to the NPU")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if isinstance(node, ops.Cast) and node.dtype == "float32" and node.inputs[0].dtype == "bool":
        return [_indicator(node.inputs[0], True)]
    if not isinstance(node, ops.Where):
        return []
    condition, *branches = node.inputs
    candidates = []
    if isinstance(condition, ops.Const):
        passing = np.where(condition.value, np.inf, -np.inf)
        capped = [_capped(branches[0], passing), _capped(branches[1], -passing)]
        # With its constant second, the operator can work in place.
        candidates.append(binary(ops.Maximum, *sorted(capped, key=lambda each: isinstance(each, ops.Const))))
    if all(not isinstance(branch, ops.Const) or np.isfinite(branch.value).all() for branch in branches):
        terms = [
            _product(branch, _indicator(condition, holds))
            for holds, branch in zip((True, False), branches, strict=True)
            if not isinstance(branch, ops.Const) or branch.value.any()
        ]
        candidates.append(total(terms or [binary(ops.Mul, _indicator(condition, True), 0.0)]))
    test = _unmoved(condition)
    is_exact = isinstance(test, ops.Ordering) or (isinstance(test, ops.Comparison) and is_rounding(test.inputs[0]))
    if is_exact and all(not isinstance(branch, ops.Const) for branch in branches):
        caps = [_cap(condition, sign * _BEYOND_ANY_VALUE) for sign in (1, -1)]
        # A table gives 8 bits, and no rescale could take a cap to 16.
        capped = [binary(ops.Minimum, *pair).asking(Request(narrow=True)) for pair in zip(branches, caps, strict=True)]
        candidates.append(binary(ops.Maximum, *capped))
    if not candidates:
        raise Decline("one branch is infinite, and the mask is not a constant")
    return [
        build.tile(candidate, np.array(node.shape) // candidate.shape if node.rank else ()) for candidate in candidates
    ]


def _product(a: Node, b: Node) -> Node:
    if isinstance(a, ops.Const) and isinstance(b, ops.Const):
        return build.const(a.value * b.value, np.float32)
    return binary(ops.Mul, a, b)


def _capped(x: Node, cap: np.ndarray) -> Node:
    return (
        build.const(np.minimum(x.value, cap), np.float32) if isinstance(x, ops.Const) else binary(ops.Minimum, x, cap)
    )


def _unmoved(condition: Node) -> Node:
    return _unmoved(condition.inputs[0]) if isinstance(condition, _MOVES) else condition


def _cap(condition: Node, value: float) -> Node:
    """`value` where the condition holds, and its negative elsewhere. Both saturate in the result's scale."""
    if isinstance(condition, _MOVES):
        return condition.on(_cap(condition.inputs[0], value)).having(dtype="float32")
    operands, x = list(condition.inputs), ops.Input((), ())
    varying = [each for each in operands if not isinstance(each, ops.Const) or each.size > 1]
    if len(varying) == 1:
        source, operands = varying[0], [x if each in varying else build.reshape(each, ()) for each in operands]
    else:
        source, operands = binary(ops.Sub, *operands), [x, build.const(0.0, np.float32)]
    chosen = build.where(binary(type(condition), *operands), *(build.const(end, np.float32) for end in (value, -value)))
    return ops.Table((source,), steps=(x, *ancestors([chosen], stop=lambda each: each is x)))


def _indicator(condition: Node, holds: bool) -> Node:
    """1 where the condition has the value `holds`, and 0 elsewhere."""
    if isinstance(condition, ops.Const):
        return build.const(condition.value == holds, np.float32)
    if isinstance(condition, _MOVES | ops.Concat):
        return condition.on(*(_indicator(each, holds) for each in condition.inputs)).having(dtype="float32")
    if isinstance(condition, ops.Eq | ops.Ne):
        apart = unary(ops.Ceil, build.clamp(unary(ops.Abs, binary(ops.Sub, *condition.inputs)), 0, 1))
        return apart if holds == isinstance(condition, ops.Ne) else binary(ops.Sub, 1.0, apart)
    if not isinstance(condition, ops.Ordering):
        raise Decline("the mask is neither a constant nor a comparison of two tensors")
    larger, smaller = condition.inputs if isinstance(condition, ops.Gt | ops.Le) else condition.inputs[::-1]
    above = unary(ops.Ceil, build.clamp(binary(ops.Sub, larger, smaller), 0, 1))
    return above if holds == (isinstance(condition, ops.Gt | ops.Lt)) else binary(ops.Sub, 1.0, above)
