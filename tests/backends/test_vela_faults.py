"""Vela's faults, most of them the U85's, each in its smallest graph. A test also fails once Vela has mended one."""

import numpy as np
import pytest
import torch

from difftest.adapt.chained_tables import with_tables_apart
from difftest.adapt.integer_inputs import with_bytes_converted
from difftest.backends.sketch import sketch
from difftest.backends.streams.editing import NO_EDITS, finished
from difftest.backends.tied_weights import with_biases_kept
from difftest.backends.vela import compile_model
from difftest.backends.vela_pool import VELA, Crashed, Priced
from difftest.execute.machine import Machine
from difftest.execute.tosa import run_tosa
from difftest.formats.errors import SimulationError
from difftest.ir import build, ops
from difftest.ir.encoding import Encoding
from difftest.ir.graph import Graph
from difftest.ir.node import Request
from difftest.passes.legalise import pack_lanes
from difftest.quantise.calibrate import Calibration
from difftest.quantise.nominal import nominal
from difftest.quantise.ranges import EXTREMES
from difftest.targets.capabilities import COMMON
from difftest.targets.npu import U85
from difftest.targets.target import Target

from .programs import quantised, tosa_of

TARGET = Target.named("ethos-u85-256")


def is_right(x, y, capabilities, mended=False):
    return gives_its_tosa(quantised(x, y, capabilities), TARGET, mended)


def gives_its_tosa(model, target, mended=False):
    tosa, codes = tosa_of(model), np.random.default_rng(0).integers(-128, 128, model.graph.inputs[0].shape, np.int8)
    compiled = compile_model(tosa, "tosa", target)
    try:
        [got] = Machine((finished(compiled, target, NO_EDITS) if mended else compiled).image()).run([codes])
    except SimulationError:
        return False
    return np.array_equal(got, run_tosa(tosa, [codes])[0].view(np.uint8).ravel())


def chain_into_a_concatenation():
    x = ops.Input((), (7, 32))
    return x, build.concat([build.unary(ops.Abs, build.binary(ops.Mul, x, x)), x], 1)


def argmax_of_a_column():
    x = ops.Input((), (1, 1, 3, 3))
    column = build.reshape(build.conv(x, np.ones((1, 1, 1, 3))), (3, 1))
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


def with_two_tables(links, first_bits, second_bits):
    x = ops.Input((), (1, 4, 5, 24))
    y = build.unary(ops.Tanh, build.conv(x, np.eye(24)[:, None, None]).asking(Request(bits=first_bits)))
    for link in range(links):
        y = build.binary((ops.Add, ops.Mul)[link % 2], y, 0.75).asking(Request(bits=second_bits))
    return Graph.of([x], [build.unary(ops.Sigmoid, y)])


def is_right_as_it_stands(graph):
    samples = np.random.default_rng(0).normal(size=(2, *graph.inputs[0].shape)).astype("f")
    return gives_its_tosa(Calibration(graph, [samples]).quantise(EXTREMES), TARGET)


@pytest.mark.parametrize("bits", [(8, 8), (8, 16), (16, 8), (16, 16)])
@pytest.mark.parametrize("links", range(5))
def test_tables_are_parted_exactly_where_one_would_overwrite_the_other(links, bits):
    graph = with_two_tables(links, *bits)
    apart = with_tables_apart(graph, U85.capabilities)
    assert is_right_as_it_stands(graph) == (apart is graph)
    assert is_right_as_it_stands(apart)


def test_a_slice_is_not_read_at_rank_5():
    x = ops.Input((), (5, 3, 51, 3))
    part = build.reshape(build.window(x, (1, 0, 8, 0), (3, 3, 9, 3)), (1, 3, 3, 9, 3))
    y = build.reshape(build.binary(ops.Mul, part, part), (9, 27))
    as_it_stands = Calibration(Graph.of([x], [y]), [np.random.default_rng(0).normal(size=(2, *x.shape)).astype("f")])
    assert not gives_its_tosa(as_it_stands.quantise(EXTREMES), Target.named())
    assert gives_its_tosa(quantised(x, y), Target.named())


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("target", [Target.named(), TARGET], ids=lambda target: target.name)
def test_layers_with_the_same_weights_keep_their_own_biases(target, bits):
    x, weight = ops.Input((), (1, 4, 4, 8)), np.random.default_rng(0).normal(size=(2, 3, 3, 8)) / 8
    wide = build.unary(ops.Tanh, x).asking(Request(bits=bits))
    model = quantised(x, build.concat([build.conv(wide, weight, np.full(2, bias / 4)) for bias in range(7)], 1))
    assert not gives_its_tosa(model, target)
    assert gives_its_tosa(with_biases_kept(model), target)


def test_copies_of_a_layer_share_a_bias_and_keep_their_scales():
    x, weight = ops.Input((), (1, 8, 4, 8)), np.random.default_rng(0).normal(size=(16, 3, 3, 8))
    halves = [build.conv(build.narrow(x, 1, start, 4), weight, np.ones(16)) for start in (0, 4)]
    copies = [half.asking(Request(scale="layer")) for half in halves]
    model = with_biases_kept(quantised(x, build.concat(copies, 1)))
    first, second = model.filters.values()
    assert np.array_equal(first.bias, second.bias)
    assert np.array_equal(first.scale, second.scale)


def test_a_convolution_does_not_read_uint8():
    x = ops.Input((), (1, 4, 4, 3), request=Request(bits=8, encoding=Encoding(1 / 128, 0, 8)), unsigned=True)
    graph = Graph.of([x], [build.conv(x, np.ones((8, 1, 1, 3)))])
    sketches = [sketch(nominal(each)) for each in (graph, with_bytes_converted(graph, TARGET.npu))]
    assert list(map(type, VELA.prices([(each, TARGET) for each in sketches]))) == [Crashed, Priced]


@pytest.mark.parametrize("runtime", ["c", pytest.param("executorch", marks=pytest.mark.nightly)])
def test_a_model_of_pixels_compiles(compiled, net, runtime):
    model = net(lambda m, x: m.conv(x.float() / 255), conv=torch.nn.Conv2d(3, 4, 3))
    record = compiled(model, torch.randint(256, (1, 3, 6, 6), dtype=torch.uint8), target=TARGET.name, runtime=runtime)
    assert (record["usable"]["ok"], record["io"]["inputs"][0]["dtype"]) == (True, "uint8")
