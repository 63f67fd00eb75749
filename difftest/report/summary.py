"""What matters most about a user's model, in the same words for the terminal and the page."""

from typing import NamedTuple

from difftest.records.schema import Bound, Leg, OwnWeights, Record
from difftest.records.status import WEIGHT_CHANGES, flag_of, score_name, why_unusable
from difftest.report import figures, words

_SIGMAS = 1.96  # of a 95% interval
_CHANGES = {
    "coarse_weights": "refitted to your samples",
    "weight_forms": "put in a faster form",
    "prune_channels": "cut to fewer channels",
}


class Point(NamedTuple):
    title: str
    figure: str
    detail: str
    tone: str = "plain"


def points(record: Record) -> list[Point]:
    tuned = record["legs"]["tuned"]
    if tuned["error"]:
        return []
    bounds = [_bound(name, bound) for name, bound in record.get("bounds", {}).items()]
    return [
        _usable(record),
        _fits(record, tuned),
        _time(record, tuned),
        _accuracy(record, tuned),
        _weights(record, tuned),
        *bounds,
        *_state(record),
    ]


def _bound(name: str, bound: Bound) -> Point:
    detail = flag_of(name, bound)
    if bound["measured"] is not None:
        detail += f"; {bound['measured']:.3g}{' dB' if name == 'min_sqnr' else ' lost'}"
    if bound["interval"]:
        detail += f", from {bound['interval'][0]:.3g} to {bound['interval'][1]:.3g}"
    return Point("Bound", bound["state"], detail, {"met": "good", "missed": "bad"}.get(bound["state"], "warn"))


def _state(record: Record) -> list[Point]:
    if not (counts := record["samples"]) or not counts.get("growing_states"):
        return []
    return [
        Point("State", "still growing", f"its range is known for only {counts['steps']:,} steps after a reset", "warn")
    ]


def _usable(record: Record) -> Point:
    if why_unusable(record) or record["legs"]["tuned"]["wrong"]:
        return Point("Usable", "no", "do not ship it", "bad")
    counts = record["samples"]
    if counts and counts["synthetic"] and not counts.get("came_quantised"):
        return Point("Usable", "on synthetic samples", "give --calibration before you ship it", "warn")
    is_as_accurate = "numerics" in record["axes"] and record["axes"]["numerics"]["status"] in ("level", "ahead")
    if counts and counts.get("came_quantised") and record.get("format") == "tflite" and is_as_accurate:
        return Point("Usable", "yes", "it loads, and is as accurate as your file on held-out samples", "good")
    return Point("Usable", "yes", "it loads, and follows the model on held-out samples", "good")


def _fits(record: Record, tuned: Leg) -> Point:
    needs = f"{figures.flash(tuned)} of flash and {figures.ram(tuned)} of RAM"
    if not record["budgets"]:
        return Point("Fits", "no budget given", f"it needs {needs}")
    is_met = all(budget["met"] for budget in record["budgets"].values())
    return Point("Fits", "yes" if is_met else "no", f"it needs {needs}", "good" if is_met else "bad")


def _time(record: Record, tuned: Leg) -> Point:
    time = figures.time(record, tuned)
    if count := len(tuned["cpu_ops"]):
        return Point("Time", time, f"on the NPU, plus {words.counted(count, 'operator')} on the CPU", "warn")
    ratios = [
        _speed_up(record, leg, title)
        for name, title in (("tflite", "TFLite"), ("stock", "stock ExecuTorch"))
        if (leg := record["legs"].get(name)) and leg["cycles"] and tuned["cycles"] and not leg["cpu_ops"]
    ]
    return Point("Time", time, "; ".join(["all on the NPU", *ratios]))


def _speed_up(record: Record, other: Leg, title: str) -> str:
    """By the same count as the time. A gain is only as sure as the lesser count makes it, so that one is named too."""
    tuned = record["legs"]["tuned"]
    gain = figures.timed_cycles(other) / figures.timed_cycles(tuned)
    estimated = (other["cycles"] or 0) / (tuned["cycles"] or 1)
    doubt = f", or {estimated:.2f} by Vela's cycles" if round(estimated, 2) < round(gain, 2) else ""
    return f"{gain:.2f} times as fast as {title} ({figures.time(record, other)}){doubt}"


def _accuracy(record: Record, tuned: Leg) -> Point:
    is_rounded = record["samples"] and record["samples"].get("came_quantised")
    oracle = "quantised" if is_rounded and record.get("format", "pytorch") == "pytorch" else "float"
    sqnr = f"{words.decibels(tuned['sqnr_db'])} SQNR"
    weakest, tone = "", "plain"
    if why_unusable(record) and (slices := tuned.get("slices")):  # An offset, or a larger part, flatters the SQNR.
        least = words.decibels(min(each["sqnr_db"] for each in slices))
        weakest, tone = f"; the weakest part has {least} about its mean", "warn"
    if (score := figures.score(tuned)) is None:
        return Point("Accuracy", sqnr, f"against the {oracle} model{weakest}", tone)
    return Point(
        "Accuracy",
        f"{words.percent(score)} {score_name(record['samples'])}",
        f"the {oracle} model has {words.percent(figures.float_score(record))}; {sqnr}{weakest}",
        tone,
    )


def _weights(record: Record, tuned: Leg) -> Point:
    changes = [_CHANGES[name] for name in WEIGHT_CHANGES if name in tuned["passes"]]
    if not changes:
        came_quantised = record["samples"] and record["samples"].get("came_quantised")
        return Point("Weights", "your own", "none is refitted or pruned" if came_quantised else "only rounded to int8")
    own = tuned.get("own_weights")
    effects = f" Against the same plan with your weights, that {_effects(record, tuned, own)}." if own else ""
    return Point("Weights", "changed", f"{' and '.join(changes)}.{effects} --keep-weights keeps yours.", "warn")


def _effects(record: Record, tuned: Leg, own: OwnWeights) -> str:
    """Both programs were executed on the same held-out samples."""
    parts = []
    if (ours := tuned.get("loss")) is not None and own["loss"] is not None:
        lost, name = ours - own["loss"], score_name(record["samples"])
        amount = (
            f"{abs(lost):.1f} points of {name}" if tuned.get("metric") is None else f"{abs(lost):.3g} of your metric"
        )
        # The error against the float model is about the least that the error between the two programs can be.
        is_chance = 0 < abs(lost) < _SIGMAS * (tuned.get("loss_error") or 0)
        parts.append(f"{'gains' if lost < 0 else 'costs'} {amount}{' (within the sampling error)' * is_chance}")
    if tuned["sqnr_db"] is not None and own["sqnr_db"] is not None:
        lost = own["sqnr_db"] - tuned["sqnr_db"]
        parts.append(f"{'gains' if lost < 0 else 'costs'} {words.decibels(abs(lost))}")
    time = figures.timed_cycles(tuned) / max(figures.timed_cycles(own), 1)
    flash = (tuned["flash_bytes"] or 0) / (own["flash_bytes"] or 1)
    return ", ".join([*parts, f"and takes {time:.0%} of the time and {flash:.0%} of the flash for weights"])
