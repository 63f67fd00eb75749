"""A team's own models in the nightly run and in pytest."""

import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from difftest.errors import InputError
from difftest.harness.runner import Runner
from difftest.harness.suite import read_suites

MODEL = """
import torch

def dense():
    layers = torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 8)
    return torch.nn.Sequential(*layers), torch.randn(1, 32)
"""
SUITE = '[defaults]\ncompare = false\n\n[[model]]\nmodel = "nets.py:dense"\ncalibration = "samples.npy"\n'


@pytest.fixture
def suite(tmp_path, runner, monkeypatch):
    monkeypatch.setattr(Runner, "start", lambda *_: nullcontext(runner))
    (tmp_path / "nets.py").write_text(MODEL)
    np.save(tmp_path / "samples.npy", np.random.default_rng(0).normal(size=(200, 32)))

    def write(more="", text=SUITE):
        (tmp_path / "team.toml").write_text(text + more, encoding="utf-8")
        return tmp_path / "team.toml"

    return write


@pytest.mark.parametrize("accepted", [True, False], ids=["against the baseline", "against the last run"])
def test_lost_accuracy_is_a_regression_at_the_top_of_the_page(difftest, suite, accepted):
    night = "nightly team/* --suite team.toml --fuzz-minutes 0"
    suite('goal = "accuracy"\n')
    assert difftest(night)[0] == 0
    assert not accepted or difftest("accept out")[0] == 0
    suite("min_sqnr = 20\n")
    status, printed = difftest(night)
    assert (status, bool(re.search(r"regression +team/dense: .*SQNR \d", printed))) == (1, True)
    page = Path("out/index.html").read_text(encoding="utf-8")
    assert page.index("✕ 1 regression") < page.index("team/dense") < page.index("<h2>Trained models")


def test_a_missed_bound_or_a_broken_model_fails_the_run_and_stops_no_other(difftest, suite):
    suite('max_cycles = 10\n\n[[model]]\nmodel = "nets.py:absent"\n')
    status, printed = difftest("nightly team/* --suite team.toml --fuzz-minutes 0")
    assert (status, "over max_cycles, 10" in printed, "team/absent" in printed) == (1, True, True)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("sram_budgets = 1", "model 1: there is no key 'sram_budgets'; did you mean 'sram_budget'"),
        ('min_sqnr = "20"', "min_sqnr takes int or float"),
        ('labels = "gone.csv"', "cannot read"),
        ("state = [1]", 'state takes a list of str, each an input and an output as in "1=1"'),
        ("disable_pass = [[]]", "disable_pass takes a list of str"),
        ('[[model]]\nmodel = "nets.py:dense"', "two models are called team/dense"),
        ("[[models]]", "but this has 'models'"),
        ("goal = fast", "is not TOML"),
    ],
)
def test_a_mistake_in_a_suite_is_named(suite, more, message):
    with pytest.raises(InputError, match=message):
        read_suites([suite(more)], [])


def test_a_suite_saved_on_windows_reads_the_same(suite):
    assert read_suites([suite(text="\ufeff" + SUITE.replace("\n", "\r\n"))], []) == read_suites([suite()], [])


def test_a_suite_whose_models_are_absent_is_left_out_with_a_note(suite):
    notes = []
    assert read_suites([suite(text=f'only_if_present = "elsewhere"\n{SUITE}')], notes) == []
    assert notes == ["The suite team.toml is left out, since there is no elsewhere."]


def test_pytest_collects_a_suite_as_parity_tests(pytester, suite):
    path = suite('\n[[model]]\nmodel = "nets.py:dense"\nname = "tight"\nflash_budget = "1K"\n')
    result = pytester.runpytest_subprocess("-m", "parity", path)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*team/tight: * over the flash budget of 1,024*"])


@pytest.mark.nightly
def test_pytest_takes_a_target(pytester, suite):
    path = suite('\n[[model]]\nmodel = "nets.py:dense"\nname = "tight"\nflash_budget = "1K"\n')
    result = pytester.runpytest_subprocess("-k", "tight", "--difftest-target", "ethos-u85-256", path)
    result.stdout.fnmatch_lines(["Reproduce with: *--target ethos-u85-256*"])
    result = pytester.runpytest_subprocess("--difftest-target", "u85", path)
    result.stderr.fnmatch_lines(["*unknown target 'u85'*"])
