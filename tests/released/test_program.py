"""A user's script, written against the first release. It is never edited, and every later release must run it."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.exir import to_edge_transform_and_lower

import difftest

PASSES = """
    channels_last_io share_repeats keep_activations fold_pads crop_unread rank_four strided_slices unroll_recurrent
    wide_softmax wide_norms fold_scales merge_layers one_table divide_by_table arithmetic_select prelu_as_maximum
    join_convolutions shuffle_as_convolution polyphase_deconvolution resize_as_convolution argmax_on_npu split_pools
    staged_reductions products_as_convolutions scales_as_depthwise gather_taps fold_width fold_rows fold_dilation
    legal_convolutions slices_and_joins isolate_windows fuse_activations stage_constants pack_lanes share_views
    fast_copies work_in_place unpadded_storage separate_scales wide_intermediates
"""
BOARD = "--target --vela-config --system-config --memory-mode --sram-budget --flash-budget --keep-io --disable-pass"
RUNNING = "--out --jobs --no-cache --toolchain --scheduler --timeout"
FLAGS = {
    "compare": f"{BOARD} {RUNNING} --calibration --labels --tflite",
    "compile": f"{BOARD} {RUNNING} --calibration --labels",
    "run": f"{BOARD} {RUNNING} --shard --list",
    "simulate": "--input --output",
}
MACROS = """
    PTE_BYTES PTE_ATTRIBUTES SCRATCH_BYTES PLANNED_BYTES SRAM_BYTES INPUTS OUTPUTS INPUT0_RANK INPUT0_COUNT INPUT0_BYTES
    INPUT0_SHAPE INPUT0_PERMUTATION INPUT0_SCALE INPUT0_ZERO_POINT OUTPUT0_BYTES
"""
MODEL, EXAMPLE = torch.nn.Conv2d(3, 8, 3).eval(), (torch.rand(1, 3, 8, 8),)
SAMPLES = np.random.default_rng(0).random((40, 3, 8, 8), np.float32)


def test_compare_and_the_header(tmp_path):
    options = {"target": "ethos-u55-128", "memory_mode": "Shared_Sram", "sram_budget": "256K", "flash_budget": 1 << 20}
    options |= {"keep_io": False, "disable_pass": ["fast_copies"], "timeout": 600, "jobs": 2, "cache": True}
    record = difftest.compare(MODEL, EXAMPLE, calibration=SAMPLES, out=tmp_path, name="net", **options)
    assert (record["schema"], record["verdict"], record["budgets"]["sram"]["met"]) == (1, "parity", True)
    assert record["legs"]["tuned"]["cycles"] <= record["legs"]["tflite"]["cycles"]
    assert record["io"]["inputs"][0]["permutation"] == [0, 2, 3, 1]
    names = set(re.findall(r"\w+", (tmp_path / "net/model.h").read_text()))
    assert names >= {f"NET_{name}" for name in MACROS.split()}
    assert names >= {"net_pte", "net_input0_t", "net_test_input0", "net_test_output0", "net_self_test"}


def test_tuned_in_a_script():
    with difftest.tuned(MODEL, EXAMPLE, calibration=SAMPLES) as tuned:
        partitioner = EthosUPartitioner(EthosUCompileSpec("ethos-u55-128"))
        edge = to_edge_transform_and_lower(tuned.program, partitioner=[partitioner])
    assert edge.to_executorch().buffer[4:8] == b"ET12"
    assert (tuned.io["inputs"][0]["dtype"], "channels_last_io" in tuned.passes) == ("int8", True)


def test_every_pass_name_is_still_known():
    with pytest.raises(difftest.InputError, match="unknown pass 'last'"):
        difftest.compile(MODEL, EXAMPLE, disable_pass=[*PASSES.split(), "last"])


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    shown = subprocess.run([sys.executable, "-m", "difftest", command, "--help"], capture_output=True, text=True).stdout
    assert set(re.findall(r"--[\w-]+", shown)) >= set(FLAGS[command].split())
