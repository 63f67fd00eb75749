import numpy as np
import pytest

from difftest.backends.direct.lowering import Direct
from difftest.backends.stored import describe_io
from difftest.execute.load import load
from difftest.execute.tosa import load_with_tosa
from difftest.ir import build, ops
from difftest.ir.encoding import Encoding
from difftest.ir.graph import Graph
from difftest.ir.node import Request
from difftest.quantise.calibrate import Calibration
from difftest.quantise.ranges import USUAL
from difftest.quantise.simulate import simulate
from difftest.targets.target import Target


@pytest.mark.parametrize("zero_point", [0, 127, 128, 200])
def test_a_padded_convolution_reads_uint8_with_no_conversion(zero_point):
    random, encoding = np.random.default_rng(0), Encoding(1 / 128, zero_point - 128, 8)
    x = ops.Input((), (1, 12, 12, 3), request=Request(bits=8, encoding=encoding), unsigned=True)
    y = build.conv(x, random.normal(size=(8, 3, 3, 3)), padding=(1, 1, 1, 1))
    codes = random.integers(0, 256, (4, *x.shape), np.uint8)
    real = (codes - np.float32(zero_point)) / 128
    model = Calibration(Graph.of([x], [y]), [real]).quantise(USUAL)
    lowered = Direct(model, describe_io(model), Target.named()).lower("tflm")
    [delegate] = lowered.delegates
    assert [layer.op for layer in delegate.vela.layers] == ["Conv2D"]
    [on_npu], [by_tosa] = (
        p.run([codes[0]]) for p in (load(lowered.program), load_with_tosa(lowered.program, [delegate.tosa]))
    )
    expected = model.encodings[model.graph.outputs[0]].encode(simulate(model, [real])[0][0])
    assert np.array_equal(on_npu, by_tosa)
    assert np.abs(on_npu.astype(int) - expected).max() <= 1
