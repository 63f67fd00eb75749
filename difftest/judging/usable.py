"""Whether a program can do its model's job, judged against the float model alone. Nothing here runs a program."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from difftest.frontends.sources import Facts
from difftest.judging import bounds
from difftest.legs.result import LegResult
from difftest.numerics.accuracy import Accuracy
from difftest.numerics.score import decibels
from difftest.numerics.slices import LEAST_AGREEMENT, LEAST_RESPONSE_DB, LEAST_USABLE_DB, SliceScore
from difftest.records.schema import Bound, Cause, Io, Usable
from difftest.records.status import REFUSED, how_wrong, score_name
from difftest.search.goals import Options
from difftest.search.margins import covers

MOST_TOP1_LOSS = 0.10
_MOST_SLICES_NAMED = 4


class Finding(NamedTuple):
    usable: Usable
    warnings: list[str]
    bounds: dict[str, Bound]

    @property
    def bounds_are_met(self) -> bool:
        return all(bound["state"] == "met" for bound in self.bounds.values())


def judge(result: LegResult, facts: Facts | None, options: Options, is_as_shipped: bool = False) -> Finding:
    """The user's own bounds replace the default tests of accuracy, but only as far as they reach and are shown.

    A program that `is_as_shipped`, as accurate as the integer file that it came from, needs none of those tests.
    """
    leg, accuracy = result.leg, result.accuracy
    judged = bounds.judge(accuracy, options, facts.report_draws if facts else 0)
    if leg["stage"] == REFUSED:
        return Finding(_usable({"no program": [f"There is no program: {leg['error']}."]}), [], judged)
    if leg["error"] or facts is None:
        return Finding(_usable({"no program": [f"There is no program: it failed at {leg['stage']}."]}), [], judged)
    faults: dict[Cause, list[str]] = {
        "not finite": [f"Output {index} of the float model has NaN or infinite values." for index in facts.not_finite],
        "missing kernel": [
            f"ExecuTorch's runtime has no kernel for {name}, so it will not load the program."
            for name in leg.get("missing_kernels", [])
        ],
        "state": broken_states(result.io) if result.io else [],
    }
    if leg["wrong"] or accuracy is None:
        return Finding(_usable({**faults, "wrong": [f"Every output is in doubt: {how_wrong(leg)}."]}), [], judged)
    are_shown = all(bound["state"] != "not shown" for bound in judged.values())

    def is_tested(output: int, name: str = "") -> bool:
        return not is_as_shipped and not (are_shown and covers(options, facts.task, output, name))

    tested = [part for part in accuracy.slices if is_tested(part.output, part.name)]
    reasons = _some([sentence for part in tested if (sentence := _lost(part, result.io))])
    reasons += [
        f"Output {index} agrees with the float model in only {output.agreement:.0%} of its values."
        for index, output in accuracy.score.own.items()
        if output.is_integer and output.agreement < LEAST_AGREEMENT and is_tested(index)
    ]
    reasons += _top1_lost(result, facts) if is_tested(0) else []
    if beyond := [*_some(_under_floor(accuracy, options.min_sqnr)), *_over_loss(judged.get("max_loss"), facts)]:
        reasons += [*beyond, *_in_the_way(result)]
    warnings = [
        f"The synthetic samples hardly move {part.name}, and the program does not follow what they do. "
        "Only real samples can show whether it works."
        for part in tested
        if part.about_each_db is not None and part.about_each_db < LEAST_RESPONSE_DB and not _lost(part, result.io)
    ]
    return Finding(_usable({**faults, "accuracy": reasons}), warnings[:1], judged)


def _usable(faults: dict[Cause, list[str]]) -> Usable:
    causes = [cause for cause, reasons in faults.items() for _ in reasons]
    usable: Usable = {"ok": not causes, "reasons": [reason for reasons in faults.values() for reason in reasons]}
    return {**usable, "causes": causes} if causes else usable


def broken_states(io: Io) -> list[str]:
    return [
        f"Output {result} is not stored as input {state} is, so firmware cannot copy the state back."
        for state, result in io.get("state", [])
        if io["inputs"][state] != io["outputs"][result]
    ]


def _some(sentences: list[str]) -> list[str]:
    if (rest := len(sentences) - _MOST_SLICES_NAMED) > 0:
        return [*sentences[:_MOST_SLICES_NAMED], f"So are {rest} more slices of the outputs."]
    return sentences


def _under_floor(accuracy: Accuracy, floor: float | None) -> list[str]:
    figures = {name: float(decibels(1.0, share.value)) for name, share in accuracy.noise_shares().items()}
    return [
        f"O{name[1:]} is under --min-sqnr {floor:g}: it has {figure:.1f} dB about its mean."
        for name, figure in figures.items()
        if floor is not None and figure < floor
    ]


def _over_loss(bound: Bound | None, facts: Facts) -> list[str]:
    """Even where the samples are too few to be sure of it, since less evidence must not make passing easier."""
    if bound is None or (loss := bound["measured"]) is None or loss <= bound["limit"]:
        return []
    has_metric = facts.task and facts.task.metric
    what = f"{loss:.4g} of the metric" if has_metric else f"{loss:.2f} points of {score_name(facts.samples)}"
    return [f"The program loses {what} on the held-out samples, which is over --max-loss {bound['limit']:g}."]


def _in_the_way(result: LegResult) -> list[str]:
    named = [
        f"the {each['part']} of {each['module'] or each['source'] or each['op']} ({each['bits']} bits)"
        for each in result.leg.get("limiters", [])[:3]
    ]
    return [f"That is the best that the search found. Most of the noise is from {', '.join(named)}."] if named else []


def _lost(part: SliceScore, io: Io | None) -> str | None:
    if (figure := part.level_db) < LEAST_USABLE_DB:
        what = f"is lost in quantisation noise: {figure:.1f} dB about its mean, where {LEAST_USABLE_DB:g} is the least"
    elif part.response_db is not None and part.response_db < LEAST_RESPONSE_DB:
        what = f"does not follow the input: its changes from sample to sample have {part.about_each_db:.1f} dB"
    else:
        return None
    step = io["outputs"][part.output]["scale"] if io else None
    cause = ""
    if step is not None and step > part.spread > 0:
        cause = f" Its values vary by about {part.spread:.2g}, and one step of the output is {step:.2g}."
    return f"O{part.name[1:]} {what}.{cause}"


def _top1_lost(result: LegResult, facts: Facts) -> Iterator[str]:
    ours, theirs = result.leg.get("top1"), facts.top1
    if ours is not None and theirs is not None:
        # Two or three unlucky samples in a handful are no evidence.
        loss = theirs - ours
        if loss > MOST_TOP1_LOSS and math.sqrt(loss * facts.samples["evaluation"]) >= 2:
            name = score_name(facts.samples).capitalize()
            yield f"{name} of output 0 falls from the float model's {theirs:.1%} to {ours:.1%}."
