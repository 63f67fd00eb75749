"""Judging `tuned` against `tflite`. Nothing here compiles or runs a program."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from difftest.frontends.sources import Facts
from difftest.legs.result import LegResult
from difftest.numerics.score import OutputScore, Score, decibels
from difftest.records.margins import CYCLES_RATIO, CYCLES_SLACK, NUMERICS_DB, SRAM_RATIO, SRAM_SLACK
from difftest.records.schema import Axis, Budget, Leg, Standing, Verdict
from difftest.records.status import REFUSED, how_wrong
from difftest.search.goals import Bounds, Options
from difftest.search.objective import Objective

_COSTS = ("cycles", "memory")
_WIDER = frozenset({"widen", "log_ranges", "magnitudes", "standard_inputs"})
RESAMPLES, CONFIDENCE = 2000, 0.95


@dataclass(frozen=True)
class Judgement:
    """`reason` is one line, and None at parity."""

    verdict: Verdict
    reason: str | None
    axes: dict[str, Axis] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def most_cycles(reference: int) -> int:
    return int(reference * CYCLES_RATIO + CYCLES_SLACK)


def most_sram(reference: int) -> int:
    return int(reference * SRAM_RATIO + SRAM_SLACK)


def bounds(tflite: LegResult | None, facts: Facts | None, options: Options, budgets: Bounds) -> Bounds:
    """What the search must reach for parity, beside the `budgets`. It owes nothing to the report's samples."""
    if tflite is None or tflite.leg["error"]:
        return budgets
    leg, (accuracy, is_wrong, score) = tflite.leg, tflite.validation
    if not leg["cpu_ops"]:
        sram, is_shipped = leg["sram_bytes"] or 0, facts is not None and facts.is_integer_file
        most = sram if is_shipped else most_sram(sram)  # The firmware that runs the file has no larger arena.
        budgets = replace(budgets, sram_bytes=most, level_sram_bytes=sram, cycles=most_cycles(leg["cycles"] or 0))
    if accuracy is not None and not is_wrong and facts is not None:
        score, objective = accuracy.score, Objective(options, budgets, facts.task, facts.report_draws)
        does_the_job = not objective.shortfall(accuracy).is_unusable and objective.forecast(accuracy).is_shown
        budgets = replace(budgets, has_usable_reference=does_the_job)
    if score is None:
        return budgets
    noise = tuple(tuple(output.noise.tolist()) for output in score.own.values())
    return replace(budgets, sqnr_db=tuple(figure - NUMERICS_DB for figure in score.each_db), noise=noise)


def judge(
    tuned: LegResult, tflite: LegResult | None, unusable: Sequence[str] = (), bounded: Container[int] = ()
) -> Judgement:
    """`unusable` says why TFLite's program is of no use, where tuned's works.

    In the `bounded` outputs, the user's own bound says how much accuracy may be spent.
    """
    leg = tuned.leg
    if leg["stage"] == REFUSED:
        return Judgement("error", leg["error"])
    if leg["error"]:
        return Judgement("error", f"tuned failed at {leg['stage']}: {leg['error']}")
    axes, notes = {}, []
    if tflite is not None and not tflite.leg["error"]:
        reference = tflite.sound_score if tflite.leg["wrong"] else tflite.score
        axes = {
            "coverage": _coverage(leg, tflite.leg),
            "cycles": _cost("cycles", leg, tflite.leg),
            "memory": _cost("memory", leg, tflite.leg),
            "numerics": _numerics(tuned.score, reference, bounded),
        }
        if unusable and not _WIDER.isdisjoint(leg["passes"]):
            why = "TFLite's program is too inaccurate to use, and tuned needs 16-bit tensors to do better"
            axes |= {name: _axis(name, "not judged", axes[name]["tuned"], axes[name]["tflite"], why) for name in _COSTS}
            notes.append(
                f"Cycles and memory are not judged: {why}. In TFLite's, {unusable[0][0].lower()}{unusable[0][1:]}"
            )
        if tflite.leg["wrong"]:
            then = "numerics are judged against its figure from before Vela" if reference else "numerics are not judged"
            notes.append(f"The TFLite program is wrong ({how_wrong(tflite.leg)}), so {then}.")
    if leg["wrong"]:
        return Judgement("wrong", f"tuned is wrong: {how_wrong(leg)}", axes, notes)
    if tflite is None:
        return Judgement("no-reference", "no TFLite leg was asked for")
    if tflite.leg["error"]:
        return Judgement("no-reference", f"tflite failed at {tflite.leg['stage']}: {tflite.leg['error']}")
    behind = [axis["message"] for axis in axes.values() if axis["status"] == "behind"]
    return Judgement("gap" if behind else "parity", "; ".join(behind) or None, axes, notes)


def budgets(leg: Leg, sram: int | None, flash: int | None) -> dict[str, Budget]:
    given = {"sram": (sram, leg["ram_bytes"]), "flash": (flash, leg["file_bytes"])}
    return {
        name: {"limit_bytes": limit, "used_bytes": used, "met": used is not None and used <= limit}
        for name, (limit, used) in given.items()
        if limit is not None
    }


def _axis(name: str, status: Standing, tuned: float | None, tflite: float | None, detail: str) -> Axis:
    return {"status": status, "tuned": tuned, "tflite": tflite, "message": f"{name} {status}: {detail}"}


def _standing(behind: bool, ahead: bool) -> Standing:
    return "behind" if behind else "ahead" if ahead else "level"


def _coverage(tuned: Leg, tflite: Leg) -> Axis:
    ours, theirs = ((len(leg["cpu_ops"]), leg["partitions"] or 0) for leg in (tuned, tflite))
    detail = f"{ours[0]} CPU operators against TFLite's {theirs[0]}, {ours[1]} NPU partitions against {theirs[1]}"
    return _axis("coverage", _standing(ours > theirs, ours < theirs), ours[0], theirs[0], detail)


def _cost(name: str, tuned: Leg, tflite: Leg) -> Axis:
    most, unit = (most_cycles, "cycles") if name == "cycles" else (most_sram, "bytes of SRAM")
    ours, theirs = ((leg["cycles"] if name == "cycles" else leg["sram_bytes"]) or 0 for leg in (tuned, tflite))
    if tuned["cpu_ops"] or tflite["cpu_ops"]:
        return _axis(name, "not judged", ours, theirs, "Vela does not price CPU operators")
    status = _standing(ours > most(theirs), theirs > most(ours))
    limit = f" (at most {most(theirs):,})" if status == "behind" else ""
    return _axis(name, status, ours, theirs, f"{ours:,} {unit} against TFLite's {theirs:,}{limit}")


def _numerics(tuned: Score | None, tflite: Score | None, bounded: Container[int]) -> Axis:
    if tuned is None or tflite is None:
        return _axis("numerics", "not judged", None, None, "a leg has no sound figure")
    intervals = {index: _difference(ours, tflite.outputs[index]) for index, ours in tuned.own.items()}
    behind = [index for index, (_, high) in intervals.items() if high < -NUMERICS_DB]
    unexcused = [index for index in behind if index not in bounded]
    status = _standing(bool(behind), all(low > NUMERICS_DB for low, _ in intervals.values()))
    index = min(unexcused or intervals, key=lambda each: intervals[each][1])
    ours, theirs = tuned.outputs[index], tflite.outputs[index]
    if ours.is_integer:
        figures = [round(each.agreement, 4) for each in (ours, theirs)]
        detail = f"{figures[0]:.1%} agreement against TFLite's {figures[1]:.1%}"
    else:
        figures = [round(each.sqnr_db, 2) for each in (ours, theirs)]
        detail = f"{figures[0]:.1f} dB against TFLite's {figures[1]:.1f} dB"
    if len(intervals) > 1:
        detail += f" on output {index}"
    elif status == "level" and abs(ours.sqnr_db - theirs.sqnr_db) > NUMERICS_DB:
        detail += ", within the sampling error"
    if behind and not unexcused:
        status, detail = "not judged", f"{detail}, since your own bound says what may be spent"
    return _axis("numerics", status, figures[0], figures[1], detail)


def _difference(tuned: OutputScore, tflite: OutputScore) -> tuple[float, float]:
    """An interval for tuned's lead in dB, by a paired bootstrap over the samples."""
    count = len(tuned.noise)
    drawn = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    ours, theirs = (decibels(each.signal[drawn].sum(1), each.noise[drawn].sum(1)) for each in (tuned, tflite))
    low, high = np.quantile(ours - theirs, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
