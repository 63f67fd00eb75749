"""What the second release stored, and a script written against it. Neither is ever edited."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import difftest
from difftest.dashboard import page as dashboard
from difftest.harness.suite import read_suites
from difftest.nightly import baseline, runs
from difftest.nightly.history import Entry
from difftest.nightly.review import review
from difftest.records.files import read_records
from difftest.report.page import model_page

STORED = Path(__file__).parent / "da835ed"
PASSES = """
    unjoin shallow_masks dead_channels swap_axes sums_by_convolution integer_inputs standard_inputs log_ranges
    even_channels widen tiles prune_channels coarse_weights
"""
FLAGS = """
    --unplanned-io --preprocess --sample-range --sample-size --state --min-sqnr --max-loss --metric --goal --precision
"""
COMMANDS = {
    "compare": FLAGS,
    "compile": FLAGS,
    "nightly": "--suite --fuzz-minutes --seed --shard --baseline --history",
    "accept": "--baseline",
    "dashboard": "--out --baseline --history",
}
HEADER = """
    COUNTER_RAM_BYTES COUNTER_UNPLANNED_IO COUNTER_STATES COUNTER_STATE0_INPUT COUNTER_STATE0_OUTPUT COUNTER_TEST_STEPS
    counter_state0_first counter_reset_state counter_carry_state counter_test_steps_input0 counter_self_test_step
"""


def test_its_result_folders_give_the_outputs_that_they_gave():
    then = np.load(STORED / "outputs.npz")
    np.testing.assert_array_equal(difftest.load(STORED / "out/plain")(then["plain_input"]), then["plain"])
    stream = difftest.load(STORED / "out/counter")
    for _ in range(2):
        np.testing.assert_array_equal([stream(step) for step in then["counter_input"]], then["counter"])
        stream.reset()


@pytest.mark.parametrize("name", ["plain", "counter"])
def test_its_records_still_make_a_report(name):
    [record] = read_records(STORED / "out" / name)
    assert f"{record['legs']['tuned']['cycles']:,}" in model_page(record)


def test_its_night_baseline_history_and_findings_still_open_and_agree():
    run = runs.load(STORED / "night")
    run.check_finished()
    history = [Entry.read(file) for file in (STORED / "night/history").iterdir()]
    reviewed = review(run, baseline.read(STORED / "baseline.jsonl"), history, [])
    assert ([len(run.records), len(run.findings)], reviewed.baseline.changes) == ([3, 3], [])
    assert history[0].cases["team/plain"].tuned[:2] == ("ok", 464)
    shown = dashboard.render(reviewed)
    assert all(each["bucket"] in shown for each in run.findings)


def test_its_suite_still_reads():
    plain, stream = read_suites([STORED / "team.toml"], [])
    assert (plain.name, plain.max_cycles, plain.settings.sram_budget) == ("team/plain", 80_000, 64 << 10)
    assert (stream.name, stream.settings.reference) == ("team/stream", False)


def test_a_run_replaces_its_result_and_keeps_the_header_s_names(tmp_path):
    out = shutil.copytree(STORED / "out", tmp_path / "out")
    record = difftest.compile(
        f"{STORED / 'nets.py'}:counter", out=out, unplanned_io=True, precision="auto", goal="speed"
    )
    assert (record["usable"], record["io"]["state"]) == ({"ok": True, "reasons": []}, [[1, 1]])
    assert set(re.findall(r"\w+", (out / "counter/model.h").read_text())) >= set(HEADER.split())
    assert difftest.load(out / "counter")(torch.zeros(3, 4)).shape == (3, 8)


def test_a_loader_a_metric_and_bounds(tmp_path):
    model, x = torch.nn.Linear(16, 4).eval(), torch.randn(400, 16)
    loader = DataLoader(TensorDataset(x, model(x).detach()), batch_size=32)
    (tmp_path / "score.py").write_text("def near(outputs, labels):\n    return -abs(outputs[:, 0] - labels).mean()\n")
    options = {"metric": f"{tmp_path / 'score.py'}:near", "max_loss": 0.1, "min_sqnr": 20}
    record = difftest.compile(model, (x[:1],), calibration=loader, **options)
    tuned = record["legs"]["tuned"]
    assert (record["usable"]["ok"], 0 < tuned["loss"] < 0.1, tuned["sqnr_db"] > 20) == (True, True, True)


def test_every_pass_name_is_still_known():
    with pytest.raises(difftest.InputError, match="unknown pass 'last'"):
        difftest.compile(f"{STORED / 'nets.py'}:plain", disable_pass=[*PASSES.split(), "last"])


@pytest.mark.parametrize("command", COMMANDS)
def test_flags(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    shown = subprocess.run([sys.executable, "-m", "difftest", command, "--help"], capture_output=True, text=True).stdout
    assert set(re.findall(r"--[\w-]+", shown)) >= set(COMMANDS[command].split())
