"""Choosing among the passes, which all keep the float function."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from difftest.adapt.integer_inputs import with_integer_inputs
from difftest.adapt.log_ranges import with_log_ranges
from difftest.adapt.magnitudes import with_magnitudes
from difftest.adapt.standard_inputs import with_standard_inputs
from difftest.ir.batches import inputs_for
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Origin
from difftest.ir.text import content_key
from difftest.numerics.accuracy import Accuracy
from difftest.numerics.samples import SearchSamples
from difftest.passes.base import Candidate as Rewrite
from difftest.passes.base import Kind, Pass, applied
from difftest.passes.required import is_required, legalised
from difftest.quantise.profile import profile
from difftest.quantise.ranges import USUAL
from difftest.search.context import Search
from difftest.search.effort import Exhausted, pricing_seconds, running_seconds
from difftest.search.goals import Bounds, Options
from difftest.search.greedy import USUAL_KINDS, Greedy
from difftest.search.journal import Blunt, Dearer, Journal, Undone
from difftest.search.judge import Candidate
from difftest.search.objective import Cost, Evaluation, Objective
from difftest.support import stage
from difftest.targets.target import Target

_QUICK_SECONDS = 240
_FEWEST_CAREFUL_TRIALS = 20  # With fewer, the careful search would not get through the passes.
_FEWEST_SHARPENED_SITES, _MOST_SHARPENED_SITES = 4, 16
_Site = tuple[str, str, Origin]  # a pass and a node, in terms that are the same each time that the search makes it
_ADAPTATIONS = {
    "integer_inputs": with_integer_inputs,
    "log_ranges": with_log_ranges,
    "magnitudes": with_magnitudes,
    "standard_inputs": with_standard_inputs,
}


def adapted(graph: Graph, name: str, samples: SearchSamples, options: Options, journal: Journal) -> Graph:
    if name in options.disabled or (made := _ADAPTATIONS[name](graph, inputs_for(graph, samples.fit))) is graph:
        return graph
    journal.keep(name, [])
    return made


def quickly(
    search: Search,
    graph: Graph,
    journal: Journal,
    kinds: Container[Kind] = USUAL_KINDS,
    passes: Sequence[Pass] | None = None,
    unbounded: Target | None = None,
) -> Candidate:
    """It always gives a candidate. For an `unbounded` target, the rewrites are chosen for speed alone."""
    objective = search.objective if unbounded is None else Objective(Options(), Bounds())
    greedy = Greedy(
        passes or search.passes,
        search.pricer,
        unbounded or search.target,
        objective,
        journal=journal,
        meter=search.meter,
    )
    with search.effort.allowing(_QUICK_SECONDS, time_share=0.6), stage.within("rewrites"):
        graph = greedy.run(graph, kinds)
        if greedy.cut:
            search.left_undone(Undone("rewrites", greedy.cut))
        stage.note("quantising")
        with search.effort.regardless():
            return search.judge.evaluate(graph, search.target, greedy.journal)


def _is_out_of_bounds(search: Search, best: Candidate) -> bool:
    rank = search.rank(best)
    return bool(rank.budgets_missed or rank.parity_missed or rank.short_of_aim_db)


def _require_effort(search: Search, best: Candidate, trials: int) -> None:
    graph, samples = best.graph, search.samples
    trial = pricing_seconds(graph) + 2 * running_seconds(graph, samples.fit) + running_seconds(graph, samples.validate)
    if not search.effort.affords(trials * trial):
        raise Exhausted("effort")


def carefully(search: Search, best: Candidate) -> Iterator[Candidate]:
    if not _is_out_of_bounds(search, best):
        return
    _require_effort(search, best, _FEWEST_CAREFUL_TRIALS)
    known: dict[bytes, Accuracy] = {}

    def accuracy_of(graph: Graph) -> Accuracy:
        graph = legalised(graph, search.passes)
        if (key := content_key(graph)) not in known:
            known[key] = search.judge.quantised(graph, USUAL)[1]
        return known[key]

    # It holds to the aim as it does to parity, so that it takes a slower rewrite which a later pass makes quick.
    aiming = replace(search.objective, bounds=replace(search.objective.bounds, sqnr_db=search.objective.aim_db))
    greedy = Greedy(search.passes, search.pricer, search.target, aiming, accuracy_of, search.journal, search.meter)
    graph = greedy.run(search.start)
    if greedy.cut in (None, "effort"):
        yield quickly(search, graph, greedy.journal) if greedy.cut else _evaluated(search, graph, greedy.journal)
    if greedy.cut:
        raise Exhausted(greedy.cut)


def _evaluated(search: Search, graph: Graph, journal: Journal, target: Target | None = None) -> Candidate:
    with search.effort.regardless():  # The work that led to it is done.
        return search.judge.evaluate(graph, target or search.target, journal)


def without_a_pass(search: Search, best: Candidate) -> Iterator[Candidate]:
    """The search is greedy, so an early gain can bar the only way to stay within the cycles and memory allowed."""
    cost = best.evaluation.cost
    rank = search.objective.rank(Evaluation(cost))
    if not rank.budgets_missed and not rank.parity_missed:
        return
    for each in search.passes:
        if each.name in best.journal.kept and each.kind in (Kind.FOLDS, Kind.SPEEDS):
            graph, journal, without = _anew(search, [other for other in search.passes if other is not each])
            if search.objective.rank(Evaluation(without))[:-1] < rank[:-1]:
                journal.decline(each.name, graph.outputs[0], Dearer(without, cost))
                yield _evaluated(search, graph, journal)
                return


def with_another_form(search: Search, best: Candidate) -> Iterator[Candidate]:
    """Where an operator must be rewritten, the best form at its site may not be the one that later passes improve."""
    rank = search.objective.rank(Evaluation(best.evaluation.cost))
    if not rank.parity_missed:
        return
    counts: dict[_Site, int] = {}

    def forcing(each: Pass, site: _Site | None, index: int) -> Pass:
        def rule(node: Node, graph: Graph) -> Sequence[Rewrite]:
            forms, here = each.rule(node, graph), (each.name, repr(node), node.origin)
            if site is None and is_required(each, node):
                counts[here] = len(forms)
            return forms[index : index + 1] or forms if here == site else forms

        return replace(each, rule=rule) if each.kind is Kind.LEGALISES else each

    _anew(search, [forcing(each, None, 0) for each in search.passes])
    for site, index in [(site, index) for site, count in counts.items() if count > 1 for index in range(count)]:
        graph, journal, cost = _anew(search, [forcing(each, site, index) for each in search.passes])
        if (better := search.objective.rank(Evaluation(cost)))[:-1] < rank[:-1]:
            yield (made := _evaluated(search, graph, journal))
            if not search.rank(made).parity_missed:
                return
            rank = better if better.parity_missed else rank


def with_less_sram(search: Search, best: Candidate) -> Iterator[Candidate]:
    """Left to itself, Vela fills SRAM with weights, so a quick form can seem to need more of it than it does."""
    rank = search.objective.rank(Evaluation(best.evaluation.cost))
    if rank.parity_missed and (limited := search.within_sram_bound(best.target)):
        graph, journal, cost = _anew(search, search.passes, limited)
        if search.objective.rank(Evaluation(cost))[:-1] < rank[:-1]:
            yield _evaluated(search, graph, journal, limited)


def _anew(search: Search, passes: Sequence[Pass], target: Target | None = None) -> tuple[Graph, Journal, Cost]:
    """The quick search again, with other passes or options for Vela."""
    target = target or search.target
    greedy = Greedy(passes, search.pricer, target, search.objective, journal=search.journal, meter=search.meter)
    graph = greedy.run(search.start)
    if greedy.cut not in (None, "effort") or not search.effort.affords(pricing_seconds(graph)):
        raise Exhausted(greedy.cut or "effort")
    return graph, greedy.journal, search.pricer.costs([graph], target)[0]


def sharpened(search: Search, best: Candidate) -> Iterator[Candidate]:
    """Spend cycles on accuracy, at the tensors that lose the most, for as long as it is short."""
    if not search.rank(best).short_of_aim_db:
        return
    _require_effort(search, best, _FEWEST_SHARPENED_SITES)
    passes = [each for each in search.passes if each.kind is Kind.SHARPENS]
    rows = sorted(profile(best.model, search.samples.validate).values(), key=lambda row: -row["rounding_db"])
    rounding_db = {(row["module"], row["source"]): row["rounding_db"] for row in rows}
    nodes = sorted(best.graph.nodes, key=lambda node: rounding_db.get((node.origin.module, node.origin.source), 0))
    sites = [(each, node.identity) for each in passes for node in nodes if each.rule(node, best.graph)]
    for each, identity in sites[:_MOST_SHARPENED_SITES]:
        node = next((node for node in best.graph.nodes if node.identity is identity), None)
        if node is None or not search.rank(best).short_of_aim_db:
            continue
        graphs = [applied(best.graph, node, rewrite) for rewrite in each.rule(node, best.graph)]
        tried = [search.judge.evaluate(graph, best.target, best.journal) for graph in graphs]
        if (better := min([best, *tried], key=search.rank)) is not best:
            yield (best := better.after(best, each.name, [node]))
        elif tried:
            best.journal.decline(each.name, node, Blunt())


def rescheduled(search: Search, best: Candidate) -> Iterator[Candidate]:
    """What accuracy has cost in SRAM, Vela may win back if it is told how much it may take."""
    cost, most = best.evaluation.cost, search.objective.bounds.sram_bytes
    if most and cost.sram_bytes > most and (target := search.within_sram_bound(best.target)):
        [limited] = search.pricer.costs([best.graph], target)
        if limited.sram_bytes <= most:
            yield replace(best, target=target, evaluation=best.evaluation._replace(cost=limited))
