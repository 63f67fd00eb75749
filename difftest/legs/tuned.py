"""The `tuned` leg: the search's candidates are lowered for the runtime and executed until one keeps its promise."""

import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from difftest.backends import streams
from difftest.backends.direct.lowering import Direct, Unrunnable
from difftest.backends.lowered import Lowered
from difftest.backends.stored import describe_io
from difftest.backends.streams.editing import NO_EDITS, Edits
from difftest.errors import describe
from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.legs.cross_check import cross_checked
from difftest.legs.device import completed
from difftest.legs.measure import measure
from difftest.legs.peak import peak_tensors
from difftest.legs.result import LegResult, failed
from difftest.numerics.samples import Samples
from difftest.numerics.score import lead
from difftest.quantise.batches import fake_quantised
from difftest.quantise.calibrate import Quantised
from difftest.quantise.nominal import peaks_of
from difftest.quantise.profile import limiters, profile
from difftest.records.schema import Io, Leg
from difftest.records.status import REFUSED
from difftest.report import decisions, runtimes
from difftest.search import driver
from difftest.search.context import Search
from difftest.search.effort import affordable
from difftest.search.goals import Bounds, Options
from difftest.search.journal import Undone
from difftest.search.judge import Candidate
from difftest.search.objective import Fault
from difftest.support import stage
from difftest.targets.target import Target

_MOST_COMPILES = 3
_PROMISED_CYCLES, _PROMISED_DB = 1.05, 1.0
_LIMITER_SAMPLES, _LIMITER_SECONDS = 64, 0.15


def run(
    graph: Graph,
    samples: Samples,
    target: Target,
    options: Options,
    bounds: Bounds,
    time_limit: float | None = None,
    cross_check: bool = False,
) -> LegResult:
    """With `cross_check`, the other runtimes get the same plan, and must give the same bytes."""
    stage.enter("search")
    try:
        search = driver.start(graph, samples.for_search(), target, options, bounds, time_limit)
    except (Exception, SystemExit) as error:
        return failed(stage.current(), describe(error))
    results: list[tuple[LegResult, Candidate | None]] = []
    try:
        for attempt in _attempts(search, samples):
            results.append(attempt)  # noqa: PERF402  Those so far must outlast an error.
    except (Exception, SystemExit) as error:
        search.left_undone(Undone("another candidate", "error", describe(error)))
        results.append((failed(stage.current(), describe(error)), None))
    if not results:
        return failed("search", "no rewritten graph computes the same float function as the model")
    best, plan = min(results, key=lambda attempt: search.objective.rank(attempt[0].evaluation))
    if cross_check and plan is not None and options.runtime == "executorch":
        best = cross_checked(best, plan.model, plan.target, samples.report)
    unchanged = _with_own_weights(plan.plain, search, samples) if plan and plan.plain and best.accuracy else {}
    leg: Leg = {**best.leg, **unchanged, **decisions.left_undone(search.undone, search.pricer.crashes)}
    is_timeless = all(each.cause not in ("time limit", "interrupt") for each in search.undone)
    is_repeatable = is_timeless and all(crash.repeatable for crash in search.pricer.crashes)
    errors = tuple(each.detail for each in search.undone if each.cause == "error")
    return replace(best, leg=leg, objective=search.objective, errors=errors, is_repeatable=is_repeatable)


def _with_own_weights(plain: Candidate, search: Search, samples: Samples) -> Leg:
    """What changing the weights cost and gained is measured, by executing the plan that still has the model's own."""
    step = "measuring the model's own weights"
    if cause := search.effort.stop_cause():
        search.left_undone(Undone(step, cause))
        return {}
    options, model = search.options, plain.model
    if not plain.evaluation.cost.cpu_ops:  # Every runtime then gives the same bytes, and this one is lowered soonest.
        options = replace(options, runtime="c")
    try:
        lowered = _lowered(model, completed(describe_io(model), samples), plain.target, options, _edits(plain, search))
        leg = measure(lowered, partial(fake_quantised, model), samples, plain.target).leg
    except (Exception, SystemExit) as error:
        search.left_undone(Undone(step, "error", describe(error)))
        return {}
    return {
        "own_weights": {
            "sqnr_db": leg["sqnr_db"],
            "cycles": leg["cycles"],
            "stream_cycles": leg["stream_cycles"],
            "flash_bytes": leg["flash_bytes"],
            "loss": leg.get("loss"),
        }
    }


def _attempts(search: Search, samples: Samples) -> Iterator[tuple[LegResult, Candidate | None]]:
    """Each with its candidate, if the program holds that one's very integers."""
    for candidate in islice(driver.candidates(search), _MOST_COMPILES):
        graph, compiling = candidate.graph, (samples, candidate.target, search.options)
        own, edits = partial(_with_own_quantiser, candidate, *compiling), _edits(candidate, search)
        result = _explained(partial(own, edits), candidate, search)
        yield result, candidate
        if edits.names and _may_be_spoilt(result, candidate, search):
            plain = _explained(partial(own, NO_EDITS), candidate, search)
            if not _may_be_spoilt(plain, candidate, search):
                search.left_undone(Undone("edits to the command stream", "error", _spoilt_by(result)))
                yield (result := plain), candidate
        if result.leg["stage"] == REFUSED:
            return
        has_encodings = graph.states or graph.came_quantised
        is_opaque = any(isinstance(node, ops.Opaque) for node in graph.nodes)
        if search.options.runtime == "executorch" and is_opaque and not has_encodings:
            from difftest.legs.by_executorch import with_stock_quantiser

            # ExecuTorch's quantiser may know the operators that have no plain form.
            yield _explained(partial(with_stock_quantiser, graph, *compiling), candidate, search), None
        if _as_promised(result, candidate, search):
            return
        if result.evaluation.cost.fault < Fault.UNEXECUTED and (cause := search.effort.stop_cause()):
            search.left_undone(Undone("another candidate", cause))
            return
        stage.enter("search")


def _edits(candidate: Candidate, search: Search) -> Edits:
    """They may take the SRAM that both the reference and a budget leave."""
    options, bounds, cost = search.options, search.objective.bounds, candidate.evaluation.cost
    is_wanted = {"state_in_place": options.runtime == "c", "early_weights": options.goal != "flash"}
    names = [name for name in streams.NAMES if name not in options.disabled and is_wanted.get(name, True)]
    limits = [bounds.level_sram_bytes, bounds.sram_budget and bounds.sram_budget - cost.ram_bytes + cost.sram_bytes]
    may_grow = options.goal != "ram" and not cost.cpu_ops
    return Edits(frozenset(names), min(filter(None, limits), default=0) if may_grow else 0)


def _may_be_spoilt(result: LegResult, candidate: Candidate, search: Search) -> bool:
    """An edit adds a few commands, which can break a budget of flash."""
    if result.leg["stage"] == REFUSED or not (result.leg["error"] or result.edits):
        return False
    return result.evaluation.cost.fault >= Fault.UNEXECUTED or not _fits(result, candidate, search)


def _spoilt_by(result: LegResult) -> str:
    return result.leg["error"] or ("a wrong result" if result.leg["wrong"] else "a broken budget")


def _fits(result: LegResult, candidate: Candidate, search: Search) -> bool:
    return search.objective.rank(result.evaluation).budgets_missed <= search.rank(candidate).budgets_missed


def _as_promised(result: LegResult, candidate: Candidate, search: Search) -> bool:
    (cost, accuracy, _), promised = result.evaluation, candidate.evaluation.cost
    if cost.fault >= Fault.UNEXECUTED or accuracy is None or (cost.cpu_ops and not promised.cpu_ops):
        return False
    pairs = zip(accuracy.score.own.values(), candidate.accuracy.score.own.values(), strict=True)
    is_accurate = all(lead(made.noise, planned.noise).most >= -_PROMISED_DB for made, planned in pairs)
    is_fast = cost.cycles <= promised.cycles * _PROMISED_CYCLES + 500
    return _fits(result, candidate, search) and is_fast and (is_accurate or candidate.graph.came_quantised)


def _explained(attempt: Callable[[], LegResult], candidate: Candidate, search: Search) -> LegResult:
    try:
        result = attempt()
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        result = failed(stage.current(), describe(error))
    journal = candidate.journal.copy()
    for name, cycles in result.edits.items():
        journal.keep(name, [], gain=decisions.of_edit(name, cycles))
    leg: Leg = {**result.leg, **decisions.of_journal(journal)}
    leg["declined"] += decisions.of_weight_forms(search.form_trials, leg["kept"])
    plain = candidate.plain or candidate
    if tried := [each for each in search.proposed if each.plain and each.plain.model is plain.model]:
        leg["trade_off"] = [
            {
                "cycles": each.evaluation.cost.cycles,
                "flash_bytes": each.evaluation.cost.file_bytes,
                "sqnr_db": round(each.accuracy.score.sqnr_db, 2),
                "chosen": each.model is candidate.model,
            }
            for each in (plain, *tried)
        ]
    return replace(result, leg=leg)


def _with_own_quantiser(
    candidate: Candidate, samples: Samples, target: Target, options: Options, edits: Edits
) -> LegResult:
    stage.enter("quantise")
    model = candidate.model
    try:
        lowered = _lowered(model, completed(describe_io(model), samples), target, options, edits)
    except Unrunnable as refusal:
        refused = failed(REFUSED, runtimes.refusal(options.runtime, refusal.named, refusal.has_builtins))
        return replace(refused, leg={**refused.leg, "cpu_ops": refusal.cpu_ops})
    result = measure(lowered, partial(fake_quantised, model), samples, target)
    # An operator that became several is shown by the last of them.
    rows = {node.origin: row for node, row in profile(model, samples.report).items()}
    few = affordable(model.graph, samples.fit, _LIMITER_SECONDS, least=2).first(_LIMITER_SAMPLES)
    leg: Leg = {
        **result.leg,
        "accuracy": list(rows.values()),
        "limiters": limiters(model, few, samples.slices),
        "peak_tensors": peak_tensors(model, lowered),
        "sketch_cycles": candidate.evaluation.cost.cycles,
    }
    return replace(result, leg=leg, weight_peaks=peaks_of(model), edits=lowered.edits)


def _lowered(model: Quantised, io: Io, target: Target, options: Options, edits: Edits) -> Lowered:
    if options.runtime != "executorch":
        return Direct(model, io, target, edits).lower(options.runtime)
    from difftest.legs import by_executorch

    return by_executorch.lower(model, io, target, options, edits)
