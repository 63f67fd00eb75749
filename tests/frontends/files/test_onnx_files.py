"""ONNX files, from their bytes to `difftest.load`."""

import copy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import difftest
from difftest.errors import InputError
from difftest.ir import ops

STREAMING = """(float[batch, 4] x, float[1, batch, 8] h) => (float[batch, 2] y, float[1, batch, 8] next) {
    step = Unsqueeze(x, zero)
    all, next = GRU <hidden_size = 8, linear_before_reset = 1> (step, w, r, , , h)
    last = Squeeze(next, zero)
    y = MatMul(last, dense)
}"""


def saved(model, folder):
    onnx.save(model, path := folder / "net.onnx")
    return path


def run(path, *inputs):
    """As the file is written. ONNX Runtime's fused int8 kernels saturate on a processor that has no VNNI."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def test_a_float_file_is_compared_in_its_own_layout(compiled, small_onnx, tmp_path):
    path = saved(small_onnx, tmp_path)
    record = compiled(path, calibration=noise(64, 3, 10, 10), reference=True, runtime="tflm", out=tmp_path)
    assert (record["verdict"], record["format"], sorted(record["legs"])) == ("parity", "onnx", ["tflite", "tuned"])
    assert "There is no stock leg" in (tmp_path / "net/report.html").read_text()
    [expected] = run(path, x := noise(1, 3, 10, 10))
    np.testing.assert_allclose(difftest.load(tmp_path / "net")(x), expected, atol=0.08 * np.abs(expected).max())


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.rest = iter(noise(32, 1, 3, 10, 10))

    def get_next(self):
        return next(({"x": x} for x in self.rest), None)


@pytest.mark.parametrize(
    ("activations", "weights", "per_channel"), [("QInt8", "QInt8", True), ("QUInt8", "QUInt8", False)]
)
def test_a_qdq_file_keeps_its_numbers(compiled, small_onnx, tmp_path, activations, weights, per_channel):
    types = {"activation_type": quantization.QuantType[activations], "weight_type": quantization.QuantType[weights]}
    path = tmp_path / "qdq.onnx"
    quantization.quantize_static(saved(small_onnx, tmp_path), path, Samples(), per_channel=per_channel, **types)
    record = compiled(path, runtime="tflm", out=tmp_path)
    assert (record["usable"]["ok"], record["legs"]["tuned"]["cpu_ops"]) == (True, [])
    program, step = difftest.load(tmp_path / "qdq"), record["io"]["outputs"][0]["scale"]
    assert np.mean([np.abs(program(x) - run(path, x)[0]) for x in noise(16, 1, 3, 10, 10)]) < step / 4


def test_state_is_paired_and_carried(compiled, onnx_model, tmp_path):
    path = saved(onnx_model(STREAMING, zero=[0], w=(1, 24, 4), r=(1, 24, 8), dense=(8, 2)), tmp_path)
    record = compiled(path, calibration=noise(12, 20, 1, 4), runtime="c", out=tmp_path)
    assert (record["usable"]["ok"], record["io"]["state"]) == (True, [[1, 1]])
    program, state = difftest.load(tmp_path / "net"), np.zeros((1, 1, 8), np.float32)
    for frame in noise(10, 1, 4):
        expected, state = run(path, frame, state)
        np.testing.assert_allclose(program(frame), expected, atol=0.06)


def test_arithmetic_on_shapes_is_folded_once_the_samples_fix_them(read, onnx_model, tmp_path):
    text = """(float[batch, 2, time] x) => (float[batch, size] y) {
        shape = Shape(x)
        length = Gather(shape, two)
        doubled = Mul(length, two)
        sizes = Concat <axis = 0> (rest, doubled)
        y = Reshape(x, sizes)
    }"""
    content = onnx_model(text, two=[2], rest=[-1]).SerializeToString()
    with pytest.raises(InputError, match=r"the input x has the dynamic shape \[1, 2, time\]"):
        read(content)
    np.save(samples := tmp_path / "samples.npy", noise(8, 2, 7))
    graph = read(content, calibration=samples).graph
    assert [(type(node), node.shape) for node in graph.nodes] == [(ops.Input, (1, 2, 7)), (ops.Reshape, (1, 14))]


@pytest.mark.parametrize("opset", [9, 10, 11])
def test_negative_axes_are_read_in_opsets_from_before_they_were_allowed(read, onnx_model, opset):
    text = """(float[1, 2] x) => (float[1, 2] y) {
        column = Unsqueeze <axes = [-1]> (x)
        negated = Neg(column)
        pairs = Concat <axis = -1> (column, negated)
        first, second = Split <axis = -1> (pairs)
        y = Squeeze <axes = [-1]> (second)
    }"""
    model = read(onnx_model(text, opset).SerializeToString())
    assert model.run([np.array([[[1, 2]]], np.float32)])[0].tolist() == [[[-1, -2]]]


def test_constants_are_folded_by_the_rules_of_the_files_own_opset(read, onnx_model):
    text = """(float[1, 4] x) => (float[1, 2] y) {
        row = Unsqueeze <axes = [0]> (offsets)
        part = Slice <starts = [1], ends = [3], axes = [1]> (row)
        half = Slice <starts = [0], ends = [2], axes = [1]> (x)
        y = Add(half, part)
    }"""
    model = read(onnx_model(text, 9, offsets=np.arange(4, dtype=np.float32)).SerializeToString())
    assert model.run([np.zeros((1, 1, 4), np.float32)])[0].tolist() == [[[1, 2]]]


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ('["volume"] y = Det(x)', 17, "we do not know the operator Det at the node 'volume'"),
        ("y = my.ops.Warp(x)", 17, "we do not know the operator my.ops.Warp at the node 'y'"),
        ("y = Relu(x)", 8, "it has opset 8, and we read 9 to"),
        ("y = Relu(absent)", 17, "cannot read Relu at the node 'y', so the file may be damaged"),
        (
            "y = Loop <body = b (int64 i, bool c, float[3, 3] a) => (bool c, float[3, 3] z) { z = Relu(a) }> (, , x)",
            17,
            "control flow, Loop at the node 'y'",
        ),
    ],
)
def test_what_cannot_be_taken_is_named(read, onnx_model, body, opset, message):
    with pytest.raises(InputError, match=message):
        read(onnx_model(f"(float[3, 3] x) => (float[3, 3] y) {{ {body} }}", opset).SerializeToString())


def with_external_data(model, folder, location):
    folder.mkdir()
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 100}
    onnx.save(copy.deepcopy(model), path := folder / "net.onnx", **external)
    stored = onnx.load(path, load_external_data=False)
    for entry in (each for tensor in stored.graph.initializer for each in tensor.external_data):
        entry.value = location if entry.key == "location" else entry.value
    path.write_bytes(stored.SerializeToString())
    return path


def test_external_data_is_read_from_beside_the_file(read, small_onnx, tmp_path):
    path = with_external_data(small_onnx, tmp_path / "model", "weights.bin")
    x = [noise(1, 1, 3, 10, 10)]
    assert np.array_equal(read(path).run(x), read(small_onnx.SerializeToString()).run(x))
    (data := path.with_name("weights.bin")).write_bytes(data.read_bytes()[:100])
    with pytest.raises(InputError, match="missing, cut short or no plain file"):
        read(path)


@pytest.mark.parametrize("location", ["../weights.bin", "{elsewhere}", "link.bin"])
def test_external_data_is_read_from_nowhere_else(read, small_onnx, tmp_path, location):
    elsewhere = tmp_path / "weights.bin"
    path = with_external_data(small_onnx, tmp_path / "model", location.format(elsewhere=elsewhere))
    path.with_name("weights.bin").rename(elsewhere)
    path.with_name("link.bin").symlink_to(elsewhere)
    with pytest.raises(InputError, match="is not beside it, and so is not read"):
        read(path)


def library_cases():
    """The onnx package's own cases, with all inputs but the first as constants."""
    for folder in sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()):
        model = onnx.load(folder / "model.onnx")
        if all(port.type.HasField("tensor_type") for port in model.graph.input):
            for place, port in enumerate(model.graph.input[1:], 1):
                model.graph.initializer.append(onnx.load_tensor(folder / f"test_data_set_0/input_{place}.pb"))
                model.graph.initializer[-1].name = port.name
            yield folder.name, model.SerializeToString()


@pytest.mark.nightly
def test_the_librarys_own_cases_agree_or_are_refused(read):
    agreed, differing = 0, []
    for name, content in library_cases():
        try:
            read(content)
            agreed += 1
        except InputError as error:
            differing += [f"{name}: {error}"] if "differs from" in str(error) else []
    assert differing == []
    assert agreed >= 900
