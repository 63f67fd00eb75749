"""The reports of compiled models, in a browser at both widths, in the terminal and in the header."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from difftest.report import header

FILES = ("model.h", "model.pte")
MODELS = Path(__file__).parents[2] / "suites/models.py"
DIGITS = {
    "model": f"{MODELS}:digits",
    "calibration": f"{MODELS}:labelled_digits",
    "sram_budget": "9K",
    "reference": True,
}


class Offset(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(64, 64)

    def forward(self, x):
        return self.head(x) * 1e-4 + 100


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def trained(compiled, folder):
    return compiled(**DIGITS, out=folder)


@pytest.fixture(scope="module")
def depthwise(compiled, folder):
    layers = nn.Conv2d(16, 16, 5, groups=16), nn.Conv2d(16, 8, 1), nn.Flatten()
    x = torch.randn(20, 16, 16, 16)
    torch.export.save(torch.export.export(nn.Sequential(*layers), (x[:1],)), file := folder / "net.pt2")
    return compiled(file, calibration=x, labels=np.arange(20), runtime="c")


@pytest.fixture(scope="module")
def streaming(compiled, net):
    def step(m, x):
        m.memory.copy_(0.5 * m.memory + m.cell(x).tanh())
        return 2 * m.memory

    model = net(step, cell=nn.Linear(4, 8), memory=torch.full((1, 8), 0.25))
    return compiled(model, torch.randn(1, 4), runtime="tflm", name="meter")


@pytest.fixture(scope="module")
def unusable(compiled, folder):
    return compiled(Offset().eval(), torch.randn(1, 64), precision="int8", out=folder, reference=True)


def tile(page, title):
    return page.locator(".tile", has=page.get_by_text(title, exact=True)).inner_text()


def cell(page, title, leg="tuned"):
    row = page.locator("#legs tr", has=page.get_by_role("rowheader", name=title, exact=True))
    return row.locator(f"[data-leg={leg}]").inner_text()


def test_each_figure_is_the_same_wherever_it_appears(visit, shown, trained, folder, viewport):
    page, printed = visit(trained, viewport=viewport), " ".join(shown(trained).split())
    time, flash, ram, sram = (cell(page, each) for each in ("NPU time", "Flash", "RAM in all", "the NPU's SRAM"))
    comment = (folder / "digits" / header.FILE).read_text()
    assert f"{flash} of flash and {ram} of RAM, and an inference takes about {time}" in comment
    for text in (page.inner_text("header"), printed):
        assert f"{flash} of flash and {ram} of RAM" in text
        assert re.search(rf"Time {re.escape(time)}", " ".join(text.split()))
        ratio, theirs = re.search(r"([\d.]+) times as fast as TFLite \((.*?)\)", text).groups()
        assert theirs == cell(page, "NPU time", "tflite")
        assert float(ratio) == pytest.approx(float(theirs[:-3]) / float(time[:-3]), rel=0.02)
    assert float(time[:-3]) == pytest.approx(trained["legs"]["tuned"]["stream_cycles"] / 5e5, rel=0.006)
    assert page.locator("#ram .ends span").all_inner_texts() == [sram, "0", "start", "the NPU's SRAM in use", time]
    assert page.locator("#runtimes td.chosen").all_inner_texts()[:3:2] == [flash, ram]
    assert f"Compiled, it takes {trained['legs']['tuned']['cycles']:,} cycles and {flash}" in page.inner_text(
        "#estimates"
    )


def test_the_summary_says_what_changed_weights_cost_and_how_to_keep_them(visit, shown, trained, viewport):
    tuned = trained["legs"]["tuned"]
    points = f"{abs(tuned['loss'] - tuned['own_weights']['loss']):.1f} points of top-1"
    for text in (tile(visit(trained, viewport=viewport), "Weights"), " ".join(shown(trained).split())):
        assert all(each in text for each in ("changed", points, "--keep-weights"))


@pytest.mark.parametrize(("loss", "is_chance"), [(1.0, True), (-1.0, True), (1.3, False), (0.0, False)])
def test_a_cost_in_top1_that_chance_could_give_is_marked(shown, trained, loss, is_chance):
    record = copy.deepcopy(trained)
    record["legs"]["tuned"] |= {"loss": loss, "loss_error": 0.6}
    record["legs"]["tuned"]["own_weights"]["loss"] = 0.0
    assert ("points of top-1 (within the sampling error)" in " ".join(shown(record).split())) == is_chance


def test_keep_weights_gives_the_weights_that_the_cost_was_measured_against(compiled, shown, trained):
    kept = compiled(**DIGITS, keep_weights=True)
    own, tuned = trained["legs"]["tuned"]["own_weights"], kept["legs"]["tuned"]
    assert ("own_weights" in tuned, "your own: only rounded" in shown(kept)) == (False, True)
    assert (tuned["flash_bytes"], tuned["loss"]) == (own["flash_bytes"], own["loss"])


def test_the_command_names_no_file_that_is_gone(visit, depthwise):
    assert "--calibration SAMPLES --labels LABELS" in depthwise["command"]
    assert "numpy.save" in visit(depthwise).inner_text("footer")


def test_advice_that_breaks_the_budget_is_marked(visit, shown, trained, viewport):
    page = visit(trained, viewport=viewport)
    assert "of RAM against 9.0 KiB" in page.locator("#advice tr", has_text="Sram_Only").inner_text()
    assert "over budget" not in page.locator("#advice tr", has_text="ethos-u55-64").inner_text()
    assert re.search(r"Sram_Only\).*but is over budget", " ".join(shown(trained).split()))


def test_a_depthwise_layer_s_row_says_so(visit, depthwise, viewport):
    rows = visit(depthwise, viewport=viewport).locator("#cycles tbody tr:not(.block)")
    rows = [row.locator("th, td").all_inner_texts() for row in rows.all()]
    assert [("depthwise conv2d" in row[0], row[-2] == "depthwise rate") for row in rows[:2]] == [
        (True,) * 2,
        (False,) * 2,
    ]


def test_tuned_and_the_zero_point_are_in_view_and_rows_keep_their_names(visit, trained, viewport, is_whole_on_screen):
    page = visit(trained, viewport=viewport)
    for cells in ("[data-leg=tuned]", "#legs .badge", "#runtimes .chosen", "[data-title='Zero point']"):
        assert is_whole_on_screen(page.locator(cells)), cells
    page.locator(".scroll").evaluate_all("(boxes) => boxes.forEach((box) => (box.scrollLeft = 9999))")
    assert is_whole_on_screen(page.locator("tbody th:visible"))
    assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]


def test_state_has_its_name_first_value_reset_and_carry(visit, shown, streaming, viewport):
    page, [[first]] = visit(streaming, viewport=viewport), streaming["io"]["first_state"]
    assert page.locator("#tensors tbody th b").all_inner_texts() == ["Input 0", "Output 0"]
    for text in (page.inner_text("#firmware"), " ".join(shown(streaming).split())):
        wanted = (
            "memory",
            f"stored as {first:g}",
            "output 1 is copied to input 1",
            "meter_reset_state",
            "meter_carry_state",
        )
        assert [each for each in wanted if each not in text] == []
        assert float(re.search(r"([\d.]+) throughout", text)[1]) == pytest.approx(0.25, abs=0.01)


def test_an_unusable_program_leads_with_its_cause_line_and_remedy(visit, shown, unusable, viewport):
    page, printed = visit(unusable, FILES, viewport=viewport), shown(unusable)
    trouble = page.locator(".trouble")
    assert trouble.bounding_box()["y"] < min(page.locator(".tiles").bounding_box()["y"], 300)
    for text in (trouble.inner_text(), " ".join(printed.split())):
        assert re.search(r"Cause.*noise.*Where.*test_one_answer.py:\d+.*Remedy.*--precision int8", text, re.DOTALL)
    assert ("parity" in page.inner_text("h1"), "parity" in printed.splitlines()[0]) == (False, False)
    assert (bool(unusable["advice"]), page.locator("#advice table").count(), "Board" in printed) == (True, 0, False)
    assert "Do not ship these files" in page.inner_text("#firmware")


def test_labels_that_follow_the_model_give_agreement_and_no_top1(compiled, visit, shown):
    model, x = nn.Linear(16, 3, bias=False).eval(), torch.randn(200, 16)
    names = np.array(["yak", "cat", "dog"])[model(x).argmax(1)]
    record = compiled(model, x[:1], calibration=x, labels=names, runtime="c")
    assert (record["float_top1"], record["legs"]["tuned"]["top1"], record["float_class_agreement"]) == (None, None, 1)
    for text in (tile(visit(record), "Accuracy"), shown(record).partition("Warning")[0]):
        assert ("class agreement" in text, "top-1" in text.lower()) == (True, False)
