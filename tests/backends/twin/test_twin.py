import re
import runpy
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from difftest.backends.tflite.placement import describe_placement
from difftest.backends.twin import NoReference
from difftest.backends.vela import compile_model
from difftest.formats.tflite import TfliteFile
from difftest.models import CORPUS
from difftest.models.generators.parts import Apply
from difftest.targets.target import Target

nightly = pytest.mark.nightly
IMAGE = (1, 4, 9, 10)

# Forms that the corpus lacks: (a module's maker, the input's shape).
FORMS = {
    "depthwise_unequal_strides": (lambda: nn.Conv2d(4, 4, 3, (1, 2), 1, groups=4), IMAGE),
    "depthwise_strided_dilated": (lambda: nn.Conv2d(4, 8, 3, 2, 2, 2, groups=4), IMAGE),
    "depthwise1d_strided": (lambda: nn.Conv1d(4, 4, 5, 2, 2, groups=4), (1, 4, 21)),
    "conv_strided_dilated": (lambda: nn.Conv2d(4, 6, (2, 3), (2, 1), (3, 0), (2, 3)), IMAGE),
    "conv_overpadded": (lambda: nn.Conv2d(4, 4, 1, 2, 2), IMAGE),
    "conv_wide_stride_padded": (lambda: nn.Conv2d(4, 8, 7, 4, 3), (1, 4, 16, 16)),
    "conv_wider_than_its_input": (lambda: nn.Conv2d(4, 4, 5, 2, 2), (1, 4, 4, 2)),
    "conv3d_strided_dilated": (lambda: nn.Conv3d(2, 2, 2, (1, 1, 3), dilation=2), (1, 2, 4, 5, 7)),
    "linear_vector": (lambda: nn.Linear(6, 9), (6,)),
    "conv3d_grouped": (lambda: nn.Conv3d(4, 4, 2, (1, 2, 1), 1, groups=2), (1, 4, 3, 5, 4)),
    "deconv_short_kernel": (lambda: nn.ConvTranspose2d(4, 4, 1, 2), IMAGE),
    "deconv_short_kernel_same": (lambda: nn.ConvTranspose2d(4, 4, 1, 2, output_padding=1), IMAGE),
    "deconv_extended": (lambda: nn.ConvTranspose2d(4, 4, 2, 2, output_padding=1), IMAGE),
    "deconv_dilated": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, dilation=2, groups=2, bias=False), IMAGE),
    "maxpool_wide_padding": (lambda: nn.MaxPool2d(5, 2, 2, ceil_mode=True), IMAGE),
    "maxpool_after_relu": (lambda: nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1)), (1, 4, 8, 8)),
    "avgpool_uncounted": (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), (1, 4, 8, 8)),
    "avgpool_ceil": (lambda: nn.AvgPool2d(4, ceil_mode=True), IMAGE),
    "nearest_fraction": (lambda: nn.Upsample((13, 7)), IMAGE),
    "nearest_batch": (lambda: nn.Upsample(scale_factor=2), (2, 7, 2, 17)),
    "conv_grouped_wide_stride": (lambda: nn.Conv2d(15, 9, 1, (2, 4), groups=3), (1, 15, 33, 5)),
    "bilinear_down": (lambda: nn.Upsample((5, 7), mode="bilinear"), IMAGE),
    "replicate_wide": (lambda: nn.ReplicationPad2d((3, 0, 1, 2)), IMAGE),
    "constant_pad": (lambda: nn.ConstantPad2d(1, 0.5), IMAGE),
    "elu_scaled": (lambda: nn.ELU(0.5), IMAGE),
    "gelu_tanh": (lambda: nn.GELU("tanh"), IMAGE),
    "mish": (nn.Mish, IMAGE),
    "prelu_features": (lambda: nn.PReLU(6), (2, 6)),
    "layer_norm_image": (lambda: nn.LayerNorm((9, 10), bias=False), IMAGE),
    "mean_apart": (lambda: Apply(lambda x: x.mean((0, 2))), (2, 3, 4, 5)),
    "mean_batch": (lambda: Apply(lambda x: x.mean((2, 3))), (2, 3, 4, 5)),
    "argmin_rows": (lambda: Apply(lambda x: x.argmin(0)), (6, 5)),
    # Few values, so that quantising makes no tie.
    "argmax_kept": (lambda: Apply(lambda x: x.argmax(1, keepdim=True)), (1, 3, 2, 4)),
    "powers": (lambda: Apply(lambda x: x**3 + (x.abs() + 1) ** 1.5), IMAGE),
    "repeat_and_flip": (lambda: Apply(lambda x: x.repeat(1, 1, 2, 1).flip(1, 3)), IMAGE),
    "additive_mask": (lambda: Apply(lambda x: (x + torch.full((4, 4), -torch.inf).triu(1)).softmax(-1)), (1, 4, 4)),
    "filled_mask": (lambda: Apply(lambda x: x.masked_fill(torch.eye(4, dtype=torch.bool), 2.0)), (1, 4, 4)),
    "lstm_states": (lambda: Apply(lambda x, rnn: rnn(x)[1], rnn=nn.LSTM(4, 6, 2, bidirectional=True)), (3, 2, 4)),
    "rnn_relu": (lambda: Apply(lambda x, rnn: rnn(x)[1], rnn=nn.RNN(4, 6, nonlinearity="relu", bias=False)), (3, 1, 4)),
    "cropped_conv": (lambda: Apply(lambda x, c: F.relu(c(x)[..., 1:, :-2]), c=nn.Conv2d(4, 4, 3, padding=2)), IMAGE),
}
FAST_FORMS = {"depthwise_unequal_strides", "conv_wide_stride_padded", "deconv_extended", "lstm_states", "cropped_conv"}


def decibels(expected, got):
    # The twin gives a scalar as one value, since Vela refuses a reshape to no axes.
    assert [y.shape for y in got] == [y.shape or (1,) for y in expected]
    ratios = [np.sum(a**2.0) / (np.sum((a - b) ** 2.0) + 1e-30) for a, b in zip(expected, got, strict=True)]
    return 10 * np.log10(min(ratios))


def vela(model):
    return compile_model(model, "tflite", Target.named(), layers=False)


def work(model):
    return Counter(op.name for op in TfliteFile(model).operators if op.name not in ("RESHAPE", "EXPAND_DIMS"))


def noise(*shapes, count=4):
    rng = np.random.default_rng(0)
    return [[rng.standard_normal(shape, np.float32) for shape in shapes] for _ in range(count)]


@pytest.mark.parametrize(
    "pair",
    [pytest.param(pair, id=name, marks=nightly if pair.tier == "nightly" else ()) for name, pair in CORPUS.items()],
)
def test_corpus_agrees_in_float(pair, lifted, tensorflow):
    graph, [sample], expected = lifted(pair.torch_model()[0], pair.draw(1))
    assert decibels(expected, tensorflow("run_twin", graph, sample)) > 80


@pytest.mark.parametrize("name", [pytest.param(name, marks=() if name in FAST_FORMS else nightly) for name in FORMS])
def test_other_forms_agree_in_float_and_after_conversion(name, lifted, tensorflow):
    make, shape = FORMS[name]
    torch.manual_seed(0)
    graph, samples, expected = lifted(make(), noise(shape))
    assert decibels(expected, tensorflow("run_twin", graph, samples[0])) > 80
    model = tensorflow("converter.convert", graph, samples)
    assert decibels(expected, tensorflow("interpret", model, samples[0])) > 20
    assert vela(model).output


@nightly
def test_a_pair_builds_its_own_keras_model(lifted, tensorflow):
    pair = CORPUS["residual"]
    _, [sample], expected = lifted(pair.torch_model()[0], pair.draw(1))
    assert decibels(expected, tensorflow("run_pair", pair, sample)) > 80


def test_an_operator_that_the_twin_lacks_is_named(lifted, tensorflow):
    graph, [sample], _ = lifted(nn.Sequential(Apply(lambda x: x.sort().values)), noise(IMAGE, count=1))
    with pytest.raises(NoReference, match=r"sort.*\(in 0\)"):
        tensorflow("run_twin", graph, sample)


@pytest.mark.parametrize(
    "name",
    [
        *["conv_rgb", "conv_bn_relu6", "conv1d", "depthwise", "deconv_k4s2", "flatten_linear", "maxpool_5_s1"],
        *["bilinear_2x", "prelu_trained", "layer_norm", "residual", "squeeze_excite", "gru", "lstm"],
    ],
)
def test_twin_is_as_good_as_a_model_written_in_keras(name, lifted, tensorflow):
    module, _ = CORPUS[name].torch_model()
    graph, samples, expected = lifted(module, CORPUS[name].draw(4))
    weights = [value.numpy() for value in module.state_dict().values() if value.is_floating_point()]
    written, outputs = tensorflow("written_in_keras", name, weights, samples)
    twin = tensorflow("converter.convert", graph, samples)
    assert decibels(expected, outputs) > 80
    if CORPUS[name].family == "recurrent":  # Keras's layer also transposes the sequence, which the twin need not.
        assert vela(twin).cycles <= vela(written).cycles
    else:
        assert work(twin) == work(written)
        assert vela(twin).cycles == pytest.approx(vela(written).cycles, rel=0.01)


@pytest.mark.parametrize(("file", "unit"), [("layers", 1), pytest.param("nets", 1000, marks=nightly)])
def test_twin_reaches_the_reference_figures(file, unit, shared, lifted, tensorflow):
    cases = runpy.run_path(str(shared / "cases" / f"{file}.py"))
    rows = re.findall(r"^\| `(\w+)` \|[^|]*\| ([\d,]+) / ", (shared / "GAPS.md").read_text(), re.MULTILINE)
    ratios = {}
    for name, cycles in rows:
        if name in cases:
            module, example = cases[name]()
            graph, samples, _ = lifted(module, noise(*(x.shape for x in example)))
            compiled = vela(tensorflow("converter.convert", graph, samples))
            assert not describe_placement(compiled.output, compiled.log).cpu_ops, name
            ratios[name] = compiled.cycles / (unit * int(cycles.replace(",", "")))
    assert len(ratios) > 10
    assert {name: ratio for name, ratio in ratios.items() if ratio > 1.03} == {}
