import re

import numpy as np
import pytest
import torch
from torch import nn

from difftest.backends.tflite.placement import describe_placement
from difftest.backends.vela import compile_model
from difftest.formats.tflite import TfliteFile
from difftest.models import CORPUS
from difftest.models.generators.parts import Apply
from difftest.targets.target import Target


@pytest.fixture
def convert(lifted, tensorflow):
    def run(module, *shapes):
        rng = np.random.default_rng(0)
        draws = [[rng.standard_normal(shape, np.float32) * (1 + i) for i, shape in enumerate(shapes)] for _ in range(4)]
        graph, samples, expected = lifted(module, draws)
        return graph, tensorflow("converter.convert", graph, samples), samples[0], expected

    torch.manual_seed(0)
    return run


def placement(graph, model):
    compiled = compile_model(model, "tflite", Target.named())
    return describe_placement(compiled.output, compiled.log, graph, compiled.layers)


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda *xs: [x.tanh() * (i + 2) for i, x in enumerate(reversed(xs))], 12),  # Past ten, names sort wrongly.
        (lambda a, b: (b, a + b, a + b), 2),
    ],
    ids=["many", "passed through and repeated"],
)
def test_inputs_and_outputs_are_int8_in_the_graphs_order(function, count, convert, tensorflow):
    _, model, sample, expected = convert(Apply(function), *[(2, 8)] * count)
    inputs, outputs = TfliteFile(model).io()
    assert {(io.dtype, io.shape) for io in inputs + outputs} == {("int8", (2, 8))}
    for want, got in zip(expected, tensorflow("interpret", model, sample), strict=True):
        assert np.abs(want - got).max() < 0.15 * np.abs(want).max()


def test_an_unread_input_keeps_its_place(convert):
    inputs, _ = TfliteFile(convert(Apply(lambda unread, x: x.relu()), (2, 4), (2, 8))[1]).io()
    assert [(io.shape, io.dtype) for io in inputs] == [((2, 4), "float32"), ((2, 8), "int8")]


def test_indices_are_not_quantised(convert):
    graph, model, _, _ = convert(Apply(lambda x: x.argmax(1)), (1, 8, 4, 4))
    [output] = TfliteFile(model).io()[1]
    assert (output.shape, output.dtype, output.scale, output.zero_point) == ((1, 4, 4), "int32", None, None)
    assert not placement(graph, model).cpu_ops


def test_conversion_is_repeatable(lifted, tensorflow):
    graph, samples, _ = lifted(CORPUS["residual"].torch_model()[0], CORPUS["residual"].draw(2))
    assert tensorflow("converter.convert", graph, samples) == tensorflow("converter.convert", graph, samples)


@pytest.mark.parametrize(
    ("middle", "op", "reason"),
    [
        (nn.Upsample(scale_factor=3), "RESIZE_NEAREST_NEIGHBOR", "scale-factor=3"),
        (nn.Sequential(nn.Conv2d(8, 8, 8, 4, 2), nn.ReLU()), "CONV_2D", "(?i)stride"),
    ],
)
def test_a_cpu_operator_has_its_module_and_reason(middle, op, reason, convert):
    graph, model, _, _ = convert(nn.Sequential(nn.Conv2d(4, 8, 1), middle, nn.Conv2d(8, 4, 1)), (1, 4, 8, 8))
    found = placement(graph, model)
    [cpu] = found.cpu_ops
    assert (found.partitions, cpu.op, cpu.module.partition(".")[0]) == (2, op, "1")
    assert re.search(reason, cpu.reason)


def test_cycles_of_a_fused_group_go_to_the_layer_with_the_weights(convert):
    layers = [nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 1), nn.ReLU()]
    found = placement(*convert(nn.Sequential(*layers), (1, 4, 10, 10))[:2])
    assert [(layer.op, origin.module) for layer, origin in found.layers] == [
        ("Conv2D", "0"),
        ("MaxPool", "3"),
        ("Conv2D", "4"),
        ("Relu", "5"),  # Vela does not fuse this last one.
    ]
