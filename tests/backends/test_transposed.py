"""The NPU's own transposed convolution, against the TOSA reference model and between the two lowerings."""

import numpy as np
import pytest

from difftest.backends.fused_rescales import compile_fused
from difftest.backends.stored import describe_io
from difftest.backends.streams.editing import NO_EDITS, finished
from difftest.backends.vela import compile_model
from difftest.execute.machine import Machine
from difftest.execute.tosa import run_tosa
from difftest.ir import build, ops
from difftest.ir.node import Request
from difftest.legs import by_executorch
from difftest.passes.legalise import polyphase_deconvolution
from difftest.search.goals import Options
from difftest.targets.npu import NPUS
from difftest.targets.target import Target

from .programs import quantised, tosa_of


def native(x, weight, padding=(0, 0, 0, 0)):
    deconv = build.deconv(x, weight, np.linspace(-1, 1, len(weight)), (2, 2), padding)
    [conv] = polyphase_deconvolution._with_zeros_between(deconv)
    return conv


def drawn(rng):
    def sizes(low, high, count):
        return rng.integers(low, high + 1, count).tolist()

    def layer(x):
        top, left, down, across = sizes(0, 1, 4)
        weight = rng.normal(size=(rng.choice([1, 2, 3, 8, 19, 40]), *sizes(3, 5, 2), x.shape[3]))
        return native(x, weight, (top, top - down, left, left - across))

    x = ops.Input((), (1, *sizes(2, 20, 2), *sizes(1, 20, 1)))
    before = [
        lambda: x,
        lambda: build.window(x, (0, 1, 1, 0), np.subtract(x.shape, (0, 1, 1, 0))),
        lambda: build.conv(x, rng.normal(size=(16, 3, 3, x.shape[3])), padding=(1, 1, 1, 1)),
        lambda: layer(x),
    ]
    y = layer(before[rng.integers(len(before))]())
    after = [
        lambda: y,
        lambda: build.clamp(y, 0, 6),
        lambda: build.unary(ops.Tanh, y),
        lambda: build.pad_image(y, (1, 0, 2, 1)),
        lambda: build.conv(y.asking(Request(bits=16)), rng.normal(size=(4, 1, 1, y.shape[3]))),
        lambda: build.conv(y, rng.normal(size=(4, 3, 3, y.shape[3])), padding=(1, 1, 1, 1)),
        lambda: build.unary(ops.Tanh, y.inputs[0]),  # the zeros alone
    ]
    return x, after[rng.integers(len(after))]()


@pytest.mark.parametrize(
    "seeds", [range(24), pytest.param(range(24, 400), marks=pytest.mark.nightly)], ids=["few", "many"]
)
def test_the_mended_program_computes_the_true_tosa(seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x, y = drawn(rng)
        flags = ("--optimise=Size",) if rng.random() < 0.3 else ()
        target, tosa = Target.named(list(NPUS)[seed % len(NPUS)], extra_flags=flags), tosa_of(quantised(x, y))
        codes = rng.integers(-128, 128, x.shape, np.int8)
        [got] = Machine(finished(compile_fused(tosa, target), target, NO_EDITS).image()).run([codes])
        np.testing.assert_array_equal(got, run_tosa(tosa, [codes])[0].view(np.uint8).ravel(), f"seed {seed}")


def test_it_is_one_operation_only_once_mended():
    x, target = ops.Input((), (1, 9, 9, 8)), Target.named()
    tosa = tosa_of(quantised(x, native(x, np.random.default_rng(0).normal(size=(8, 3, 3, 8)))))
    assert len(compile_fused(tosa, target).layers) == 1 < len(compile_model(tosa, "tosa", target).layers)


@pytest.mark.parametrize("alone", [False, True], ids=["two layers", "the zeros alone"])
def test_executorch_gives_the_same_bytes(alone):
    rng, x, target = np.random.default_rng(0), ops.Input((), (1, 5, 6, 4)), Target.named()
    first = native(x, rng.normal(size=(4, 3, 2, 4)), (1, 0, 0, -1))
    model = quantised(
        x, build.unary(ops.Tanh, first.inputs[0]) if alone else native(first, rng.normal(size=(4, 3, 3, 4)))
    )
    lowered = by_executorch.lower(model, describe_io(model), target, Options(), NO_EDITS)
    [delegate], codes = lowered.delegates, rng.integers(-128, 128, x.shape, np.int8)
    assert lowered.cpu_ops == []
    [got] = Machine(delegate.vela.image()).run([codes])
    np.testing.assert_array_equal(got, run_tosa(tosa_of(model), [codes])[0].view(np.uint8).ravel())
