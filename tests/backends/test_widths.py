"""ExecuTorch's lowering of operators whose result is wider than their operands."""

import numpy as np
import pytest

from difftest.backends.stored import describe_io
from difftest.backends.streams.editing import NO_EDITS
from difftest.execute.machine import Machine
from difftest.execute.tosa import run_tosa
from difftest.ir import build, ops
from difftest.legs import by_executorch
from difftest.quantise.widths import wide
from difftest.search.goals import Options
from difftest.targets.target import Target

from .programs import quantised, tosa_of


@pytest.mark.parametrize("kind", [ops.Add, ops.Sub, ops.Mul])
def test_a_widened_result_can_be_clamped_above_what_int8_holds(kind):
    x = ops.Input((), (1, 4, 4, 16))
    model = quantised(x, build.clamp(wide(build.binary(kind, x, build.unary(ops.Tanh, x))), 0.25, 4))
    [delegate] = by_executorch.lower(model, describe_io(model), Target.named(), Options(), NO_EDITS).delegates
    codes = np.random.default_rng(0).integers(-128, 128, x.shape, np.int8)
    [got] = Machine(delegate.vela.image()).run([codes])
    np.testing.assert_array_equal(got, run_tosa(tosa_of(model), [codes])[0].view(np.uint8).ravel())
