import numpy as np
import pytest

from difftest.backends.sketch import sketch
from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.quantise.nominal import nominal


@pytest.fixture(scope="session")
def network():
    """TOSA with buffered weights, a table, a depthwise layer and a sum."""
    rng, x = np.random.default_rng(0), ops.Input((), (1, 16, 16, 32))
    y = build.unary(ops.Tanh, build.conv(x, rng.normal(size=(32, 3, 3, 32)), padding=(1, 1, 1, 1)))
    z = build.conv(y, rng.normal(size=(32, 3, 3, 1)), padding=(1, 1, 1, 1), groups=32)
    small = build.conv(build.binary(ops.Add, y, z), rng.normal(size=(16, 3, 3, 32)), stride=(3, 3))
    last = build.conv(build.pool(ops.MaxPool, small, (5, 5), (1, 1)), rng.normal(size=(8, 1, 1, 16)))
    return sketch(nominal(Graph.of([x], [last])))
