import json

import pytest


def test_the_page_explains_without_scripts(visit, record):
    page = visit(record, java_script_enabled=False)
    assert "2.82 times as fast as TFLite" in page.inner_text("header")
    assert page.locator("#cycles [data-leg=stock]").all_inner_texts() == ["5,000", "CPU", "300", "700"]
    assert len({cell.bounding_box()["x"] for cell in page.locator("#cycles tr > :nth-last-child(3)").all()}) == 1
    widths = [bar.bounding_box()["width"] for bar in page.locator("#cycles tbody").first.locator(".bar").all()]
    assert [width / widths[0] for width in widths] == pytest.approx([1, 4, 5], rel=0.02)
    assert "the 8-bit result of pool" in page.locator("#accuracy tbody tr").first.inner_text()
    assert all(part in page.inner_text("#passes") for part in ("Fold neighbouring pixels", "no gain here"))
    page.click("#cpu summary")
    assert "several pools" in page.inner_text("#cpu")


def test_a_bar_that_would_flatten_the_chart_is_cut_and_keeps_its_figure(visit, record):
    record["legs"]["stock"]["layers"][0]["cycles"] += 1_000_000
    record["legs"]["stock"]["cycles"] += 1_000_000
    assert visit(record).locator("#cycles tr:has(.stock.cut) [data-leg=stock]").inner_text() == "1,005,000"


def test_the_page_fits_a_phone_and_follows_the_theme(visit, record):
    backgrounds = set()
    for scheme in ("light", "dark"):
        page = visit(record, color_scheme=scheme, viewport={"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


@pytest.mark.parametrize(("count", "starts_open"), [(8, True), (30, False)])
def test_blocks_fold_and_unfold_without_scripts(visit, record, viewport, count, starts_open):
    layer = record["legs"]["tuned"]["layers"][0]
    record["legs"]["tuned"]["layers"] += [layer | {"module": f"body{at // 4}.{at}", "cycles": 0} for at in range(count)]
    page, seen = visit(record, java_script_enabled=False, viewport=viewport), []
    for _ in range(3):
        seen.append("body1.5" in page.inner_text("#cycles"))
        page.locator("#cycles .block label", has_text="body1").click()
    assert seen == [starts_open, not starts_open, starts_open]


def test_level_is_explained_by_the_rule_that_is_applied(visit, shown, record, viewport):
    record["legs"]["tflite"]["cycles"], record["legs"]["tuned"]["cycles"] = 300, 714
    record["axes"] = {"cycles": {"status": "level"}}
    page, remark = visit(record, viewport=viewport), "level at 2.38 times TFLite's, since the rule allows 5% plus 500"
    page.get_by_text("What the words mean").click()
    assert all(each in page.inner_text("#legs") for each in (remark, "SRAM within 10% plus 1 KiB"))
    assert remark in shown(record)


def test_a_standing_stands_beside_the_output_that_it_is_of(visit, record):
    message = "numerics behind: 46.3 dB against TFLite's 50.9 dB on output 1"
    record["axes"] = {"numerics": {"status": "behind", "tuned": 46.3, "tflite": 50.9, "message": message}}
    row = visit(record).locator("#legs tr", has_text="behind").inner_text()
    assert all(each in row for each in ("output 1", "46.3 dB", "50.9 dB"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"usable": {"ok": False, "reasons": ["Output 0 is lost."]}}, ["Usable\nno", "Output 0 is lost."]),
        (
            {"verdict": "wrong", "reason": "tuned is wrong: Vela broke it"},
            ["Usable\nno", "wrong answers", "Vela broke it"],
        ),
        ({"budgets": {"flash": {"limit_bytes": 1, "used_bytes": 9, "met": False}}}, ["Fits\nno", "out of reach"]),
    ],
    ids=["unusable", "wrong", "too large"],
)
def test_bad_news_leads(visit, record, change, words):
    record["legs"]["tuned"]["wrong"] = change.get("verdict") == "wrong"
    text = visit(record | change).inner_text("header")
    assert [each for each in words if each not in text] == []


def test_names_stay_text(visit, record):
    name = "</title><marquee>é & {{ 1 }}"
    text = json.dumps(record)
    for word in ("net.py", "pool", "Board", "no gain", "saves 3"):
        text = text.replace(word, name)
    page = visit(json.loads(text) | {"case": name, "warnings": [name], "notes": [name]})
    assert page.locator("marquee").count() == 0
    assert name in page.inner_text("h1")
