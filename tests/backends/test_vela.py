import io
import sys
import tempfile

import numpy as np
import pytest
import torch
from torch import nn

from difftest.backends.vela import VelaError, compile_model
from difftest.targets.target import TARGETS, Target

TARGET = Target.named()


@pytest.fixture(scope="module")
def dumped(tmp_path_factory):
    """What ExecuTorch gave Vela for a convolution in PyTorch's layout, and what it got back."""
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
    from executorch.exir import to_edge_transform_and_lower
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    torch.manual_seed(0)
    folder, example = tmp_path_factory.mktemp("dump"), (torch.randn(1, 3, 8, 8),)
    spec = EthosUCompileSpec(TARGET.name).dump_intermediate_artifacts_to(str(folder))
    quantizer = EthosUQuantizer(spec).set_global(get_symmetric_quantization_config())
    module = prepare_pt2e(torch.export.export(nn.Conv2d(3, 8, 3).eval(), example).module(check_guards=False), quantizer)
    module(*example)
    program = torch.export.export(convert_pt2e(module), example)
    to_edge_transform_and_lower(program, partitioner=[EthosUPartitioner(spec)])
    return (folder / "out.tosa").read_bytes(), np.load(folder / "output" / "out_vela.npz")


@pytest.fixture
def tosa(dumped):
    return dumped[0]


@pytest.mark.parametrize("layers", [True, False])
def test_program_is_the_one_that_executorch_gets(dumped, layers):
    tosa, expected = dumped
    result = compile_model(tosa, "tosa", TARGET, layers=layers)
    got = np.load(io.BytesIO(result.output))
    for key in ("cmd_data", "weight_data", "scratch_shape", "input_offset", "output_offset"):
        assert np.array_equal(got[key], expected[key])
    assert result.sram_bytes == expected["scratch_shape"][0]
    assert result.macs == 6 * 6 * 8 * 27
    assert bool(result.layers) == layers


def test_layers_add_up_and_are_named_after_their_source(tosa):
    result = compile_model(tosa, "tosa", TARGET)
    assert sum(layer.cycles for layer in result.layers) == result.cycles
    assert len(result.layers) > 3  # Vela splits the input's transpose in two.
    assert all(layer.op.lower() in layer.name for layer in result.layers)


@pytest.mark.parametrize("name", TARGETS)
def test_every_target_compiles(tosa, name):
    result = compile_model(tosa, "tosa", Target.named(name), layers=False)
    assert min(result.cycles, result.flash_bytes) > 0


def test_a_published_model_has_its_published_figures(shared, capfd):
    result = compile_model((shared / "tflite" / "kws_ref_model.tflite").read_bytes(), "tflite", TARGET)
    assert (result.cycles, round(result.sram_bytes / 1024, 1)) == (89_900, 21.7)
    assert sum(layer.cycles for layer in result.layers) == result.cycles
    assert "dynamic signature" in result.log  # Printed by native code.
    assert capfd.readouterr() == ("", "")


def test_spaces_a_byte_order_mark_and_crlf_change_nothing(tosa, tmp_path, monkeypatch):
    folder = tmp_path / "my files"
    folder.mkdir()
    config = folder / "my board.ini"
    config.write_text(TARGET.config_text, encoding="utf-8-sig", newline="\r\n")
    expected = compile_model(tosa, "tosa", TARGET).layers
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert compile_model(tosa, "tosa", Target.named(config=config)).layers == expected


def test_failure_has_velas_message_and_leaves_no_trace(tosa, capfd):
    with pytest.raises(VelaError, match="unrecognized arguments: --no-such-flag"):
        compile_model(tosa, "tosa", TARGET, ["--no-such-flag"])
    with pytest.raises(VelaError, match="arena_cache_size"):
        compile_model(tosa, "tosa", TARGET, ["--arena-cache-size=-1"])
    with pytest.raises(VelaError, match=r"not a \.tflite"):
        compile_model(tosa, "tflite", TARGET)
    assert capfd.readouterr() == ("", "")


def test_recursion_limit_is_restored(tosa):
    limit = sys.getrecursionlimit()
    compile_model(tosa, "tosa", TARGET, [f"--recursion-limit={limit + 1}"])
    assert sys.getrecursionlimit() == limit
