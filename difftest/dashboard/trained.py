"""The table of the suites' trained models, which the page and the summaries share."""

from statistics import geometric_mean

from difftest.records.schema import Leg, Record
from difftest.report import words

TITLES = (
    "Trained model",
    "Verdict",
    "Cycles",
    "Cycles ÷ TFLite",
    "Stream ÷ TFLite",
    "Flash for weights",
    "Flash ÷ TFLite",
    "SQNR (TFLite)",
    "Top-1 (TFLite)",
)
_COSTS = ("cycles", "stream_cycles", "flash_bytes")


def rows(records: list[Record]) -> list[list[str]]:
    """For each suite, a row a model and then their geometric mean."""
    found: list[list[str]] = []
    for suite in sorted({record["suite"] for record in records if "suite" in record}):
        members = sorted((each for each in records if each.get("suite") == suite), key=lambda each: each["case"])
        found += map(_row, members)
        if len(priced := [ratios for ratios in map(_ratios, members) if ratios]) > 1:
            cycles, stream, flash = (f"{geometric_mean(column):.2f}" for column in zip(*priced, strict=True))
            found.append([f"{suite}, geometric mean", "", "", cycles, stream, "", flash, "", ""])
    return found


def _ratios(record: Record) -> list[float]:
    """None unless both programs are right and wholly on the NPU."""
    legs: list[Leg] = [record["legs"].get(name, {"error": "absent"}) for name in ("tuned", "tflite")]
    if any(leg["error"] or leg["wrong"] or leg["cpu_ops"] or not all(map(leg.get, _COSTS)) for leg in legs):
        return []
    return [legs[0][key] / legs[1][key] for key in _COSTS]  # type: ignore[literal-required]


def _row(record: Record) -> list[str]:
    tuned, tflite = record["legs"]["tuned"], record["legs"].get("tflite", {})
    verdict = words.standing(record) or words.verdict(record)
    if tuned["error"]:
        return [record["case"], verdict, "failed", *"-" * (len(TITLES) - 3)]
    cycles, stream, flash = [f"{ratio:.2f}" for ratio in _ratios(record)] or "---"
    top1 = "-" if tuned.get("top1") is None else f"{words.percent(tuned['top1'])} ({words.percent(tflite.get('top1'))})"
    sqnr = f"{words.decibels(tuned['sqnr_db'])} ({words.decibels(tflite.get('sqnr_db')).removesuffix(' dB')})"
    return [
        record["case"],
        verdict,
        ("*" if tuned["cpu_ops"] else "") + words.whole(tuned["cycles"]),
        cycles,
        stream,
        words.kib(tuned["flash_bytes"]),
        flash,
        sqnr,
        top1,
    ]
