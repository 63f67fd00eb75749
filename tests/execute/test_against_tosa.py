"""The simulator against the TOSA reference model, bit for bit."""

import numpy as np
import pytest

from difftest.execute.tosa import run_tosa
from difftest.execute.u55.machine import Machine

from .tosa_graphs import Graph
from .vela import Configuration, compile_tosa

KINDS = [
    *("conv", "depthwise", "max_pool", "average_pool", "reduce_sum", "requantise", "table"),
    *("add", "sub", "mul", "minimum", "maximum", "abs", "clz", "shift_right", "shift_left"),
    *("transpose", "reverse", "concat"),
]
CASES = [(kind, dtype) for kind in KINDS for dtype in ("int8", "int16")] + [("matmul", "int8")]


@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 40), marks=pytest.mark.nightly)], ids=["few", "many"]
)
@pytest.mark.parametrize(("kind", "dtype"), CASES)
def test_operation_is_bit_exact(kind, dtype, seeds):
    limits = np.iinfo(dtype)
    for seed in seeds:
        rng = np.random.default_rng([seed, *f"{kind} {dtype}".encode()])
        graph, configuration = Graph(rng, dtype), Configuration.draw(rng)
        tosa = graph.build(kind)
        machine = Machine(compile_tosa(tosa, configuration))
        for _ in range(2):
            inputs = [rng.integers(limits.min, limits.max, shape, dtype, endpoint=True) for shape in graph.inputs]
            (expected,) = run_tosa(tosa, inputs)
            assert np.ptp(expected) > 0
            np.testing.assert_array_equal(machine.run(inputs)[0], expected, f"seed {seed}, {configuration}")
