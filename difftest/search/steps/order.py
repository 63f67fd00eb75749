"""Running branches in an order that needs less SRAM."""

from collections.abc import Iterator

from difftest.adapt.run_order import reordered
from difftest.search import thresholds
from difftest.search.context import Search, Step
from difftest.search.judge import Candidate
from difftest.search.objective import Cost, Evaluation


def in_best_order(search: Search, best: Candidate) -> Candidate:
    """The rank has no use for SRAM that nobody asked to save, but a saving that costs nothing is taken too."""
    count = len(search.proposed)
    ranked = search.improved(best, [Step("order of branches", _reordered, 15)])

    def is_as_good(other: Candidate) -> bool:
        is_accurate = other.accuracy.overall_db >= ranked.accuracy.overall_db - thresholds.NEAR_ENOUGH_DB
        return is_accurate and search.rank(other)[:-1] <= search.rank(ranked)[:-1]

    free = [x for x in search.proposed[count:] if _saves_freely(ranked.evaluation.cost, x.evaluation.cost)]
    return min(filter(is_as_good, free), key=lambda x: x.evaluation.cost.sram_bytes, default=ranked)


def _reordered(search: Search, best: Candidate) -> Iterator[Candidate]:
    if "run_order" in search.options.disabled:
        return
    is_limited = search.options.goal == "ram" or search.objective.bounds.sram_budget is not None
    graphs, old = reordered(best.graph, cascaded=is_limited), best.evaluation.cost
    for graph, new in zip(graphs, search.pricer.costs(graphs, best.target), strict=True):
        ranks = [search.objective.rank(Evaluation(cost)) for cost in (new, old)]
        if _saves_freely(old, new) or (ranks[0] < ranks[1] and (is_limited or ranks[0][:-1] < ranks[1][:-1])):
            yield search.judge.evaluate(graph, best.target, best.journal, best.model.policy).after(best, "run_order")


def _saves_freely(old: Cost, new: Cost) -> bool:
    is_as_quick = all(a <= b * thresholds.SAME_CYCLES for a, b in zip(new.times, old.times, strict=True))
    return not new.fault and is_as_quick and new.sram_bytes + thresholds.CHEAP_BYTES <= old.sram_bytes
