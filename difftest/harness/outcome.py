"""Putting a case's legs together as its record."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from difftest.backends.executorch import patches
from difftest.caching import fingerprint
from difftest.frontends.sources import Facts, Source, format_of
from difftest.harness.jobs import Timed
from difftest.ir.node import Origin
from difftest.judging import runtimes, usable, verdict
from difftest.legs.result import LegResult
from difftest.models import Pair
from difftest.records.schema import SCHEMA, Leg, Record
from difftest.search.goals import Options
from difftest.search.margins import covers
from difftest.search.objective import Fault
from difftest.settings import Settings


@dataclass(frozen=True)
class Outcome:
    """`files` are what goes beside the record: the tuned leg's artifacts and the twin."""

    record: Record
    files: dict[str, bytes]
    results: dict[str, LegResult] = field(default_factory=dict)  # before stock's program may stand in for tuned's


def assemble(source: Source, facts: Facts | None, settings: Settings, legs: dict[str, Timed]) -> Outcome:
    target = settings.target
    results = {name: timed.result for name, timed in legs.items()}
    shipped = results.get("tflite") if facts and facts.is_integer_file and settings.tflite is None else None
    if not settings.reference:
        results.pop("tflite", None)
    tflite, notes = results.get("tflite"), []
    if format_of(source) != "pytorch":
        notes.append("There is no stock leg, since ExecuTorch takes only PyTorch models.")
    elsewhere = {name: there.versions_of(name) for name in results if (there := settings.toolchain_of(name))}
    for name, versions in elsewhere.items():
        results[name] = replace(results[name], leg={**results[name].leg, "versions": versions})
    if elsewhere:
        notes.append(_where(elsewhere, results))
    elif "stock" in results and _stock_is_better(results["stock"], results["tuned"], settings.options):
        notes.append("tuned is stock's program, which is better than any that the search found.")
        searched = results["tuned"].leg
        undone: Leg = {"search_limits": searched.get("search_limits", []), "untried": searched.get("untried", [])}
        undone["same_bytes_on"] = searched.get("same_bytes_on", [])
        results["tuned"] = replace(results["stock"], leg={**results["stock"].leg, **undone, "passes": []})
    tuned = results["tuned"]
    options = settings.options
    finding, judgement = _judged(tuned, tflite, shipped, facts, options)
    record: Record = {
        "schema": SCHEMA,
        "case": source.name,
        "family": source.family if isinstance(source, Pair) else None,
        "usable": finding.usable,
        "bounds": finding.bounds,
        "options": {
            "goal": options.goal,
            "precision": options.precision,
            "min_sqnr": options.min_sqnr,
            "max_loss": options.max_loss,
        },
        "verdict": judgement.verdict,
        "reason": judgement.reason,
        "target": target.name,
        "runtime": options.runtime,
        "board": settings.board,
        "format": format_of(source),
        "runtimes": runtimes.side_by_side(tuned, options, target),
        "system": {
            "clock_hz": target.clock_hz,
            "macs": target.macs,
            "system_config": target.system_config,
            "memory_mode": target.memory_mode,
            "constants_in_ram": target.has_constants_in_ram,
            "ports": {
                "constants": target.port_of("const"),
                "scratch": target.port_of("arena"),
                "fast_scratch": target.port_of("cache"),
            },
        },
        "versions": _versions(elsewhere),
        "axes": judgement.axes,
        "budgets": verdict.budgets(tuned.leg, settings.sram_budget, settings.flash_budget),
        "legs": {name: _with_shapes(result.leg, facts) for name, result in results.items()},
        "io": tuned.io and {"state": [], **tuned.io},
        "samples": facts.samples if facts else None,
        "float_top1": facts.top1 if facts else None,
        "operators": facts.operators if facts else [],
        "warnings": [*(facts.warnings if facts else []), *finding.warnings, *_patch_warnings(results["tuned"])],
        "notes": [*judgement.notes, *notes, *tuned.leg.get("search_limits", [])],
        "command": _command(source, settings),
        "seconds": {name: round(timed.seconds, 2) for name, timed in legs.items() if name in results},
        "cached": [name for name, timed in legs.items() if timed.cached and name in results],
    }
    if facts and not isinstance(source, Pair):
        record["names"] = {"inputs": facts.input_names, "outputs": facts.output_names}
    if facts and facts.samples.get("labels_follow_model"):
        record = _without_top1(record)
    files = (tflite.files if tflite else {}) | tuned.files
    return Outcome(record, files, {name: timed.result for name, timed in legs.items()})


def _without_top1(record: Record) -> Record:
    """Labels that follow the float model's own answers give a figure that must not pass for accuracy."""
    legs: dict[str, Leg] = {
        name: {**leg, "top1": None, "top1_interval": None, "class_agreement": leg.get("top1")}
        for name, leg in record["legs"].items()
    }
    return {**record, "legs": legs, "float_top1": None, "float_class_agreement": record["float_top1"]}


def _with_shapes(leg: Leg, facts: Facts | None) -> Leg:
    if facts is None or "layers" not in leg:
        return leg
    origins = (Origin(each["module"], each["source"], each["op"], each.get("call", 0)) for each in leg["layers"])
    return {
        **leg,
        "layers": [
            {**layer, **facts.shapes.get(origin, {})} for layer, origin in zip(leg["layers"], origins, strict=True)
        ],
    }


def _versions(elsewhere: dict[str, dict[str, str]]) -> dict[str, str]:
    """This environment's, and under names such as "torch (stock)" those of a leg that had others."""
    ours = fingerprint.versions()
    return ours | {
        f"{name} ({leg})": version
        for leg, versions in elsewhere.items()
        for name, version in versions.items()
        if version != ours.get(name)
    }


def _where(elsewhere: Collection[str], legs: Collection[str]) -> str:
    kept = " It has no TensorFlow, so tflite ran in this one." if "tflite" in legs and "tflite" not in elsewhere else ""
    return f"The other toolchain compiled {' and '.join(elsewhere)}.{kept}"


def _patch_warnings(tuned: LegResult) -> list[str]:
    if changed := ", ".join(tuned.leg.get("patches_off", [])):
        return [
            *patches.why_off(),
            f"These have changed since their patches were written, so those are off: {changed}.",
        ]
    return patches.why_off()


def _stock_is_better(stock: LegResult, tuned: LegResult, options: Options) -> bool:
    """A failure of tuned stays a failure, and stock's program knows nothing of what changes a program's form."""
    has_form = options.unplanned_io or options.precision == "int16" or "integer_inputs" in tuned.leg["passes"]
    if (
        tuned.objective is None
        or options.runtime != "executorch"
        or tuned.evaluation.cost.fault >= Fault.WRONG
        or has_form
        or (tuned.io and tuned.io.get("state"))
    ):
        return False
    return tuned.objective.rank(stock.evaluation) < tuned.objective.rank(tuned.evaluation)


def _judged(
    tuned: LegResult, tflite: LegResult | None, shipped: LegResult | None, facts: Facts | None, options: Options
) -> tuple[usable.Finding, verdict.Judgement]:
    """`shipped` is the model's own program, where it came as an integer file."""
    numerics = shipped and verdict.judge(tuned, shipped).axes.get("numerics")
    is_as_accurate = bool(numerics and numerics["status"] in ("level", "ahead"))
    ours, against = usable.judge(tuned, facts, options, is_as_accurate), []
    if tflite is not None and shipped is None and ours.usable["ok"]:
        theirs = usable.judge(tflite, facts, options)
        against = theirs.usable["reasons"]
        if not against and ours.bounds_are_met and not theirs.bounds_are_met:
            against = ["Your bound on accuracy is not shown."]
        # Nothing in TFLite's program was chosen on those samples either, and they are all that the search could go by.
        checked = tflite.validation.accuracy
        if not against and checked and tuned.objective and tuned.objective.shortfall(checked).is_unusable:
            against = ["An output is lost in noise on the validation samples."]
    outputs = range(len(tuned.accuracy.score.outputs) if tuned.accuracy else 0)
    bounded = [index for index in outputs if facts and covers(options, facts.task, index)]
    return ours, verdict.judge(tuned, tflite, against, bounded)


def noting(outcome: Outcome, *notes: str) -> Outcome:
    return replace(outcome, record={**outcome.record, "notes": [*outcome.record["notes"], *notes]})


def _command(source: Source, settings: Settings) -> str | None:
    if isinstance(source, Pair):
        words = ["run", source.name]
    elif source.argument is None:
        return None
    else:
        words = ["compare" if settings.reference else "compile", source.argument]
    return shlex.join(["difftest", *words, *settings.flags, "--out", "out"])
