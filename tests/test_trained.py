"""MLPerf Tiny's four networks: their targets, and the price of their advice."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from difftest.frontends import factories
from difftest.harness.suite import read_suites

pytestmark = pytest.mark.nightly
TARGETS = {"keywords": (0.70, 1.00), "images": (0.92, 0.75), "wake_words": (0.70, 0.60), "anomalies": (0.55, 0.55)}


@pytest.fixture(scope="module")
def members(shared):
    return {each.source.name: each for each in read_suites([Path(__file__).parents[1] / "suites/mlperf-tiny.toml"], [])}


@pytest.fixture(scope="module")
def outcomes(runner, members):
    return {name: runner.submit(each.source, each.settings, header=True) for name, each in members.items()}


@pytest.mark.parametrize("name", TARGETS)
def test_it_meets_its_targets(outcomes, name):
    record, (cycles, flash) = outcomes[name].result().record, TARGETS[name]
    tuned, tflite = record["legs"]["tuned"], record["legs"]["tflite"]
    assert (record["verdict"], record["usable"]["ok"]) == ("parity", True)
    assert tuned["cycles"] <= cycles * tflite["cycles"]
    assert tuned["stream_cycles"] < tflite["stream_cycles"]
    assert tuned["flash_bytes"] <= flash * tflite["flash_bytes"]


@pytest.mark.parametrize("name", ["keywords", "images"])
def test_top1_is_within_a_point_of_tflite(outcomes, name):
    record = outcomes[name].result().record
    tuned, tflite = record["legs"]["tuned"], record["legs"]["tflite"]
    assert record["samples"]["evaluation"] >= 300
    behind, error = 100 * (tflite["top1"] - tuned["top1"]), math.hypot(tuned["loss_error"], tflite["loss_error"])
    if name == "images" and 1 < behind < 1 + 2 * error:
        pytest.xfail(f"an open gap on some processors: {behind:.1f} points behind; docs/results.md has the cause")
    assert tuned["top1"] >= tflite["top1"] - 0.01


def test_anomalies_waits_for_flash(outcomes):
    record = outcomes["anomalies"].result().record
    assert {each["bound_by"] for each in record["legs"]["tuned"]["layers"] if each["cycles"] > 5000} == {"flash"}
    assert next(each["cycles_saved"] for each in record["advice"] if each["kind"] == "memory") > 0


@pytest.mark.parametrize("name", ["keywords", "images"])
def test_half_a_point_of_top1_is_kept(compiled, members, name):
    data = members[name].settings.data
    record = compiled(members[name].source.argument, calibration=data.calibration, labels=data.labels, max_loss=0.5)
    tuned = record["legs"]["tuned"]
    assert tuned["loss"] <= 0.5 + 2 * tuned["loss_error"]


@pytest.mark.parametrize("name", ["keywords", "images"])
def test_the_top_advice_saves_what_it_quotes(compiled, members, outcomes, name):
    record = outcomes[name].result().record
    advice = record["advice"][0]
    assert advice["kind"] == "input"
    height, width = advice["to"]
    samples = np.load(members[name].settings.data.calibration)[..., :height, :width].astype(np.float32)
    with factories.called(members[name].source) as (model, _):
        model[-1][0] = nn.AdaptiveAvgPool2d(1)
        smaller = compiled(model, torch.from_numpy(samples[:1]), calibration=samples, reference=True)
    saved = record["legs"]["tuned"]["cycles"] - smaller["legs"]["tuned"]["cycles"]
    assert saved == pytest.approx(advice["cycles_saved"], rel=0.1)
