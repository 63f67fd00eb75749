import numpy as np
import pytest
import torch
import torch.nn.functional as F

from difftest.ir import build
from difftest.ir.evaluate import run
from difftest.ir.graph import Graph

from ..passes.sites import tensor, values


@pytest.mark.parametrize(
    ("size", "kernel", "stride"), [((100, 5), (3, 2), 4), ((300, 5), (3, 5), 3), ((1000, 3), (1, 3), 2)]
)
def test_a_strided_convolution_with_one_column_of_results(size, kernel, stride):
    """oneDNN gets these wrong in float32 on a processor with AVX-512. It is not used for float64."""
    x, weight = tensor(1, *size, 1), values(16, *kernel, 1)
    graph = Graph.of([x], [build.conv(x, weight, None, (1, stride), (0, 0, 0, 0), (1, 1), 1)])
    samples = np.random.default_rng(0).normal(size=(2, *x.shape)).astype(np.float32)
    operands = (torch.from_numpy(each).double().movedim(-1, 1) for each in (samples[:, 0], weight))
    expected = F.conv2d(*operands, stride=(1, stride)).movedim(1, -1)
    np.testing.assert_allclose(run(graph, [samples])[0][:, 0], expected, atol=1e-4)
