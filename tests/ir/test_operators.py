"""Each operator needs a lifting, a float meaning, a twin and a lowering. A failure names the one that is missing."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from difftest.backends.executorch import emit
from difftest.backends.sketch import sketch
from difftest.ir import ops
from difftest.ir.evaluate import evaluate
from difftest.ir.verify import verify
from difftest.passes import PASSES
from difftest.passes.required import legalised
from difftest.quantise.calibrate import Calibration
from difftest.quantise.ranges import EXTREMES
from difftest.targets.legality import is_primitive

# Every graph has the first two. The search makes the next three, and the last two are the ends of a quantised model.
NEVER_LIFTED = {ops.Input, ops.Const, ops.Table, ops.Standardise, ops.Spread, ops.Unsigned, ops.FloatEnd}
NO_TWIN = {ops.Erf, ops.Opaque}
ON_THE_CPU = {ops.Opaque}


class Apply(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x):
        return self.function(x) if self.layer is None else self.function(self.layer, x)


def spelling(kind):
    """A model of one [1, 4, 6, 6] input. By default, the torch function of the operator's name."""
    function = getattr(torch, kind.op, None) or getattr(F, kind.op, None)
    special = {
        ops.Clamp: nn.ReLU(),
        ops.Pow: lambda x: x**1.5,
        ops.Where: lambda x: torch.where(x > x.flip(2), x, x * 2),
        ops.Cast: lambda x: (x > 1).float(),
        ops.Conv: nn.Conv2d(4, 4, 3),
        ops.Conv3d: Apply(lambda layer, x: layer(x[:, None]), nn.Conv3d(1, 2, 2)),
        ops.Deconv: nn.ConvTranspose2d(4, 4, 2, 2),
        ops.Linear: nn.Linear(6, 3),
        ops.MaxPool: nn.MaxPool2d(2),
        ops.AvgPool: nn.AvgPool2d(2),
        ops.Affine: nn.BatchNorm2d(4),
        ops.Prelu: nn.PReLU(4),
        ops.LayerNorm: nn.LayerNorm(6),
        ops.GroupNorm: nn.GroupNorm(2, 4),
        ops.Softmax: nn.Softmax(1),
        ops.LogSoftmax: nn.LogSoftmax(1),
        ops.Reshape: nn.Flatten(),
        ops.Permute: lambda x: x.transpose(1, 2).flatten(1),
        ops.Slice: lambda x: x[..., 1:4],
        ops.Pad: nn.ZeroPad2d(1),
        ops.Concat: lambda x: torch.cat([x, x * 2], 1),
        ops.Flip: lambda x: x.flip(2),
        ops.Tile: lambda x: x.repeat(1, 2, 1, 1),
        ops.Resize: nn.Upsample(scale_factor=2),
        ops.DepthToSpace: nn.PixelShuffle(2),
        ops.SpaceToDepth: nn.PixelUnshuffle(2),
        ops.Gather: lambda x: x.index_select(1, torch.tensor([2, 0])),
        ops.Opaque: lambda x: x.sort(1)[0],
    }
    if kind in special:
        return special[kind] if isinstance(special[kind], nn.Module) else Apply(special[kind])
    if issubclass(kind, ops.Recurrent):
        return Apply(lambda layer, x: layer(x[0])[0], getattr(nn, kind.op.upper())(6, 5, batch_first=True))
    assert function is not None, f"{kind.op} needs a spelling in this test"
    if issubclass(kind, ops.Comparison):
        return Apply(lambda x: function(x, 1.0).float())
    if issubclass(kind, ops.Reduction):
        return Apply(lambda x: function(x, 1))
    return Apply(function if kind.arity == 1 else lambda x: function(x, x.flip(2)))


def each_operator(but=()):
    kinds = [kind for kind in ops.BY_NAME.values() if kind not in {*NEVER_LIFTED, *but}]
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: kind.op)


@pytest.fixture(scope="module")
def example(lifted):
    samples, made = [(np.random.default_rng(0).uniform(0.5, 2, (1, 4, 6, 6)).astype(np.float32),)], {}
    return lambda kind: made.get(kind) or made.setdefault(kind, lifted(spelling(kind), samples))


@each_operator()
def test_has_a_lifting_and_a_float_meaning(example, kind):
    graph, [inputs], [expected] = example(kind)
    assert any(isinstance(node, kind) for node in verify(graph).nodes), f"nothing is lifted to {kind.op}"
    np.testing.assert_allclose(evaluate(graph, inputs)[0], expected, rtol=1e-4, atol=1e-5)


@each_operator(but=NO_TWIN)
def test_has_a_twin(example, tensorflow, kind):
    graph, [inputs], [expected] = example(kind)
    [result] = tensorflow("run_twin", graph, inputs)
    np.testing.assert_allclose(result.reshape(expected.shape), expected, rtol=1e-4, atol=1e-5)


@each_operator(but=ON_THE_CPU)
def test_has_a_lowering(example, kind):
    graph, [inputs], _ = example(kind)
    model = Calibration(legalised(graph, PASSES), [x[None] for x in inputs]).quantise(EXTREMES)
    left = [node for node in model.graph.nodes if not is_primitive(node) and not isinstance(node, ops.Reshape)]
    assert left == [], f"no pass legalises {kind.op}"
    assert sketch(model)
    assert emit.export(model).graph_signature.user_outputs
