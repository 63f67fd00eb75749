"""Files from TensorFlow's own converter, from their bytes to `difftest.load`."""

import numpy as np
import pytest

import difftest
from difftest.errors import InputError
from difftest.execute.tflite import load_kernels
from difftest.formats.tflite import TfliteFile
from difftest.frontends.files.tflite import reader
from difftest.frontends.sources import Preparation, parse_model
from difftest.ir import build, ops
from difftest.ir.evaluate import evaluate

FORMS = "float", "float16", "dynamic", "int8", "per_tensor", "uint8", "float_ends", "16x8"
MODELS = "swishes", "decoder", "attention", "causal", "moves", "unrolled_gru", "variable", "explicit_state"
nightly = pytest.mark.nightly


@pytest.fixture
def file(converted, tmp_path):
    def write(name, form):
        (path := tmp_path / f"{name}.tflite").write_bytes(converted(name, form))
        return path

    return write


def kinds(model):
    return {type(node) for node in model.graph.nodes}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read_and_only_an_integer_one_is_its_own_reference(read, converted, form):
    model = read(converted("causal", form))
    assert (model.integer_file is not None) == model.graph.came_quantised == (form not in FORMS[:3])


@pytest.mark.parametrize("form", ["float", pytest.param("int8", marks=nightly)])
@pytest.mark.parametrize("name", MODELS)
def test_each_model_is_read_with_no_operator_left_opaque(read, converted, name, form):
    assert ops.Opaque not in kinds(read(converted(name, form)))


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("blocks", {ops.Prelu}), ("swishes", {ops.Silu, ops.Hardswish}), ("attention", {ops.LayerNorm, ops.Gelu})],
)
def test_what_the_converter_spelled_out_is_recognised(read, converted, name, wanted):
    assert wanted <= kinds(read(converted(name, "float")))


def test_a_clamp_that_only_rare_values_reach_is_no_part_of_a_norm(read, converted):
    model = read(converted("clipped_norm", "float"))
    spikes = np.zeros((1, 2, 64), np.float32)
    spikes[0, :, 0] = 10, -10
    [result] = evaluate(model.graph, [spikes])
    assert ops.LayerNorm in kinds(model)
    assert (result.min(), result.max()) == (-5, 5)


def test_a_dilation_that_was_spelled_through_the_batch_is_recognised(read, converted):
    graph = read(converted("decoder", "int8", None)).graph
    assert any(isinstance(node, ops.Conv) and node.dilation == (2, 2) for node in graph.nodes)


def test_a_wrong_reading_is_caught_at_its_operator(read, converted, monkeypatch):
    monkeypatch.setitem(reader._HANDLERS, "ADD", lambda call: build.binary(ops.Sub, *call.inputs))
    with pytest.raises(InputError, match=r"our reading of ADD at the node .* differs from LiteRT's"):
        read(converted("blocks", "float"))


@pytest.mark.parametrize(
    ("name", "message"), [("looped_gru", "control flow, WHILE at the node"), ("custom", "custom operator Atanh at")]
)
def test_what_cannot_run_on_the_npu_is_refused_by_name(read, converted, name, message):
    with pytest.raises(InputError, match=message):
        read(converted(name, "float"))


def test_dynamic_axes_are_fixed_by_the_samples(read, converted, tmp_path):
    content = converted("any_size", "float")
    with pytest.raises(InputError, match=r"dynamic shape \[1, \?, \?, 4\]"):
        read(content)
    np.save(samples := tmp_path / "samples.npy", np.zeros((8, 6, 10, 4), np.float32))
    assert read(content, calibration=samples).graph.inputs[0].shape == (1, 6, 10, 4)
    assert read(content, preparation=Preparation(size=(5, 7))).graph.inputs[0].shape == (1, 5, 7, 4)


def test_a_keras_file_gets_two_lines_that_convert_it(tensorflow, tmp_path):
    path = tmp_path / "it's mine.keras"
    tensorflow("keras_files:save", path)
    with pytest.raises(InputError, match="is a Keras model") as raised:
        parse_model(str(path))
    lines = str(raised.value).splitlines()[1:]
    tensorflow("keras_files:execute", "\n".join(lines), tmp_path)
    assert (len(lines), parse_model(str(tmp_path / "it's mine.tflite")).format) == (2, "tflite")


def ends(content):
    return [(each.dtype, each.shape, each.scale, each.zero_point) for side in TfliteFile(content).io() for each in side]


def codes_for(file, count):
    [port], _ = TfliteFile(file.read_bytes()).io()
    spread = np.random.default_rng(1).normal(size=(count, *port.shape[1:])) / port.scale + port.zero_point
    return spread.round().clip(np.iinfo(port.dtype).min, np.iinfo(port.dtype).max).astype(port.dtype)


def on_litert(file, codes):
    """The real values that the file itself gives, and their step."""
    kernels, (_, [port]) = load_kernels(file.read_bytes()), TfliteFile(file.read_bytes()).io()
    results = np.concatenate([kernels.run([each[None]])[0] for each in codes])
    return (results - np.float32(port.zero_point)) * port.scale, port.scale


@pytest.mark.parametrize("form", ["int8", "uint8", pytest.param("16x8", marks=nightly)])
def test_an_integer_file_drops_into_the_same_firmware(compiled, file, tmp_path, form):
    path = file("decoder", form)
    record = compiled(path, reference=True, out=tmp_path / "out")
    assert (record["verdict"], record["usable"]["ok"], record["format"]) == ("parity", True, "tflite")
    assert (record["legs"]["tuned"]["cpu_ops"], "stock" in record["legs"]) == ([], False)
    theirs, own = ({(x["module"], x["op"]) for x in record["legs"][leg]["layers"]} for leg in ("tflite", "tuned"))
    assert "conv_2d" in {op for _, op in theirs & own}
    assert "as accurate as your file" in (tmp_path / "out/decoder/report.html").read_text()
    ours = tmp_path / "out/decoder/model_vela.tflite"
    assert ends(ours.read_bytes()) == ends(path.read_bytes())
    expected, step = on_litert(path, codes := codes_for(path, 16))
    for program in (difftest.load(ours.parent), difftest.load(ours)):
        assert np.abs(program(codes) - expected).mean() < max(step, np.abs(expected).max() / 200)
    with pytest.raises(InputError, match="Vela has already compiled it"):
        compiled(ours)
    with pytest.raises(InputError, match="has not been compiled for the NPU"):
        difftest.load(path)


@pytest.mark.parametrize("runtime", ["c", "executorch"])
def test_the_other_runtimes_keep_unsigned_ends(compiled, file, tmp_path, runtime):
    path = file("blocks", "uint8")
    record = compiled(path, runtime=runtime, out=tmp_path / "out")
    assert [each["dtype"] for side in ("inputs", "outputs") for each in record["io"][side]] == ["uint8", "uint8"]
    expected, step = on_litert(path, codes := codes_for(path, 16))
    assert np.abs(difftest.load(tmp_path / "out/blocks")(codes) - expected).mean() < step


@pytest.mark.parametrize(("keep_io", "dtype"), [(False, "int8"), (True, "float32")])
def test_float_ends_become_integers_unless_they_are_kept(compiled, file, tmp_path, keep_io, dtype):
    record = compiled(file("blocks", "float_ends"), keep_io=keep_io, reference=True, out=tmp_path / "out")
    assert (record["verdict"], record["usable"]["ok"]) == ("parity", True), record["reason"]
    assert [end[0] for end in ends((tmp_path / "out/blocks/model_vela.tflite").read_bytes())] == [dtype, dtype]


@pytest.mark.parametrize("form", ["float_ends", pytest.param("float", marks=nightly)])
def test_a_variable_is_carried_from_its_first_value(compiled, file, tmp_path, form):
    record = compiled(path := file("variable", form), reference=True, out=tmp_path / "out")
    assert (record["verdict"], record["io"]["state"]) == ("parity", [[1, 1]]), record["reason"]
    program, kernels = difftest.load(tmp_path / "out/variable"), load_kernels(path.read_bytes())
    kernels.keeps_variables = True
    frames = np.random.default_rng(0).normal(0, 0.7, (6, 1, 1, 6)).astype(np.float32)
    np.testing.assert_allclose([program(x) for x in frames], [kernels.run([x])[0] for x in frames], atol=0.1)


CONVERTED = [(name, form) for name in MODELS if name not in ("moves", "variable") for form in ("float", "int8")]


@nightly
@pytest.mark.parametrize(
    ("name", "form"), [*CONVERTED, ("decoder", "16x8"), ("causal", "16x8"), ("explicit_state", "16x8")]
)
def test_converted_models_are_at_parity(compiled, file, name, form):
    record = compiled(file(name, form), reference=True, advice=False)
    assert (record["verdict"], record["legs"]["tuned"]["cpu_ops"]) == ("parity", []), record["reason"]


def test_a_wide_transposed_convolution_reads_all_16_bits(compiled, file):
    record = compiled(file("odd_upsampling", "16x8"), advice=False)
    assert record["legs"]["tuned"]["sqnr_db"] > 70


@pytest.mark.parametrize("runtime", ["tflm", pytest.param("executorch", marks=nightly)])
def test_wide_sums_of_unequal_scales_are_right(compiled, file, runtime):
    """It is slower than the file, whose tanh and sigmoid need no table: see docs/limits.md."""
    record = compiled(file("unrolled_gru", "16x8"), reference=True, runtime=runtime, advice=False)
    assert [name for name, axis in record["axes"].items() if axis["status"] == "behind"] == ["cycles"]
    assert record["legs"]["tuned"]["sqnr_db"] > 80
