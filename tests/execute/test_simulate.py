"""The `simulate` command, and what it refuses."""

import numpy as np
import pytest

from difftest.errors import InputError
from difftest.execute.load import load
from difftest.execute.simulate import simulate
from difftest.formats.commands import operations, read_payload
from difftest.formats.tflite import TfliteFile

from .vela import Configuration, compile_tflite


@pytest.fixture(scope="module")
def model(tensorflow):
    return tensorflow("tflite_graphs:convert", "conv", "int8", 0)


@pytest.fixture(scope="module")
def compiled(model):
    return compile_tflite(model, Configuration())


@pytest.fixture
def sample(compiled):
    return np.random.default_rng(0).integers(-128, 128, load(compiled).inputs[0].shape, np.int8)


@pytest.fixture
def refusal(tmp_path):
    """The message for a program and inputs, once it is seen that an earlier output survives."""

    def run(program, *inputs):
        (tmp_path / "program").write_bytes(program)
        paths = [tmp_path / f"{index}.npy" for index in range(len(inputs))]
        for path, content in zip(paths, inputs, strict=True):
            path.write_bytes(content) if isinstance(content, bytes) else np.save(path, content)
        (tmp_path / "out.npz").write_text("earlier")
        with pytest.raises(InputError) as caught:
            simulate(tmp_path / "program", paths, tmp_path / "out.npz")
        assert (tmp_path / "out.npz").read_text() == "earlier"
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return run


def test_outputs_are_saved_under_the_name_given(tensorflow, tmp_path, model, compiled, sample):
    (tmp_path / "a model").write_bytes(compiled)
    np.save(tmp_path / "x.npy", np.asfortranarray(sample))
    simulate(tmp_path / "a model", [tmp_path / "x.npy"], tmp_path / "new" / "result")
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["result"]
    with np.load(tmp_path / "new" / "result") as saved:
        assert saved.files == ["arr_0"]
        np.testing.assert_array_equal(
            saved["arr_0"], tensorflow("on_tensorflow:kernels", model, [[sample]])[0][0], strict=True
        )


def test_wrong_inputs(refusal, compiled, sample):
    assert "takes 1 input(s)" in refusal(compiled, sample, sample)
    assert f"but is int8 {list(sample.shape[1:])}" in refusal(compiled, sample[0])
    assert "but is float32" in refusal(compiled, sample.astype(np.float32))
    assert "not a complete .npy" in refusal(compiled, b"1, 2, 3")
    assert "not a complete .npy" in refusal(compiled, b"")
    assert "not a complete .npy" in refusal(compiled, np.array([{}]))


def test_wrong_programs(refusal, model, compiled, sample):
    assert "no Ethos-U command stream" in refusal(model, sample)
    assert "truncated" in refusal(compiled[: len(compiled) // 2], sample)
    assert "neither" in refusal(b"", sample)


def test_every_truncation_is_refused(compiled):
    for length in [*range(0, len(compiled), 61), len(compiled) - 4]:
        with pytest.raises(InputError):
            load(compiled[:length])


def test_damaged_weights_do_not_end_the_process(refusal, compiled, sample):
    file = TfliteFile(compiled)
    payload, constants = (file.data(index) for index in file.operators[0].inputs[:2])
    assert any(command.name == "NPU_OP_CONV" for command in operations(read_payload(payload)))
    assert "weight stream is damaged" in refusal(compiled.replace(constants, b"\xf6" * len(constants)), sample)


def test_paths_that_cannot_be_used(tmp_path, compiled):
    program = tmp_path / "program"
    program.write_bytes(compiled)
    with pytest.raises(InputError, match=r"cannot read .*absent"):
        simulate(program, [tmp_path / "absent.npy"], tmp_path / "out.npz")
    with pytest.raises(InputError, match="would overwrite"):
        simulate(program, [], program)
    with pytest.raises(InputError, match="is a folder"):
        simulate(program, [], tmp_path)
