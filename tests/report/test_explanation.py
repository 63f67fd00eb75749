import pytest

from difftest.legs.result import failed
from difftest.report import advice, explain, page


def test_legs_line_up_by_place_and_every_cycle_is_in_a_row(record):
    record["legs"]["tflite"]["cycles"] += 9
    rows = explain.layer_rows(record)
    assert [row.name for row in rows] == ["stem", "pool", "net.py:7", explain.ADDED, explain.ADDED]
    assert (rows[2].ops, len(rows[2].cycles), rows[1].cell("stock")) == (["add"], 3, "CPU")
    for name, leg in record["legs"].items():
        assert sum(row.cycles.get(name, 0) for row in rows) == leg["cycles"]


def test_zeros_that_a_rewrite_pads_in_are_not_useful_macs(record):
    stem, _, join, _ = explain.layer_rows(record)
    assert (stem.mac_share("tuned", 128), join.mac_share("tuned", 128)) == (0.5, None)


def test_a_leg_that_does_part_of_a_layer_on_the_cpu_does_not_set_its_macs(record):
    record["legs"]["stock"]["layers"][0]["macs"] = 10
    record["legs"]["stock"]["cpu_ops"][0] |= {"module": "stem", "source": "net.py:5"}
    assert explain.layer_rows(record)[0].mac_share("tuned", 128) == 0.5


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        ([("avg_pool2d", "Avgpool2d needs stride <= 3, got [8, 8]")], "several pools"),
        ([("argmax", "TOSA ARGMAX produces int32")], "pick the index"),
        ([("quantize_per_tensor", "")], advice.CONVERSION),
        ([("cumprod", "Not included in BaseTOSASupportList")], advice.UNKNOWN),
        ([("cumprod", "Node was not marked as quantized")], advice.UNKNOWN),
        ([("mul", "Node was not marked as quantized"), ("flip", "limited")], advice.NEIGHBOUR),
    ],
)
def test_advice_follows_the_operator_and_the_reason(shown, record, ops, expected):
    record["legs"]["tuned"]["cpu_ops"] = [{"op": op, "module": "m", "source": "", "reason": why} for op, why in ops]
    assert expected in advice.fallbacks(record, "tuned")[0].advice
    assert expected in " ".join(shown(record).split())


@pytest.mark.parametrize("width", [80, 120])
def test_the_terminal_has_each_part(shown, record, width):
    text = " ".join(shown(record, width).split())
    parts = ["0.00340 ms", "*6,000", "50.0%", "stock leaves avg_pool2d in pool", "result of pool", "saves 3,000"]
    assert [part for part in [*parts, "pack_lanes", "CHANNELS LAST"] if part not in text] == []
    assert "…" not in text


@pytest.mark.parametrize("broken", [["tflite"], ["stock"], ["tuned"], ["tflite", "stock", "tuned"]])
def test_failed_legs_are_shown_as_failed(shown, record, broken):
    record["legs"] |= {name: failed("vela", "no").leg for name in broken}
    record["io"] = record["samples"] = None
    assert "failed" in shown(record)
    assert ("did not compile" in page.model_page(record)) == ("tuned" in broken)


def test_without_a_reference_the_verdict_is_compiled(shown, record):
    del record["legs"]["tflite"]
    record |= {"verdict": "no-reference", "reason": "no TFLite leg", "axes": {}}
    for text in (shown(record), page.model_page(record)):
        assert "compiled" in text
        assert "no TFLite leg" not in text


def test_a_busy_array_is_called_macs_only_where_they_are_of_use(record):
    for layer in record["legs"]["tuned"]["layers"]:
        layer["bound_by"] = "macs"
    assert [row.bound_by(128) for row in explain.layer_rows(record)[:3]] == ["MACs", "shape", "output rate"]
