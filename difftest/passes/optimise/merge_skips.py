"""Merge a skip connection into the pointwise layer that it is added to, or into those that read the sum.

Identity: W d + x is one layer [W, I] on the concatenation [d, x], and zeros that pad x's channels are rows of zeros in
I. Where d is itself a convolution of x, all three are one convolution of x, with I at its centre tap.
Likewise V (a + b) is [V, V] on [a, b].

Cause: a sum takes three times the cycles of a layer's result, and a pad is a copy and a fill before it. The MAC array
is mostly idle in a pointwise layer of few channels, so there the extra weights cost nothing.
"""

from typing import NamedTuple

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._linear import bias_of, followed_by, is_open, is_pointwise, unrounded
from difftest.passes._parts import copied, like
from difftest.passes.base import Candidate, Kind, rewrite

_SMALLEST = 256
_DEEPEST_DENSE = 32
_DEEPEST = 1024  # The identity matrix grows with the square of the channels.
_ONLY_MOVED = ops.Input | ops.Reshape | ops.Slice | ops.Concat | ops.Resize


class _Term(NamedTuple):
    """`matrix` times each pixel of `source`, and `shift`."""

    source: Node
    matrix: np.ndarray
    shift: np.ndarray


@rewrite(Kind.SPEEDS, rounds_anew=True)
def PASS(node: Node, graph: Graph) -> list[Candidate]:
    if not isinstance(node, ops.Add) or node.rank != 4 or node.shape[0] > 1 or node.size < _SMALLEST:
        return []
    if node.shape[3] > _DEEPEST:
        return []
    if node.inputs[0] is node.inputs[1] or any(x.shape != node.shape or isinstance(x, ops.Const) for x in node.inputs):
        return []
    terms, plain = [_term(x, graph) for x in node.inputs], [_itself(x) for x in node.inputs]
    has_layer = any(term.source is not x for term, x in zip(terms, node.inputs, strict=True))
    orders = [terms, terms[::-1]] if has_layer else []  # The order decides how Vela stores the parts.
    dense = [made for layer, skip in orders for made in _as_one_layer(layer, skip, graph)]
    joined = [_on_joined(each, graph) for each in orders]
    candidates: list[Candidate] = [like(node, each) for each in (*dense, *joined)]
    if readers := _pointwise_readers(node, graph):
        candidates += [
            {x: like(x, followed_by(layer, x.weight[:, 0, 0], bias_of(x))) for x in readers}
            for layer in (*joined, _on_joined(plain, graph))
        ]
    return candidates


def _pointwise_readers(node: Node, graph: Graph) -> list[ops.Conv]:
    """All of them, or none if anything else needs the sum."""
    result = user if (user := graph.only_user(node)) and is_open(user) else node
    readers = [each for each in graph.users[result] if isinstance(each, ops.Conv) and is_pointwise(each)]
    return readers if readers == graph.users[result] and result not in graph.outputs else []


def _itself(x: Node) -> _Term:
    return _Term(x, np.eye(x.shape[3]), np.zeros(x.shape[3]))


def _term(x: Node, graph: Graph) -> _Term:
    inner = unrounded(x, graph)
    if graph.only_user(inner):
        if isinstance(inner, ops.Conv) and is_pointwise(inner) and not inner.inputs[0].request.unshared:
            return _Term(inner.inputs[0], inner.weight[:, 0, 0], bias_of(inner))
        if isinstance(inner, ops.Pad) and (inner.mode, inner.value) == ("constant", 0) and not np.any(inner.pads[:3]):
            source, matrix, shift = _term(inner.inputs[0], graph)
            return _Term(source, np.pad(matrix, [inner.pads[3], (0, 0)]), np.pad(shift, inner.pads[3]))
    return _itself(x)


def _on_joined(terms: list[_Term], graph: Graph) -> ops.Conv:
    def is_written_in_place(x: Node) -> bool:
        if graph.only_user(x) is None:
            return False
        return is_written_in_place(x.inputs[0]) if isinstance(x, ops.Clamp) else not isinstance(x, _ONLY_MOVED)

    parts = [term.source if is_written_in_place(term.source) else copied(term.source) for term in terms]
    matrix, shift = np.concatenate([term.matrix for term in terms], 1), terms[0].shift + terms[1].shift
    return build.conv(build.concat(parts, 3).asking(Request(unshared=True)), matrix[:, None, None], shift)


def _as_one_layer(layer: _Term, skip: _Term, graph: Graph) -> list[Node]:
    first, x = unrounded(layer.source, graph), skip.source
    if not isinstance(first, ops.Conv) or first.inputs[0] is not x or not graph.only_user(first):
        return []
    centre, rest = np.divmod(first.padding[::2], first.dilation)
    if first.stride != (1, 1) or rest.any() or (centre >= first.taps).any() or x.shape[3] > _DEEPEST_DENSE:
        return []
    merged = followed_by(first, layer.matrix, layer.shift + skip.shift)
    weight = merged.weight.copy()
    weight[:, centre[0], centre[1]] += skip.matrix
    return [merged.having(weight=weight)]
