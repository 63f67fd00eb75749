"""The simulator against TFLite's reference kernels, bit for bit."""

import numpy as np
import pytest
from PIL import Image

from difftest.execute.load import load
from difftest.execute.npu.scaling import NATURAL, Scale
from difftest.execute.u55 import windowed
from difftest.execute.u85 import array
from difftest.formats.commands import operations, read_payload
from difftest.formats.errors import SimulationError
from difftest.formats.tflite import TfliteFile

from .vela import U85_SIZES, Configuration, compile_tflite

CONVERT, KERNELS = "tflite_graphs:convert", "on_tensorflow:kernels"
KINDS = [
    *("conv", "large_dilated_conv", "depthwise", "transposed_conv", "cascade"),
    *("max_pool", "average_pool", "padded_average_pool", "mean", "nearest_resize"),
    *("add", "sub", "mul", "min", "max", "scalar", "abs", "leaky_relu", "tanh", "sigmoid", "softmax"),
    *("transpose", "strided_slice", "pad", "concat"),
]
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.nightly) for seed in range(1, 6))]


def random_samples(program, rng, count=3):
    def draw(shape, dtype):
        if dtype.kind == "f":
            return rng.standard_normal(shape, dtype)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    return [[draw(*spec) for spec in program.inputs] for _ in range(count)]


def worst_difference(actual, expected):
    pairs = [pair for run in zip(actual, expected, strict=True) for pair in zip(*run, strict=True)]
    assert all(a.shape == b.shape and a.dtype == b.dtype for a, b in pairs)
    return max(np.abs(a.astype(float) - b).max() for a, b in pairs)


def npu_difference(tensorflow, model, configuration, rng):
    compiled = compile_tflite(model, configuration)
    assert all(operator.on_npu for operator in TfliteFile(compiled).operators)
    program = load(compiled)
    samples = random_samples(program, rng)
    actual = [program.run(sample) for sample in samples]
    return worst_difference(actual, tensorflow(KERNELS, model, samples))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("kind", KINDS)
def test_operation_is_bit_exact(tensorflow, kind, activations, seed):
    rng = np.random.default_rng([seed, *f"{kind} {activations}".encode()])
    model = tensorflow(CONVERT, kind, activations, seed)
    for family in ("u55", "u85"):
        assert npu_difference(tensorflow, model, Configuration.draw(rng, family), rng) == 0, family


@pytest.mark.parametrize("memory_mode", ["Shared_Sram", "Sram_Only"])
@pytest.mark.parametrize("macs", [32, 64, 128, 256])
def test_cascade_through_ring_buffers(tensorflow, macs, memory_mode):
    model, configuration = tensorflow(CONVERT, "cascade", "int8", 0), Configuration(macs, memory_mode, "Size")
    file = TfliteFile(compile_tflite(model, configuration))
    commands = operations(read_payload(file.data(file.operators[0].inputs[0])))
    assert any(command["IFM_BASE2"] for command in commands)
    assert npu_difference(tensorflow, model, configuration, np.random.default_rng(0)) == 0


@pytest.mark.parametrize("kind", ["around_the_cpu", "written_across_the_cpu", "kept_across_the_cpu"])
def test_cpu_operators_between_npu_partitions(tensorflow, kind):
    model = tensorflow(CONVERT, kind, "float", 0)
    compiled = compile_tflite(model, Configuration())
    program = load(compiled)
    assert program.partitions == 2
    samples = random_samples(program, np.random.default_rng(0))
    actual, expected = tensorflow("on_tensorflow:compiled", compiled, samples), tensorflow(KERNELS, model, samples)
    assert worst_difference(actual, expected) < 1e-6  # dequantising, in float32


def test_cpu_operator_given_a_reshaped_operand_is_caught(tensorflow):
    """Vela 5.2.0 hands the strided slice the reshape's result in place of the input."""
    compiled = compile_tflite(tensorflow(CONVERT, "reshaped_beside_the_cpu", "int8", 0), Configuration())
    with pytest.raises(SimulationError, match=r"the CPU gives tensor \d+ the shape .*, not its own \(4, 3\)"):
        tensorflow("on_tensorflow:compiled", compiled, [[np.zeros((4, 8), np.int8)]])


def test_a_softmax_that_would_end_the_process_is_refused(tensorflow):
    model = tensorflow(CONVERT, "long_softmax", "int8", 0)
    with pytest.raises(SimulationError, match="softmax of 1,000 values"):
        tensorflow(KERNELS, model, [[np.zeros((1, 1000), np.int8)]])


def test_dropped_slice_is_caught(tensorflow):
    """Vela 5.2.0 reduces over the unsliced tensor. The model before Vela is right, so only the stream shows it."""
    model = tensorflow(CONVERT, "slice_amax", "int8", 0)
    program = load(compile_tflite(model, Configuration()))
    (sample,) = random_samples(program, np.random.default_rng(0), 1)
    right = sample[0][:, 1:, :, :-1].max(-1, keepdims=True)
    np.testing.assert_array_equal(tensorflow(KERNELS, model, [sample])[0][0], right)
    assert np.mean(program.run(sample)[0] != right) > 0.5


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        *(("kws_ref_model", 0), ("micro_speech_quantized", 0), ("person_detect", 0), ("pretrainedResnet_quant", 0)),
        *(("str_ww_ref_model", 0), ("vww_96_int8", 0), ("trained_lstm_int8", 0)),
        *(("ad01_int8", 2), ("dtln_noise_suppression", 3)),  # docs/simulator.md gives the causes
    ],
)
def test_published_model(tensorflow, shared, name, steps):
    model = (shared / "tflite" / f"{name}.tflite").read_bytes()
    assert npu_difference(tensorflow, model, Configuration(), np.random.default_rng(0)) <= steps


@pytest.mark.parametrize(
    "macs", [size if size == 256 else pytest.param(size, marks=pytest.mark.nightly) for size in U85_SIZES]
)
@pytest.mark.parametrize(
    ("name", "steps"),
    [
        *(("kws_ref_model", 0), ("micro_speech_quantized", 0), ("person_detect", 0), ("pretrainedResnet_quant", 0)),
        *(("str_ww_ref_model", 0), ("vww_96_int8", 0), ("trained_lstm_int8", 0)),
        *(("ad01_int8", 2), ("dtln_noise_suppression", 3)),  # docs/simulator.md gives the causes
    ],
)
def test_published_model_on_a_u85(tensorflow, shared, name, steps, macs):
    model, configuration = (shared / "tflite" / f"{name}.tflite").read_bytes(), Configuration(macs, family="u85")
    assert npu_difference(tensorflow, model, configuration, np.random.default_rng(0)) <= steps


@pytest.fixture
def round_once(monkeypatch):
    """Overrides the double rounding that the stream asks for, as TFLite's fully connected kernel rounds once."""
    for module in (windowed, array):
        monkeypatch.setattr(module, "Scale", lambda multiplier, shift, _, peak: Scale(multiplier, shift, NATURAL, peak))


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_fully_connected_is_within_one_step(tensorflow, activations):
    model = tensorflow(CONVERT, "dense", activations, 0)
    assert npu_difference(tensorflow, model, Configuration(), np.random.default_rng(0)) <= 1


@pytest.mark.usefixtures("round_once")
@pytest.mark.parametrize("seed", range(3))
def test_fully_connected_differs_only_in_rounding(tensorflow, seed):
    rng = np.random.default_rng(seed)
    assert npu_difference(tensorflow, tensorflow(CONVERT, "dense", "int8", seed), Configuration.draw(rng), rng) == 0


@pytest.mark.usefixtures("round_once")
@pytest.mark.parametrize("configuration", [Configuration(), Configuration(256, family="u85")], ids=["u55", "u85"])
def test_autoencoder_differs_only_in_rounding(tensorflow, shared, configuration):
    model = (shared / "tflite" / "ad01_int8.tflite").read_bytes()
    assert npu_difference(tensorflow, model, configuration, np.random.default_rng(0)) == 0


def test_state_is_reset_for_each_run(tensorflow, shared):
    model = (shared / "tflite" / "dtln_noise_suppression.tflite").read_bytes()
    program = load(compile_tflite(model, Configuration()))
    samples = random_samples(program, np.random.default_rng(0), 1) * 2
    for first, second in ([program.run(sample) for sample in samples], tensorflow(KERNELS, model, samples)):
        assert worst_difference([first], [second]) == 0


def test_person_detect_tells_the_pictures_apart(shared):
    program = load(compile_tflite((shared / "tflite" / "person_detect.tflite").read_bytes(), Configuration()))

    def sees_person(name):
        with Image.open(shared / "tflite" / "inputs" / name) as picture:
            pixels = np.asarray(picture).view(np.int8)  # the files hold the int8 input's own bytes
        absent, present = program.run([pixels.reshape(program.inputs[0].shape)])[0][0]
        return present > absent

    assert sees_person("person.bmp")
    assert not sees_person("no_person.bmp")
