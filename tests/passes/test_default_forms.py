"""Until the search reaches an operator, every graph that it prices has that operator's default form."""

import math

import numpy as np

from difftest.ir import build, ops
from difftest.ir.evaluate import run
from difftest.ir.graph import Graph
from difftest.passes import PASSES
from difftest.passes.required import legalised


def default_form(inputs, result):
    graph = Graph.of(inputs, [result])
    samples = [np.random.default_rng(0).uniform(size=(2, *x.shape)).astype(np.float32) for x in inputs]
    made = legalised(graph, PASSES)
    np.testing.assert_allclose(run(made, samples)[0], run(graph, samples)[0], rtol=1e-3)
    return made


def test_a_long_broadcast_is_no_copy_for_each_value():
    column, row = ops.Input((), (1, 2, 1, 1)), ops.Input((), (1, 1, 1, 1536))
    graph = default_form([column, row], build.binary(ops.Mul, column, row))
    assert sum(math.prod(x.repeats) if isinstance(x, ops.Tile) else 1 for x in graph.nodes) < 100


def test_a_very_tall_average_is_not_hundreds_of_convolutions():
    x = ops.Input((), (1, 32769, 2, 1))
    assert len(default_form([x], build.pool(ops.AvgPool, x, (16385, 1), (16384, 1))).nodes) < 100
