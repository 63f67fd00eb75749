"""However an operator is spelled, it lifts to the same plain graph, with the same function."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from difftest.frontends.aten.lift import Unliftable, lift
from difftest.ir import build, ops
from difftest.ir.evaluate import evaluate
from difftest.ir.graph import Graph
from difftest.ir.layout import cancel_transposes, channels_last

X = torch.randn(1, 4, 6, 8, generator=torch.Generator().manual_seed(0))


class Function(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x):
        return self.body(x)


def operators(body):
    module = Function(body).eval()
    graph = channels_last(lift(torch.export.export(module, (X,))))
    [got] = evaluate(graph, [X.numpy().transpose(graph.input_permutations[0])])
    np.testing.assert_allclose(
        got, module(X.clone()).detach().numpy().transpose(graph.output_permutations[0]), atol=1e-5
    )
    return [node.op for node in graph.nodes if not isinstance(node, ops.Input | ops.Const | ops.Reshape)]


def overwrite_a_slice(x):
    y = x * 2
    y[:, :2] += 1
    return y


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (["mean"], [nn.AdaptiveAvgPool2d(1), lambda x: x.mean((2, 3)), lambda x: torch.mean(x, [-1, -2], True)]),
        (["mean"], [lambda x: F.adaptive_avg_pool1d(x.flatten(2), 1), lambda x: x.view(1, 4, -1).mean(2)]),
        (["tanh", "clamp"], [lambda x: F.relu(x.tanh(), True), lambda x: x.tanh().relu_(), lambda x: x.tanh().clip(0)]),
        (["avg_pool"], [nn.AvgPool2d((3, 4)), nn.AdaptiveAvgPool2d(2), lambda x: F.avg_pool2d(x, 4, ceil_mode=True)]),
        (["amax"], [lambda x: x.max(1).values, lambda x: x.amax(-3), nn.AdaptiveMaxPool2d(1)]),
        (
            ["deconv"],
            [nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), lambda x: F.conv_transpose1d(x.flatten(2), X[0], stride=3)],
        ),
        (["conv", "linear"], [nn.Sequential(nn.Conv2d(4, 3, 3), nn.Flatten(), nn.Linear(72, 5))]),
        (["opaque"], [lambda x: x.sort(1).values, lambda x: F.max_pool2d(x, 2, return_indices=True)[1]]),
    ],
)
def test_spellings(expected, spellings):
    for spelling in spellings:
        assert [op for op in operators(spelling) if op != "permute" or expected != ["opaque"]] == expected


def test_a_write_through_a_view_is_seen():
    assert "mul" in operators(overwrite_a_slice)


def test_a_model_that_changes_its_input_has_no_plain_form():
    with pytest.raises(Unliftable, match="writes to its inputs"):
        lift(torch.export.export(Function(lambda x: x.add_(1)), (X.clone(),)))


def test_keeping_the_layout_costs_a_transpose_at_each_end():
    graph = cancel_transposes(lift(torch.export.export(nn.Sequential(nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)), (X,))))
    assert [node.op for node in graph.nodes] == ["input", "permute", "conv", "conv", "permute"]


def test_a_deep_graph_crosses_to_another_process():
    x = y = ops.Input((), (2,))
    for _ in range(5000):
        y = build.unary(ops.Tanh, y)
    assert len(pickle.loads(pickle.dumps(Graph.of([x], [y]))).nodes) == 5001
