"""Every alternative that a pass offers computes the same float function, and can be finished for the NPU."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from difftest.ir import ops
from difftest.ir.evaluate import run
from difftest.ir.graph import Graph, ancestors
from difftest.ir.node import Node
from difftest.ir.verify import verify
from difftest.numerics.samples import transposed
from difftest.passes import PASSES
from difftest.passes.base import Decline, applied
from difftest.passes.required import legalised
from difftest.quantise.widths import match_widths
from difftest.targets.legality import is_primitive
from difftest.targets.npu import U85

from .sites import SITES


def results(graph, inputs):
    outputs = run(graph, transposed(inputs, graph.input_permutations))
    return transposed(outputs, [np.argsort(order) for order in graph.output_permutations])


def sample(x, rng):
    size = 2, *x.shape
    return (rng.normal(size=size) if x.dtype == "float32" else rng.integers(2, size=size)).astype(x.dtype)


def rewrites(each, graph):
    for node in graph.nodes:
        try:
            yield from (applied(graph, node, way) for way in each.rule(node, graph))
        except Decline:
            continue


def with_its_passes(each):
    """A pass that depends on the target is tried with all that any NPU can do."""
    able = each.given(U85.capabilities)
    passes = PASSES if able is each else [other.given(U85.capabilities) for other in PASSES]
    return pytest.param(able, passes, id=each.name)


@pytest.mark.parametrize(("each", "passes"), [with_its_passes(each) for each in PASSES])
@given(data=st.data())
def test_the_float_function_is_unchanged(each, passes, data):
    made = SITES[each.name](data.draw)
    outputs = [made] if isinstance(made, Node) else made
    graph = Graph.of([node for node in ancestors(outputs) if isinstance(node, ops.Input)], outputs)
    rewritten = list(rewrites(each, graph))
    assume(rewritten)
    inputs = [sample(x, np.random.default_rng(i)) for i, x in enumerate(graph.inputs)]
    expected = results(graph, inputs)
    for candidate in rewritten:
        finished = verify(match_widths(legalised(verify(candidate), passes)))
        assert [node for node in finished.nodes if node.dtype == "float32" and not is_primitive(node)] == []
        for version in (candidate, finished):
            for got, want in zip(results(version, inputs), expected, strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4 * max(1, np.abs(want).max()))


@pytest.mark.parametrize("each", PASSES, ids=lambda each: each.name)
def test_the_docstring_gives_the_identity_and_the_cause(each):
    assert [paragraph.partition(":")[0] for paragraph in each.doc.split("\n\n")[1:]] == ["Identity", "Cause"]
