"""Real ExecuTorch programs, on the NPU, the CPU and both."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from difftest.errors import InputError
from difftest.execute.load import load
from difftest.execute.pte import describe
from difftest.execute.tosa import load_with_tosa
from difftest.formats.errors import UnwrittenRead
from difftest.formats.image import TensorSpec

from .executorch_programs import Function, on_cpu, on_npu


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_same(actual, expected):
    for made, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(made, wanted, strict=True)


def int8_inputs(program):
    return [np.random.default_rng(0).integers(-128, 128, spec.shape, np.int8) for spec in program.inputs]


@pytest.fixture(scope="module")
def all_npu():
    """Uses its inputs, and computes its outputs, in the reverse of the method's order."""
    torch.manual_seed(0)

    def function(a, b, conv):
        first = conv(b)
        return first + a, first

    inputs = (torch.randn(1, 5, 4, 6), torch.randn(1, 3, 4, 6))
    return on_npu(Function(function, conv=torch.nn.Conv2d(3, 5, 3, padding=1)), inputs, integer_outputs=2)


def test_npu_program_equals_its_tosa(all_npu):
    program = load(all_npu.pte)
    assert program.inputs == [TensorSpec((1, 5, 4, 6), np.dtype("int8")), TensorSpec((1, 3, 4, 6), np.dtype("int8"))]
    inputs = int8_inputs(program)
    first = program.run(inputs)
    program.run([np.zeros_like(array) for array in inputs])
    assert_same(first, load_with_tosa(all_npu.pte, all_npu.tosa).run(inputs))
    facts = describe(all_npu.pte)
    assert facts.cpu_ops == []
    assert min(facts.planned_bytes, *facts.scratch_bytes) >= 2 * 5 * 4 * 6


def test_npu_program_needs_no_framework(all_npu):
    script = (
        "import sys, numpy; from difftest.execute.load import load; p = load(sys.stdin.buffer.read());"
        "p.run([numpy.zeros(*spec) for spec in p.inputs]); print({'torch', 'tensorflow'} & set(sys.modules))"
    )
    child = subprocess.run([sys.executable, "-c", script], input=all_npu.pte, capture_output=True, check=True)
    assert child.stdout.strip() == b"set()"


def test_every_truncation_is_refused(all_npu):
    for length in [*range(0, len(all_npu.pte), 97), len(all_npu.pte) - 1]:
        with pytest.raises(InputError):
            load(all_npu.pte[:length])


def test_cpu_operators_between_delegates_with_channels_last_float_io():
    module = Function(
        lambda x, a, b: b(torch.topk(a(x), 3, dim=3)[0].contiguous(memory_format=torch.channels_last)),
        a=torch.nn.Conv2d(3, 4, 1),
        b=torch.nn.Conv2d(4, 2, 1),
    )
    sample = torch.randn(1, 3, 5, 6).to(memory_format=torch.channels_last)
    compiled = on_npu(module, (sample,))
    facts = describe(compiled.pte)
    assert len(facts.scratch_bytes) >= 2
    assert facts.cpu_ops[0] == "quantized_decomposed::quantize_per_tensor.out"
    assert "aten::topk.values" in facts.cpu_ops
    inputs = [np.ascontiguousarray(sample.numpy())]
    outputs = load(compiled.pte).run(inputs)
    assert_same(outputs, load_with_tosa(compiled.pte, compiled.tosa).run(inputs))
    expected = compiled.quantised(sample).numpy()
    np.testing.assert_allclose(outputs[0], expected, atol=np.ptp(expected) / 100)


def test_program_with_no_delegate_equals_eager():
    def function(x, index, linear):
        y = linear(x.reshape(3, 4)).reshape(2, 3)
        values, places = y.max(dim=1)
        joined = torch.cat([y, y * 2], 1)[:, index]
        return x, linear.bias, values, places, y > 0, joined.to(torch.int32), y.sum(), *y.split(1), y.softmax(1)

    module, inputs = Function(function, linear=torch.nn.Linear(4, 2)), (torch.randn(2, 6), torch.tensor([4, 0]))
    outputs = load(on_cpu(module, inputs)).run([tensor.numpy() for tensor in inputs])
    for made, wanted in zip(outputs, module(*inputs), strict=True):
        np.testing.assert_allclose(made, wanted.detach().numpy(), rtol=1e-5, strict=True)


def test_complex_tensors_on_the_cpu():
    module, x = Function(lambda x: torch.fft.irfft(torch.fft.rfft(x) * 2)), torch.randn(2, 16)
    np.testing.assert_allclose(load(on_cpu(module, (x,))).run([x.numpy()])[0], 2 * x, atol=1e-5)


def test_branches_follow_the_data():
    module = Function(lambda x: torch.cond(x.sum() > 0, lambda v: v + 1, lambda v: v * 3, (x,)))
    program, ones = load(on_cpu(module, (torch.ones(2),))), np.ones(2, np.float32)
    assert [program.run([x])[0].tolist() for x in (ones, -ones, ones)] == [[2, 2], [-3, -3], [2, 2]]


def test_a_u85s_program_equals_its_tosa():
    sample = torch.randn(1, 8)
    compiled = on_npu(torch.nn.Linear(8, 4), (sample,), target="ethos-u85-128")
    (output,) = load_with_tosa(compiled.pte, compiled.tosa).run([sample.numpy()])
    np.testing.assert_array_equal(load(compiled.pte).run([sample.numpy()])[0], output)
    np.testing.assert_allclose(output, compiled.quantised(sample).numpy(), atol=0.02)


def test_padded_matmul_leaves_bytes_unwritten():
    module = Function(lambda a, b: torch.nn.functional.pad(a @ b, (1, 1, 1, 1)))
    compiled = on_npu(module, (torch.randn(1, 2, 3, 4), torch.randn(1, 2, 4, 3)), integer_outputs=1)
    program = load(compiled.pte)
    with pytest.raises(UnwrittenRead, match=r"NPU_OP_\w+.* bytes .* never written"):
        program.run(int8_inputs(program))
