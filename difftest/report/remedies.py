"""Why a program is not usable, where in the user's model that comes from, and what would mend it."""

from collections.abc import Iterator
from typing import NamedTuple

from difftest.records.schema import Cause, Leg, Record
from difftest.records.status import WEIGHT_CHANGES, flag_of, is_refused, why_unusable
from difftest.report import advice, explain, words

_MOST_PLACES = 3
_CLIPPING_DB = 3.0  # With so much between an output's SQNR and its rounding alone, half of its noise is from clipping.
_FIXED: dict[Cause, str] = {
    "not finite": "Mend the float model first. Run it on your samples, and look for a division by zero, or for a "
    "logarithm or a root of a value that is not positive.",
    "state": "Compute the new state with operators that run on the NPU, or check the pairs that --state names.",
    "wrong": "This is a fault in a compiler, and not in your model. Try --runtime tflm or c, or leave out a kept pass "
    "with --disable-pass, and report the fault with the command that reproduces it.",
    "no program": "difftest.log, beside the result's folder, has all that the compilers printed. If the error names an "
    "operator, write that step in another way or do it in firmware.",
}


class Trouble(NamedTuple):
    reasons: list[str]
    places: list[str]
    remedies: list[str]


def troubles(record: Record) -> list[Trouble]:
    if not (reasons := why_unusable(record)):
        return []
    if (causes := record["usable"].get("causes")) is None:  # An earlier release's record has only the reasons.
        return [Trouble(reasons, [], [])]
    pairs = list(zip(causes, reasons, strict=True))
    return [
        _trouble(record, cause, [reason for each, reason in pairs if each == cause]) for cause in dict.fromkeys(causes)
    ]


def _trouble(record: Record, cause: Cause, reasons: list[str]) -> Trouble:
    tuned = record["legs"]["tuned"]
    if cause == "accuracy":
        places = [f"{name}; {explain.if_exact(gain)}" for name, gain in explain.limiters(record)[:_MOST_PLACES]]
        return Trouble(reasons, places, list(_for_accuracy(record, tuned)))
    if cause == "missing kernel":
        found = [each for each in advice.fallbacks(record, "tuned") if not advice.is_conversion(each.op)]
        found = [each for each in found if any(each.op in name for name in tuned["missing_kernels"])] or found
        places = [f"{each.op} in {each.place}" for each in found if each.place]
        return Trouble(reasons, places[:_MOST_PLACES], list(dict.fromkeys(each.advice for each in found)))
    if is_refused(record):  # That reason has the line and the remedy in it.
        return Trouble(reasons, [], [])
    return Trouble(reasons, [], [_FIXED[cause]])


def _for_accuracy(record: Record, tuned: Leg) -> Iterator[str]:
    """The cheapest first."""
    counts = record["samples"]
    if counts and counts["synthetic"] and not counts.get("came_quantised"):
        yield "Give real samples with --calibration, since the ranges of synthetic ones may not suit the model."
    if (tuned.get("rounding_db") or 0) - (tuned["sqnr_db"] or 0) > _CLIPPING_DB and tuned.get("clipped_share"):
        yield "Calibrate on more samples, and on all kinds of them. Held-out outputs lie beyond the calibrated range."
    if "options" in record and record["options"]["precision"] == "int8":
        yield "Leave out --precision int8, so that the inputs and outputs may have 16 bits."
    if tuned.get("untried"):
        yield "Give the search more time, with a --time-limit over 300. Some of its steps were cut short."
    if any(name in tuned["passes"] for name in WEIGHT_CHANGES):
        yield "Keep your own weights, with --keep-weights."
    if record["io"] and len(tuned.get("slices", [])) > len(record["io"]["outputs"]) - len(
        record["io"].get("state", [])
    ):
        yield "Return unlike quantities as separate outputs, so that each gets a scale of its own."
    yield _for_the_layer(tuned)
    for name, bound in record.get("bounds", {}).items():
        if bound["state"] != "met" and bound["measured"] is not None:
            yield f"If {bound['measured']:.3g} is good enough for your task, loosen {flag_of(name, bound)}."


def _for_the_layer(tuned: Leg) -> str:
    worst = next(iter(tuned.get("limiters", [])), None)
    where = (words.place(worst["module"], worst["source"]) or worst["op"]) if worst else "the layer that loses the most"
    if worst and worst["part"] == "weights":
        return (
            f"The NPU's weights have 8 bits. Retrain so that {where} has no weights far larger than its others, or "
            "train with quantisation in the loop."
        )
    return (
        f"Narrow the range of the values in {where}: take a large offset off, normalise them, or clamp rare extremes. "
        "Or end the model before that point, and do the rest in float in firmware."
    )
