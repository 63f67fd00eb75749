import numpy as np
import pytest
import torch
from torch import nn

from difftest.adapt._memory import run_order
from difftest.adapt.run_order import reordered
from difftest.backends.sketch import sketch
from difftest.backends.vela import compile_model
from difftest.ir import build, ops
from difftest.ir.evaluate import evaluate
from difftest.ir.graph import Graph
from difftest.models.generators.blocks import gated_detail
from difftest.quantise.nominal import nominal
from difftest.targets.target import Target

RANDOM = np.random.default_rng(0)
X = ops.Input((), (1, 16, 16, 16))


def conv(x, depth, size=1):
    return build.conv(x, RANDOM.normal(size=(depth, size, size, x.shape[3])) / 8, padding=[size // 2] * 4)


def heads():
    """Each small head frees a large tensor, and the last layers need the most."""
    first = conv(X, 64)
    second = conv(first, 80)
    deep = conv(conv(conv(conv(second, 16), 128), 128), 8)
    return Graph.of([X], [conv(first, 4), conv(second, 4), deep])


def test_the_order_is_the_one_that_vela_runs():
    first = conv(X, 16, 3)
    total = build.binary(ops.Mul, conv(first, 32), conv(conv(first, 48), 32, 3))
    graph = Graph.of([X], [conv(first, 5), build.concat([conv(total, 64), conv(total, 80), conv(first, 96)], 3)])
    layers = compile_model(sketch(nominal(graph)), "tosa", Target.named()).layers
    expected = [node.macs for node in run_order(graph) if isinstance(node, ops.Conv)]
    assert [layer.macs for layer in layers if layer.op == "Conv2D"] == expected


def test_heads_that_are_made_first_keep_their_values_and_lower_velas_peak():
    graph = heads()
    changed, inputs = reordered(graph, cascaded=False)[-1], [RANDOM.normal(size=X.shape).astype(np.float32)]
    for actual, expected in zip(evaluate(changed, inputs), evaluate(graph, inputs), strict=True):
        np.testing.assert_array_equal(actual, expected)
    before, after = (compile_model(sketch(nominal(x)), "tosa", Target.named()).sram_bytes for x in (graph, changed))
    assert after <= before - 16 * 16 * 128


def test_a_residual_block_has_only_one_order():
    assert reordered(Graph.of([X], [build.binary(ops.Add, X, conv(conv(X, 96), 16))]), cascaded=False) == []


@pytest.mark.parametrize("runtime", ["executorch", "c"])
def test_a_swap_that_saves_sram_for_nothing_is_kept_unasked(compiled, runtime):
    example = torch.randn(1, 16, 32, 32)
    model = gated_detail(example.shape, 16).eval()
    records = [compiled(model, example, runtime=runtime, disable_pass=off) for off in (["run_order"], [])]
    without, tuned = (record["legs"]["tuned"] for record in records)
    assert records[0]["io"] == records[1]["io"]
    assert tuned["sram_bytes"] < 0.9 * without["sram_bytes"]
    assert tuned["cycles"] <= 1.002 * without["cycles"]
    assert tuned["sqnr_db"] == pytest.approx(without["sqnr_db"], abs=0.1)


@pytest.mark.parametrize("runtime", ["executorch", "tflm", "c"])
@pytest.mark.nightly
def test_heads_are_made_early_where_ram_is_the_goal(compiled, net, runtime):
    def forward(m, x):
        first = m.first(x).relu()
        second = m.second(first).relu()
        wide = m.wide(second).relu()
        return m.early(first), m.middle(second), m.late(wide + m.inner(wide).relu())

    sizes = {"first": (4, 64), "second": (64, 32), "wide": (32, 48), "inner": (48, 48)}
    sizes |= {"early": (64, 2), "middle": (32, 2), "late": (48, 2)}
    model = net(forward, **{name: nn.Conv2d(*each, 3, 1, 1) for name, each in sizes.items()})
    example = torch.randn(1, 4, 16, 16)
    options = {"runtime": runtime, "goal": "ram"}
    records = [compiled(model, example, **options, disable_pass=["tiles", *off]) for off in (["run_order"], [])]
    without, tuned = (record["legs"]["tuned"] for record in records)
    assert records[0]["io"] == records[1]["io"]
    assert tuned["ram_bytes"] < 0.9 * without["ram_bytes"]
    assert tuned["sqnr_db"] == pytest.approx(without["sqnr_db"], abs=0.1)
