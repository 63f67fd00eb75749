"""The dashboard of a whole night, with trained models, a failed one and findings, at both widths."""

import copy
import re
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from difftest.dashboard.page import render
from difftest.judging.gaps import known_gaps
from difftest.legs.result import failed
from difftest.nightly import baseline, runs
from difftest.nightly.review import review

ROWS = "#table tbody th"
PLACE = "[Math.round(scrollY), Math.round(document.querySelector('.tall').scrollTop)]"


@pytest.fixture(scope="module")
def night():
    run = runs.load(baseline.committed("ethos-u55-128"))
    broken = copy.deepcopy(next(each for each in run.records if "suite" in each))
    broken |= {"case": "team/broken", "suite": "team", "verdict": "error", "axes": {}}
    broken["legs"]["tuned"] = failed("load", "no such file").leg
    findings = runs.load(Path(__file__).parents[1] / "released/da835ed/night").findings
    return review(replace(run, records=[*run.records, broken], findings=findings), run.records, [], [])


@pytest.fixture(scope="module")
def address(night, tmp_path_factory):
    (file := tmp_path_factory.mktemp("night") / "index.html").write_text(render(night), encoding="utf-8")
    return file.as_uri()


@pytest.fixture
def page(browser, address, viewport):
    page, faults = browser.new_page(viewport=viewport), []
    page.on("pageerror", lambda error: faults.append(error))
    page.goto(address)
    yield page
    page.close()
    assert faults == []


def test_the_counts_at_parity_lead_and_each_count_says_what_it_counts(page, night):
    corpus = [each["verdict"] for each in night.run.records if "suite" not in each]
    trained = [each["verdict"] for each in night.run.records if "suite" in each]
    expect(page.locator("#standing")).to_be_in_viewport(ratio=1)
    page.locator("[name=verdict]").select_option("parity")
    for verdicts, noun in ((corpus, "corpus cases"), (trained, "trained models")):
        for place in ("#standing", "#count"):
            expect(page.locator(place)).to_contain_text(f"{verdicts.count('parity')} of {len(verdicts)} {noun}")


def test_sorting_and_filtering_start_at_the_first_row(page):
    box = page.locator(".tall:has(#table)")
    sort = page.get_by_role("button", name="Case", exact=True).click
    for change in (sort, lambda: page.locator("[name=weights]").select_option("random")):
        box.evaluate("(box) => (box.scrollTop = 900)")
        change()
        assert box.evaluate("(box) => box.scrollTop") == 0


@pytest.mark.parametrize("opener", ["#trained tbody a", f"{ROWS} a"])
@pytest.mark.parametrize("way", ["Close", "Back"])
def test_leaving_a_case_returns_to_where_it_was_opened(page, opener, way):
    page.get_by_role("link", name="Findings").click()
    link = page.locator(opener).nth(8)
    link.evaluate("(link) => link.scrollIntoView({ block: 'center' })")
    before = page.evaluate(PLACE)
    link.click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.go_back() if way == "Back" else page.get_by_role("button", name="Close").click()
    page.wait_for_function("!location.hash.includes('case=') && !document.querySelector('dialog').open")
    assert page.evaluate(PLACE) == before


def test_back_from_a_filter_returns_to_the_link_that_set_it(page):
    link = page.locator("#operators a").nth(3)
    link.evaluate("(link) => link.scrollIntoView({ block: 'center' })")
    before = page.evaluate(PLACE)
    link.click()
    assert page.evaluate(PLACE) != before
    page.go_back()
    page.wait_for_function(f"String({PLACE}) === '{before[0]},{before[1]}'")


def test_no_figure_of_a_trained_model_or_a_finding_is_cut(page, viewport, is_whole_on_screen):
    for cells in ("#trained td:not(:empty)", "#changes td:not(:empty)", "#findings td", "#findings tbody th"):
        assert is_whole_on_screen(page.locator(cells)), cells
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]


def test_the_trained_table_has_unlike_headings_and_shows_a_failure(page):
    titles = page.locator("#trained thead th").all_text_contents()
    assert (len(set(titles)), "Flash for weights" in titles) == (len(titles), True)
    row = page.locator("#trained tr", has_text="team/broken").locator("td").all_inner_texts()
    assert row[:3] == ["error", "failed", "-"]


def test_a_case_keeps_its_row_names_and_shows_the_output_that_is_behind(page, address, is_whole_on_screen):
    page.goto(f"{address}#case=read_beside_a_maximum")
    dialog = page.get_by_role("dialog")
    behind = dialog.locator("tr", has_text="▼ behind")
    assert is_whole_on_screen(behind.locator("td").first)
    figures = re.findall(r"(-?[\d.]+) dB", behind.inner_text())
    assert float(figures[0]) < float(figures[1])
    dialog.locator(".scroll").evaluate_all("(boxes) => boxes.forEach((box) => (box.scrollLeft = 9999))")
    assert is_whole_on_screen(dialog.locator("tbody th:visible"))


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_a_known_gap_s_cause_quotes_only_figures_that_its_case_has(target):
    records = {each["case"]: each for each in baseline.read(target=target)}
    for gap in known_gaps(target).values():
        legs, axis = records[gap.case]["legs"].values(), records[gap.case]["axes"]["numerics"]
        counts = {f"{leg[key]:,}" for leg in legs for key in ("cycles", "stream_cycles", "sram_bytes")}
        levels = [*(leg["sqnr_db"] for leg in legs), axis.get("tuned"), axis.get("tflite")]
        known = counts | {f"{each:.1f}" for each in levels if each is not None}
        assert set(re.findall(r"-?\d+(?:,\d{3})+|-?\d+\.\d\b", gap.cause)) <= known, gap.case
