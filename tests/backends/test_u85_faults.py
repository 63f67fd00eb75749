"""Vela's faults on the Ethos-U85, each in its smallest graph. A test also fails once Vela has mended one."""

import numpy as np
import pytest

from difftest.backends.streams.editing import NO_EDITS, finished
from difftest.backends.vela import compile_model
from difftest.execute.machine import Machine
from difftest.execute.tosa import run_tosa
from difftest.formats.errors import SimulationError
from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.passes.legalise import pack_lanes
from difftest.targets.capabilities import COMMON
from difftest.targets.npu import U85
from difftest.targets.target import Target

from .programs import quantised, tosa_of

TARGET = Target.named("ethos-u85-256")


def is_right(x, y, capabilities, mended=False):
    tosa = tosa_of(quantised(x, y, capabilities))
    compiled, codes = (
        compile_model(tosa, "tosa", TARGET),
        np.random.default_rng(0).integers(-128, 128, x.shape, np.int8),
    )
    try:
        [got] = Machine((finished(compiled, TARGET, NO_EDITS) if mended else compiled).image()).run([codes])
    except SimulationError:
        return False
    return np.array_equal(got, run_tosa(tosa, [codes])[0].view(np.uint8).ravel())


def chain_into_a_concatenation():
    x = ops.Input((), (7, 32))
    return x, build.concat([build.unary(ops.Abs, build.binary(ops.Mul, x, x)), x], 1)


def argmax_of_a_column():
    x = ops.Input((), (1, 1, 30, 3))
    column = build.reshape(build.conv(x, np.ones((1, 1, 1, 3))), (30, 1))
    return x, build.reduce(ops.Argmin, column, [0])


@pytest.mark.parametrize("graph", [chain_into_a_concatenation, argmax_of_a_column])
def test_the_rules_avoid_a_fault_when_they_are_given_the_target(graph):
    assert not is_right(*graph(), COMMON)
    assert is_right(*graph(), U85.capabilities)


def test_blockdep_after_a_transpose_and_a_clamp_is_mended():
    x = ops.Input((), (1, 3, 33, 15))
    y = build.pool(ops.MaxPool, build.clamp(build.permute(x, (0, 2, 3, 1)), 0.25, 1), (1, 2), (1, 1))
    assert not is_right(x, y, U85.capabilities)
    assert is_right(x, y, U85.capabilities, mended=True)


def test_a_chain_is_not_given_another_shape():
    x = ops.Input((), (1, 16, 16, 16))
    table = build.unary(ops.Tanh, build.narrow(x, 3, 0, 8))
    graph = Graph.of([x], [table])
    assert pack_lanes.PASS.rule(table, graph)
    assert not pack_lanes.PASS.given(U85.capabilities).rule(table, graph)
