"""Spending accuracy on the shipped suite's trained models."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import difftest
from difftest.frontends import factories
from difftest.frontends.sources import parse_model

MODELS = Path(__file__).parents[2] / "suites/models.py"
AUTOENCODER = {"model": f"{MODELS}:autoencoder", "calibration": f"{MODELS}:digit_images"}
DIGITS = {"model": f"{MODELS}:digits", "calibration": f"{MODELS}:labelled_digits"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("compressed")


@pytest.fixture(scope="module")
def default(compiled, folder):
    return compiled(**AUTOENCODER, reference=True, out=folder)


def test_it_is_quicker_and_smaller_than_tflite_at_its_accuracy_and_says_so(default):
    tuned, tflite = default["legs"]["tuned"], default["legs"]["tflite"]
    assert default["verdict"] == "parity"
    assert [key for key in ("cycles", "stream_cycles", "flash_bytes") if tuned[key] > 0.8 * tflite[key]] == []
    assert "changes the weights" in next(each["gain"] for each in tuned["kept"] if each["name"] == "coarse_weights")
    assert [point["cycles"] for point in tuned["trade_off"] if point["chosen"]] == [
        pytest.approx(tuned["cycles"], 0.02)
    ]


UNUSUAL = {
    "flipped": lambda images: images.flip(2),
    "faint": lambda images: 0.6 * images,
    "noisy": lambda images: (images + 0.3 * torch.rand_like(images)).clamp(0, 1),
    "transposed": lambda images: images.transpose(2, 3),
}
CLIPS = pytest.mark.xfail(strict=True, reason="they light pixels that no sample does, and hidden values clip")


@pytest.mark.parametrize("kind", ["flipped", "faint", "noisy", pytest.param("transposed", marks=CLIPS)])
def test_the_score_of_unusual_inputs_tracks_the_float_model(default, folder, kind):
    with factories.called(parse_model(AUTOENCODER["model"])) as (model, _), torch.no_grad():
        unusual = UNUSUAL[kind](torch.tensor(load_digits().images[:100, None] / 16, dtype=torch.float32))
        exact, got = (
            (each(unusual) - unusual.flatten(1)).square().mean(1)
            for each in (model, difftest.load(folder / "autoencoder"))
        )
    assert np.corrcoef(exact.numpy(), got.numpy())[0, 1] > 0.97
    assert float(got.mean()) == pytest.approx(float(exact.mean()), 0.1)


def test_synthetic_samples_change_no_weight(compiled):
    assert "coarse_weights" not in compiled(AUTOENCODER["model"])["legs"]["tuned"]["passes"]


def test_the_goal_and_the_bound_move_the_choice(compiled, default):
    exact, small = (
        compiled(**AUTOENCODER, **each)["legs"]["tuned"]
        for each in ({"goal": "accuracy"}, {"goal": "flash", "min_sqnr": 22})
    )
    usual = default["legs"]["tuned"]
    assert exact["sqnr_db"] > usual["sqnr_db"] > small["sqnr_db"]
    assert exact["flash_bytes"] > usual["flash_bytes"] > small["flash_bytes"]
    assert small["slices"][0]["sqnr_db"] >= 22


def test_a_loss_of_top1_is_a_bound(compiled):
    record = compiled(**DIGITS, max_loss=1)
    tuned = record["legs"]["tuned"]
    assert record["usable"]["ok"]
    assert tuned["loss"] == pytest.approx(100 * (record["float_top1"] - tuned["top1"]), abs=0.02)
    assert tuned["loss"] <= 1 + 2 * tuned["loss_error"]


def test_the_users_own_metric_is_a_bound(compiled, tmp_path):
    file = tmp_path / "metric.py"
    file.write_text(
        "def margin(outputs, labels):\n    return (outputs.argmax(-1) == labels.reshape(-1, 1)).mean()\n"
        "\nbad = lambda a, b: a.nope\n"
    )
    tuned = compiled(**DIGITS, metric=f"{file}:margin", max_loss=0.02)["legs"]["tuned"]
    assert tuned["metric"] > 0.9
    with pytest.raises(difftest.InputError, match=r"--metric bad.* raised AttributeError.* at metric\.py:4"):
        compiled(**DIGITS, metric=f"{file}:bad")


def test_a_loss_needs_answers(compiled):
    with pytest.raises(difftest.InputError, match="--max-loss needs the samples' classes"):
        compiled(**AUTOENCODER, max_loss=1)


def test_flash_bound_layers_are_named_with_what_sram_would_give(compiled, default):
    tuned = default["legs"]["tuned"]
    largest = max(tuned["layers"], key=lambda layer: layer["cycles"])
    assert (largest["bound_by"], len(largest["input_shapes"][0])) == ("flash", 2)
    [advice] = [each for each in default["advice"] if each["kind"] == "memory"]
    moved = compiled(**AUTOENCODER, reference=True, memory_mode="Sram_Only")["legs"]["tuned"]
    # A search for that board may find more.
    assert 0.3 * tuned["cycles"] < advice["cycles_saved"] <= tuned["cycles"] - moved["cycles"]
