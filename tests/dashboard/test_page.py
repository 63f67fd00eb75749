"""The dashboard in a real browser, and its Markdown summary."""

import copy
import re
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from difftest.dashboard import summary
from difftest.dashboard.page import render
from difftest.nightly import files, runs
from difftest.nightly.baseline import BASELINE
from difftest.nightly.history import Entry
from difftest.nightly.review import review

HOSTILE = '</script><img src=x onerror="window.hacked=1"><!-- `a` | [b](c) **d** &amp; #?=+%41\''
ROWS = "#table tbody th"


@pytest.fixture(scope="module")
def reviewed():
    run = runs.load(Path(__file__).parents[1] / "released/v1")

    def case(name, cycles, **more):
        record = copy.deepcopy(run.records[0]) | {"case": name, **more}
        record["legs"]["tuned"]["cycles"] = cycles
        return record

    before = replace(run, records=[case("alpha", 900), case("beta", 10_000), case(HOSTILE, 50)])
    hostile = case(HOSTILE, 80, verdict="gap", operators=[HOSTILE], versions={HOSTILE: HOSTILE})
    hostile |= dict.fromkeys(("family", "reason", "command"), HOSTILE)
    hostile["legs"]["stock"] |= {"error": HOSTILE, "stage": "vela", "sqnr_db": float("nan")}
    hostile["legs"]["tuned"]["layers"][0]["module"] = HOSTILE
    finding = dict.fromkeys(("bucket", "leg", "symptom", "message", "command"), HOSTILE) | {"count": 1}
    alpha = case("alpha", 900)
    alpha["legs"]["tflite"] |= {"wrong": True, "fault": "vela"}
    alpha["legs"]["stock"]["cpu_ops"] = [{"op": "erf", "module": "act", "reason": "no table"}]
    now = replace(run, records=[hostile, alpha, case("beta", 20_000)], findings=[finding])
    return review(now, before.records, [replace(Entry.of(before), id="0")], [HOSTILE])


@pytest.fixture
def page(browser, reviewed, tmp_path):
    """Every test also shows that the page raises no error and asks for nothing but itself."""
    file, faults = tmp_path / "index.html", []
    file.write_text(render(reviewed), encoding="utf-8")
    page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith(file.as_uri()) or faults.append(request.url))
    page.goto(file.as_uri())
    yield page
    page.close()
    assert faults == []


def reopen(page, address):
    page.goto("about:blank")
    page.goto(address)


def test_changes_come_first_with_the_command_that_reproduces_them(page):
    expect(page.locator("h2").first).to_have_text("✕ 2 regressions, 1 new gap")
    row = page.locator("#changes tr", has_text="beta")
    expect(row).to_be_in_viewport()
    expect(row).to_contain_text("cycles 10,000 → 20,000")
    row.get_by_role("button").click()
    expect(row).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "difftest run conv_rgb --out out"


def test_sorting_and_filtering_survive_in_the_address(page):
    for expected in ([HOSTILE, "alpha", "beta"], ["beta", "alpha", HOSTILE]):
        page.get_by_role("button", name="tuned cycles").press("Enter")
        expect(page.locator(ROWS)).to_have_text(expected)
    page.locator("[name=verdict]").select_option("parity")
    reopen(page, page.url)
    expect(page.locator(ROWS)).to_have_text(["beta", "alpha"])
    expect(page.locator("[aria-sort=descending]")).to_have_text("tuned cycles")


def test_a_case_is_found_opened_and_closed_by_keyboard(page):
    page.keyboard.press("/")
    page.keyboard.type("convolution fold_width")
    expect(page.locator(ROWS)).to_have_text(["alpha", "beta"])
    for _ in range(20):
        if page.evaluate("document.activeElement.textContent") != "alpha":
            page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    for words in ("beta", "cycles by layer", "fold_width", "History of cycles", "10,000", "difftest run"):
        expect(page.get_by_role("dialog")).to_contain_text(words)
    page.keyboard.press("Escape")
    expect(page.locator(f"{ROWS} a").last).to_be_focused()
    page.wait_for_function("!location.hash.includes('case=')")


def test_hostile_text_stays_text_and_its_links_work(page):
    page.locator("#operators a", has_text="onerror").click()
    expect(page.locator(ROWS)).to_have_text([HOSTILE])
    page.locator("#changes a", has_text="onerror").first.click()
    reopen(page, page.get_by_role("button", name="Copy link").get_attribute("data-copy"))
    expect(page.locator("#case-name")).to_contain_text(HOSTILE)
    expect(page.get_by_role("dialog")).to_contain_text(f"stock failed at vela: {HOSTILE}")
    expect(page.locator("#findings")).to_contain_text(HOSTILE)
    assert (page.locator("img").count(), page.evaluate("window.hacked")) == (0, None)


@pytest.mark.parametrize(
    ("trouble", "name", "reason"),
    [
        ("tflite is wrong", "alpha", "tflite is wrong: Vela broke it"),
        ("stock uses the CPU", "alpha", "no table"),
        ("stock fails", HOSTILE, "stock failed at vela"),
    ],
)
def test_each_trouble_has_a_count_a_filter_and_its_reason(page, trouble, name, reason):
    page.get_by_role("link", name=f"{trouble}: 1").click()
    expect(page.locator(ROWS)).to_have_text([name])
    page.locator(f"{ROWS} a").click()
    expect(page.get_by_role("dialog")).to_contain_text(reason)


def test_links_keep_the_filter_and_back_retraces_each_view(page):
    page.locator("[name=verdict]").select_option("parity")
    for _ in range(2):
        page.get_by_role("link", name="Findings").click()
    page.locator(f"{ROWS} a").first.click()
    copied = page.get_by_role("button", name="Copy link").get_attribute("data-copy")
    page.get_by_role("button", name="Close").click()
    page.wait_for_function("!location.hash.includes('case=')")
    views = []
    for _ in range(4):
        page.go_back()
        views.append(page.url.partition("#")[2])
    assert views == ["verdict=parity&at=findings&case=alpha", "verdict=parity&at=findings", "verdict=parity", ""]
    expect(page.locator(ROWS)).to_have_count(3)
    reopen(page, copied)
    expect(page.locator("#case-name")).to_contain_text("alpha")
    expect(page.locator(ROWS)).to_have_text(["alpha", "beta"])


def test_the_table_is_two_keys_away_and_keeps_its_names_on_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(f"{ROWS} a").first).to_be_focused()
    assert page.locator(".tall:has(#table)").evaluate("(box) => (box.scrollLeft = 9999, box.scrollLeft)") > 300
    assert 0 < page.locator(ROWS).last.bounding_box()["x"] < 40


def test_known_gaps_are_gaps_and_the_words_are_explained(browser, tmp_path):
    run = runs.load(files.committed(BASELINE))
    (tmp_path / "index.html").write_text(render(review(run, [], [], [])), encoding="utf-8")
    page = browser.new_page()
    page.goto(f"{(tmp_path / 'index.html').as_uri()}#verdict=gap")
    expect(page.locator(ROWS)).to_have_count(sum(record["verdict"] == "gap" for record in run.records))
    page.get_by_text("What the words mean").click()
    assert "Signal to quantisation noise" in page.inner_text("main")
    assert re.findall(r"→ none|\b0\.0 KiB", page.inner_text("main")) == []
    page.close()


def test_a_link_to_an_absent_case_says_so(page):
    reopen(page, f"{page.url}#case=gone&sort=constructor")
    expect(page.locator("#count")).to_have_text("This run has no case gone. 3 of 3 corpus cases")


def test_it_follows_the_colour_scheme_and_fits_a_phone(page):
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_every_column_of_the_corpus_fits_a_laptop(browser):
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_content(render(review(runs.load(files.committed(BASELINE)), [], [], [])))
    page.click("#more")
    assert page.locator(".tall:has(#table)").evaluate("(box) => box.scrollWidth - box.clientWidth") == 0
    page.close()


def test_hostile_text_stays_text_in_markdown(reviewed):
    tokens = MarkdownIt().enable("table").parse(summary.markdown(reviewed))
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert HOSTILE in [child.content for child in inline]
    assert not any("onerror" in child.content for child in inline if child.type == "text")
