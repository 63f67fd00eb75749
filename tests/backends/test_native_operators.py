"""Operators that only some NPUs have, against the float function and between the two lowerings."""

import numpy as np
import pytest
import torch

import difftest
from difftest.backends.stored import describe_io
from difftest.backends.streams.editing import NO_EDITS, finished
from difftest.backends.vela import compile_model
from difftest.execute.machine import Machine
from difftest.execute.tosa import run_tosa
from difftest.ir import build, ops
from difftest.ir.evaluate import run
from difftest.ir.node import Request
from difftest.ir.resize_steps import fits_tosa
from difftest.legs import by_executorch
from difftest.quantise.simulate import simulate
from difftest.quantise.widths import wide
from difftest.search.goals import Options
from difftest.targets.legality import is_primitive
from difftest.targets.npu import NPUS, U85
from difftest.targets.target import Target

from .programs import quantised, tosa_of

TARGET = Target.named("ethos-u85-256")
U85S = [name for name, npu in NPUS.items() if isinstance(npu, U85)]


def drawn_resize(rng):
    x = ops.Input((), (rng.choice([1, 1, 2]), *rng.integers(1, 14, 2), rng.integers(1, 40)))
    before = [
        lambda: x,
        lambda: build.narrow(x, 1, x.shape[1] // 3, x.shape[1] - x.shape[1] // 3),
        lambda: wide(build.conv(x, rng.normal(size=(8, 1, 1, x.shape[3])))),
    ][rng.integers(3)]()
    size = [rng.choice([n * rng.integers(1, 5), 2 * n - 1, rng.integers(1, 30)]) for n in before.shape[1:3]]
    mode = rng.choice(["nearest", "bilinear"])
    y = build.resize(before, size, str(mode), bool(mode == "bilinear" and rng.random() < 0.4))
    after = [lambda: y, lambda: build.concat([y, build.unary(ops.Tanh, y)], 3), lambda: build.clamp(y, 0, 1)]
    return x, y, after[rng.integers(3)]()


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.nightly)], ids=["few", "many"]
)
def test_a_resize_is_its_tosa_and_near_the_float_function(seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x, resize, y = drawn_resize(rng)
        if not isinstance(resize, ops.Resize) or not fits_tosa(resize):
            continue
        samples, target = rng.normal(size=(1, *x.shape)).astype("f"), Target.named(U85S[seed % len(U85S)])
        model = quantised(x, y, U85.capabilities, samples)
        assert any(isinstance(node, ops.Resize) and is_primitive(node) for node in model.graph.nodes)
        source, result = (model.encodings[node] for node in (*model.graph.inputs, *model.graph.outputs))
        codes, tosa = source.encode(samples[0]), tosa_of(model)
        [got] = Machine(finished(compile_model(tosa, "tosa", target), target, NO_EDITS).image()).run([codes])
        np.testing.assert_array_equal(got, run_tosa(tosa, [codes])[0].view(np.uint8).ravel(), f"seed {seed}")
        [want] = run(model.graph, [samples])
        error = (got.view(np.int8).astype(int) - result.zero_point) * result.scale - want.ravel()
        assert np.std(error) < 0.05 * max(np.abs(want).max(), 1), f"seed {seed}"


def embedding():
    tokens, table = ops.Input((), (2, 5), dtype="int32"), np.random.default_rng(0).normal(size=(300, 20))
    return tokens, ops.Gather((build.const(table, np.float32), tokens), axis=0)


def resize(size, mode, aligned=False, bits=8):
    x = ops.Input((), (1, 5, 6, 4))
    return x, build.resize(x if bits == 8 else wide(build.conv(x, np.eye(4)[:, None, None])), size, mode, aligned)


def argmax():
    x = ops.Input((), (3, 1000))
    return x, build.reduce(ops.Argmax, x, [1])


def argmax_of_columns():
    x = ops.Input((), (2, 300, 20))
    return x, build.reduce(ops.Argmax, x, [1]).asking(Request(native=True))


GRAPHS = {
    "argmax of columns": argmax_of_columns,
    "nearest": lambda: resize((7, 15), "nearest"),
    "bilinear": lambda: resize((15, 12), "bilinear"),
    "aligned": lambda: resize((9, 4), "bilinear", aligned=True),
    "16 bits": lambda: resize((10, 18), "bilinear", bits=16),
    "argmax": argmax,
    "embedding": embedding,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_executorch_gives_the_same_bytes(name):
    (x, y), rng = GRAPHS[name](), np.random.default_rng(1)
    is_real = x.dtype == "float32"
    codes = rng.integers(-128, 128, x.shape, np.int8) if is_real else rng.integers(300, size=x.shape, dtype=np.int32)
    model = quantised(x, y, U85.capabilities, None if is_real else codes[None])
    lowered = by_executorch.lower(model, describe_io(model), TARGET, Options(), NO_EDITS)
    assert lowered.cpu_ops == []
    [got] = Machine(lowered.delegates[0].vela.image()).run([codes])
    np.testing.assert_array_equal(got, run_tosa(tosa_of(model), [codes])[0].view(np.uint8).ravel())


def test_the_fake_quantised_graph_rounds_a_blends_ties_as_the_npu_does():
    x = ops.Input((), (1, 16, 16, 4))
    model = quantised(x, build.resize(x, (8, 16), "bilinear", False), U85.capabilities)
    encoding, samples = model.encodings[model.graph.inputs[0]], np.random.default_rng(1).normal(size=(1, *x.shape))
    [want] = run_tosa(tosa_of(model), [encoding.encode(samples[0])])
    [got] = simulate(model, [samples.astype("f")])
    np.testing.assert_array_equal(encoding.encode(got).ravel(), want.view(np.int8).ravel())


@pytest.mark.parametrize("runtime", ["executorch", "tflm", "c"])
def test_a_large_vocabulary_is_gathered_on_the_npu(runtime):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(5000, 16), torch.nn.Linear(16, 8)).eval()
    tokens = torch.randint(5000, (64, 1, 12))
    record = difftest.compile(model, (tokens[0],), calibration=tokens.numpy(), target=TARGET.name, runtime=runtime)
    leg = record["legs"]["tuned"]
    assert (leg["cpu_ops"], leg["executed_by"], record["io"]["inputs"][0]["dtype"]) == ([], "u85", "int32")
    assert leg["sqnr_db"] > 30
