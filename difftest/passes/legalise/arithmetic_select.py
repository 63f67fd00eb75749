"""`where` and `masked_fill` without a comparison or a select.

Identity: where(m, a, b) = max(min(a, +-inf), min(b, -+inf)), which rounds nothing, or m * a + (1 - m) * b, in which
each tensor has a scale of its own. x > y is ceil(clamp(x - y, 0, 1)).

Cause: the U55 has neither operator, so both flows leave them on the CPU.
"""

import numpy as np

from difftest.ir import build
from difftest.ir.build import binary, unary
from difftest.ir.graph import Graph, Node, ancestors
from difftest.passes._parts import total
from difftest.passes.base import Decline, Kind, rewrite

_ORDERINGS = ("gt", "lt", "ge", "le")
_MOVES = ("reshape", "permute", "slice", "tile")
_BEYOND_ANY_VALUE = 1e15


@rewrite(Kind.LOWERS, "moves a comparison and a select to the NPU")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.op == "cast" and node.dtype == "float32" and node.inputs[0].dtype == "bool":
        return [_indicator(node.inputs[0], True)]
    if node.op != "where":
        return []
    condition, *branches = node.inputs
    ways = []
    if condition.op == "const":
        passing = np.where(condition["value"], np.inf, -np.inf)
        capped = [_capped(branches[0], passing), _capped(branches[1], -passing)]
        # With its constant second, the operator can work in place.
        ways.append(binary("maximum", *sorted(capped, key=lambda each: each.op == "const")))
    if all(branch.op != "const" or np.isfinite(branch["value"]).all() for branch in branches):
        terms = [
            _product(branch, _indicator(condition, holds))
            for holds, branch in zip((True, False), branches, strict=True)
            if branch.op != "const" or branch["value"].any()
        ]
        ways.append(total(terms or [binary("mul", _indicator(condition, True), 0.0)]))
    if _unmoved(condition).op in _ORDERINGS and all(branch.op != "const" for branch in branches):
        caps = [_cap(condition, sign * _BEYOND_ANY_VALUE) for sign in (1, -1)]
        # A table gives 8 bits, and no rescale could take a cap to 16.
        capped = [binary("minimum", *pair).hinted(narrow=True) for pair in zip(branches, caps, strict=True)]
        ways.append(binary("maximum", *capped))
    if not ways:
        raise Decline("one branch is infinite, and the mask is not a constant")
    return [build.tile(way, np.array(node.shape) // way.shape if node.rank else ()) for way in ways]


def _product(a: Node, b: Node) -> Node:
    return build.const(a["value"] * b["value"], np.float32) if a.op == b.op == "const" else binary("mul", a, b)


def _capped(x: Node, cap: np.ndarray) -> Node:
    return build.const(np.minimum(x["value"], cap), np.float32) if x.op == "const" else binary("minimum", x, cap)


def _unmoved(condition: Node) -> Node:
    return _unmoved(condition.inputs[0]) if condition.op in _MOVES else condition


def _cap(condition: Node, value: float) -> Node:
    """`value` where the condition holds, and its negative elsewhere. Both saturate in the result's scale."""
    if condition.op in _MOVES:
        return Node(condition.op, (_cap(condition.inputs[0], value),), condition.shape, condition.attrs)
    operands, x = list(condition.inputs), Node("input", (), ())
    varying = [each for each in operands if each.op != "const" or each.size > 1]
    if len(varying) == 1:
        source, operands = varying[0], [x if each in varying else build.reshape(each, ()) for each in operands]
    else:
        source, operands = binary("sub", *operands), [x, build.const(0.0, np.float32)]
    chosen = build.where(binary(condition.op, *operands), *(build.const(end, np.float32) for end in (value, -value)))
    return unary("table", source, steps=(x, *ancestors([chosen], stop=lambda each: each is x)))


def _indicator(condition: Node, holds: bool) -> Node:
    """1 where the condition has the value `holds`, and 0 elsewhere."""
    if condition.op == "const":
        return build.const(condition["value"] == holds, np.float32)
    if condition.op in _MOVES:
        inner = _indicator(condition.inputs[0], holds)
        return Node(condition.op, (inner,), condition.shape, condition.attrs)
    if condition.op not in _ORDERINGS:
        raise Decline("the mask is neither a constant nor an ordering of two tensors")
    larger, smaller = condition.inputs if condition.op in ("gt", "le") else condition.inputs[::-1]
    above = unary("ceil", build.clamp(binary("sub", larger, smaller), 0, 1))
    return above if holds == (condition.op in ("gt", "lt")) else binary("sub", 1.0, above)
