from dataclasses import replace

import numpy as np
import pytest

from difftest.ir import build, ops
from difftest.ir.encoding import Encoding
from difftest.ir.graph import Graph
from difftest.ir.node import Malformed, Origin, Request
from difftest.ir.text import as_text, content_key, structure_key
from difftest.ir.verify import verify
from difftest.passes.base import applied

X = ops.Input((), (1, 4, 4, 2))
CONV = build.conv(X, np.ones((3, 2, 2, 2)))


@pytest.mark.parametrize(
    ("node", "fault"),
    [
        (CONV.having(padding=(1, 0, 0, 0)), r"the shape \[1, 4, 3, 3\], not \[1, 3, 3, 3\]"),
        (CONV.having(weight=np.ones((3, 2, 2, 5))), "a weight for its input's channels"),
        (CONV.having(bias=np.ones(2)), "a bias for each channel"),
        (build.narrow(X, 1, 2, 2).having(starts=(0, 3, 0, 0)), "to lie inside"),
        (ops.Add((X, CONV), X.shape), "shapes that broadcast"),
        (ops.Add((X,)), "2 operands"),
        (ops.Gt((X, X), dtype="float32"), "the type bool"),
        (build.clamp(ops.Input((), (2,))), "not one of the graph's inputs"),
    ],
)
def test_the_verifier_names_the_rule_that_is_broken(node, fault):
    with pytest.raises(Malformed, match=fault):
        verify(Graph.of([X], [node]))


def test_a_bad_rewrite_fails_where_it_is_applied():
    with pytest.raises(Malformed, match="a bias"):
        applied(Graph.of([X], [CONV]), CONV, CONV.having(bias=np.ones(2)))


def test_the_text_form():
    scaled = build.binary(ops.Mul, X, 0.5).asking(Request(bits=16))
    graph = Graph.of([X], [replace(build.clamp(scaled, 0), origin=Origin("act", "net.py:3"))])
    assert as_text(graph, {X: Encoding(0.25, -3, 8)}).splitlines() == [
        "%0: int8<0.25, -3>[1, 4, 4, 2] = input()",
        "%1: float32[1, 1, 1, 1] = const(value=[[[[0.5]]]])",
        "%2: float32[1, 4, 4, 2] = mul(%0, %1, bits=16)",
        "%3: float32[1, 4, 4, 2] = clamp(%2, low=0.0, high=inf)  # act net.py:3",
        "return %3",
    ]


def test_a_content_key_follows_the_weights():
    graphs = [Graph.of([X], [CONV.having(weight=CONV.weight * gain)]) for gain in (1, 1, 2)]
    assert content_key(graphs[0]) == content_key(graphs[1]) != content_key(graphs[2])
    assert structure_key(graphs[0]) == structure_key(graphs[2])
