from pathlib import Path

import pytest

from difftest import adapt
from difftest.backends import streams
from difftest.dashboard import passes_page
from difftest.nightly import baseline
from difftest.passes import PASSES


@pytest.fixture(scope="module")
def committed():
    return passes_page.committed() or pytest.skip("results/baseline.jsonl is absent; `difftest accept` makes it")


def test_the_page_is_current(committed):
    hint = "run `python -m difftest.dashboard.passes_page`"
    assert passes_page.PAGE.read_text(encoding="utf-8") == passes_page.render(*committed), hint


def test_every_pass_is_kept_on_some_case(committed):
    records = [record for each in committed for record in each]
    assert [each.name for each in PASSES if not passes_page.keeping(each.name, records)] == []


def test_each_pass_has_its_identity_cause_and_figures():
    text = passes_page.render(baseline.read(Path(__file__).parents[1] / "released/v1/baseline.jsonl"))
    assert (
        text.count("**Identity:**") == text.count("**Cause:**") == len(PASSES) + len(adapt.NAMES) + len(streams.NAMES)
    )
    assert "| [`fold_width`](#fold_width) | 1 | `conv_rgb` |" in text
    assert "| `stock` | 0 | 34,955 |" in text
