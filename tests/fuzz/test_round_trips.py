"""A generated model goes into each format, and is read back."""

import pytest

from difftest.fuzz.examples import as_source
from difftest.harness.round_trips import IMPORTS
from difftest.settings import Settings

pytestmark = pytest.mark.nightly


def test_a_model_comes_back_from_each_format(runner, graph):
    results = runner.round_trips(as_source(graph("conv 0, relu 1")), Settings.of(), IMPORTS)
    assert {name: (list(each.files), each.leg["wrong"], each.leg["error"]) for name, each in results.items()} == {
        "onnx_import": (["model.onnx"], False, None),
        "tflite_import": (["model.tflite"], False, None),
    }


def test_an_output_that_is_only_rounding_noise_is_not_blamed_on_an_importer(runner):
    """The mean of a normalised row is zero, so no two float programs agree on it."""
    example = {
        "inputs": [{"shape": [1, 16, 8], "low": 0.5, "high": 4.0}],
        "steps": [
            {"kind": "layer_norm", "params": {"count": 1}, "operands": [0], "spelling": 5},
            {"kind": "adaptive_avg_pool", "params": {"size": [1]}, "operands": [1], "spelling": 7},
        ],
        "outputs": [2],
    }
    results = runner.round_trips(as_source(example), Settings.of(), IMPORTS)
    assert [(each.leg["wrong"], each.leg["error"]) for each in results.values()] == [(False, None)] * 2
