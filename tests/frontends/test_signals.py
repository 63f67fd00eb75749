"""Operators that real models bring: each has a plain form that is the same function, a twin, and no CPU operator."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from difftest.ir import ops
from difftest.ir.evaluate import evaluate


def stft(x, **options):
    return torch.stft(x, 16, 6, window=torch.hann_window(options.get("win_length", 16)), return_complex=True, **options)


PLAIN = {
    "frames": ((2, 50), lambda x: x.unfold(-1, 12, 8)),
    "frames of a middle axis": ((2, 40, 3), lambda x: x.unfold(1, 19, 2)),
    "patches": ((2, 3, 7, 8), lambda x: F.unfold(x, (2, 3), padding=1, stride=2)),
    "running sum": ((2, 9, 3), lambda x: x.cumsum(1)),
    "long running sum": ((2, 300), lambda x: x.cumsum(-1)),
    "magnitude": ((2, 64), lambda x: stft(x).abs()),
    "power": ((64,), lambda x: stft(x, center=False, normalized=True, win_length=11).transpose(0, 1).abs() ** 2),
    "parts": (
        (1, 64),
        lambda x: torch.view_as_real(stft(x, onesided=False)).square().sum(-1) + stft(x, onesided=False).imag,
    ),
    "rfft": ((3, 12, 2), lambda x: torch.fft.rfft(x, 16, 1).abs()),
    "nearest": ((1, 2, 7, 9), lambda x: F.interpolate(x, scale_factor=(1.6, 0.7))),
    "nearest exact": ((1, 2, 9), lambda x: F.interpolate(x, 13, mode="nearest-exact")),
    "logic": ((2, 9), lambda x: torch.where(~(x > 1) & ((x < -1) | (x > 0)), x, -x)),
}
ON_THE_CPU = {
    "topk": ((2, 9, 3), lambda x: x.gather(1, x.topk(4, 1, largest=False)[1]) + x.topk(4, 1)[0]),
    "grid_sample": ((1, 2, 5, 6), lambda x: F.grid_sample(x, x.permute(0, 2, 3, 1), align_corners=False)),
    "grid_sample, nearest": (
        (1, 2, 5, 6),
        lambda x: F.grid_sample(x, x.permute(0, 2, 3, 1), "nearest", "border", True),
    ),
}


@pytest.mark.parametrize("name", [*PLAIN, *ON_THE_CPU])
def test_the_graph_and_the_twin_compute_it(net, lifted, tensorflow, name):
    shape, function = (PLAIN | ON_THE_CPU)[name]
    graph, [inputs], [expected] = lifted(net(lambda _, x: function(x)), [(torch.randn(shape).numpy(),)])
    assert any(isinstance(node, ops.Opaque) for node in graph.nodes) == (name in ON_THE_CPU)
    for [result] in (evaluate(graph, inputs), tensorflow("run_twin", graph, inputs)):
        np.testing.assert_allclose(result, expected, atol=2e-4)


def on_the_npu(record):
    assert (record["usable"]["reasons"], record["legs"]["tuned"]["cpu_ops"]) == ([], [])
    return [tensor["dtype"] for tensor in record["io"]["inputs"]]


@pytest.mark.parametrize(("dtype", "low", "high"), [(torch.uint8, 0, 256), (torch.int16, -20000, 20000)])
def test_sensor_bytes_go_in_as_they_are(compiled, net, dtype, low, high):
    model = net(lambda m, x: m.conv(x.float() / high - 0.3), conv=nn.Conv1d(2, 8, 5, 2))
    record = compiled(model, torch.randint(low, high, (1, 2, 64), dtype=dtype))
    [tensor] = record["io"]["inputs"]
    assert (on_the_npu(record), tensor["scale"], tensor["zero_point"]) == ([str(dtype).removeprefix("torch.")], 1, 0)


@settings(max_examples=3)
@given(words=st.integers(2, 600), length=st.integers(1, 12), width=st.integers(1, 24))
def test_a_small_vocabulary_is_looked_up_on_the_npu(compiled, words, length, width):
    record = compiled(
        nn.Embedding(words, width),
        torch.zeros(1, length, dtype=torch.long),
        calibration=torch.randint(words, (64, length)),
    )
    assert on_the_npu(record) == ["int8" if words <= 128 else "int16"]


def test_a_ranking_is_left_on_the_cpu_after_one_partition_and_needs_no_floats(compiled, net):
    record = compiled(net(lambda m, x: m.dense(x).topk(3), dense=nn.Linear(16, 12)), torch.randn(1, 16), reference=True)
    tuned = record["legs"]["tuned"]
    assert ([each["op"] for each in tuned["cpu_ops"]], tuned["partitions"], record["verdict"]) == (
        ["topk"],
        1,
        "parity",
    )
