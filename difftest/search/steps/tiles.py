"""Tiling a graph until it fits its budget of RAM, or needs the least."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from difftest.adapt._stretches import Tiling, tilings
from difftest.adapt.run_order import reordered
from difftest.adapt.tiles import tiled
from difftest.ir.graph import Graph
from difftest.passes.required import legalised
from difftest.quantise.patches import is_patch
from difftest.quantise.widths import bits_of
from difftest.search import thresholds
from difftest.search.context import Search
from difftest.search.judge import Candidate
from difftest.search.objective import Cost, Evaluation, Rank
from difftest.search.steps import precision, rewrite
from difftest.support import stage
from difftest.targets.target import Target

_MOST_PRICED, _ENOUGH_FITS = 8, 3
_MISJUDGED = 1.1  # A tiling whose rough peak is so far over the room may still fit.
_FOR_WEIGHTS = 1.04  # Without a little room beyond its tensors, Vela reads the weights again for every row.
# A patch cannot be traced through the reshapes that these make.
_RESHAPING = ("pack_lanes", "share_views", "sums_by_convolution", "work_in_place", "unpadded_storage")
_JOINING = ("merge_skips",)  # It is quicker, but its concatenations end Vela's cascades, so a patch needs more.


class _Priced(NamedTuple):
    graph: Graph
    target: Target
    cost: Cost
    rank: Rank


def tiled_to_fit(search: Search, best: Candidate) -> Iterator[Candidate]:
    budget, wants_least = search.objective.bounds.sram_budget, search.options.goal == "ram"
    if "tiles" in search.options.disabled or not (wants_least or best.evaluation.cost.ram_bytes > (budget or math.inf)):
        return
    roomy, most_cycles = search.target.with_arena(None).for_speed(), math.inf
    is_in_reach = budget is not None and budget > _least_ram(search, best.graph)
    for left_out in (_RESHAPING, _RESHAPING + _JOINING):
        whole = _untiled(search, left_out, roomy)
        [untiled], found = search.pricer.costs([whole.graph], roomy), tilings(whole.graph, roomy)
        most_cycles = min(most_cycles, thresholds.MOST_SLOWDOWN * untiled.cycles)
        fits = list(_within_budget(search, found, budget, untiled)) if budget and is_in_reach else []
        small = list(_smallest(search, found, most_cycles, best.evaluation.cost)) if wants_least or not fits else []
        if fits or small:
            graph, target, *_ = min(fits + small, key=lambda each: each.rank)
            tiles = search.judge.evaluate(graph, target, whole.journal, whole.model.policy)
            tiles = tiles.after(whole, "tiles", filter(is_patch, tiles.graph.nodes))
            yield (tiles := search.improved(tiles, [precision.WIDEN]))
            best = min(best, tiles, key=search.rank)
        may_gain = wants_least or (is_in_reach and not any(each.cost.cycles <= most_cycles for each in fits))
        if not may_gain or whole.journal.kept.keys().isdisjoint(_JOINING):
            return


def _least_ram(search: Search, graph: Graph) -> int:
    """No tiling goes below this: the scratch holds all the inputs at the start, and all the outputs at the end."""
    bits = bits_of(graph)
    ends = (sum(node.size * bits[node] // 8 for node in set(each)) for each in (graph.inputs, graph.outputs))
    return search.pricer.ram_beside_npu(graph) + max(ends)


def _untiled(search: Search, left_out: tuple[str, ...], roomy: Target) -> Candidate:
    """Rewritten for speed alone, and in the order that holds the least."""
    passes = [each for each in search.passes if each.name not in left_out]
    whole = rewrite.quickly(search, search.start, search.journal, passes=passes, unbounded=roomy)
    whole = search.improved(whole, [precision.EVEN, precision.WIDEN, precision.REPAIR])
    if "run_order" in search.options.disabled or not (graphs := reordered(whole.graph, cascaded=True)):
        return whole
    return search.judge.evaluate(graphs[-1], whole.target, whole.journal, whole.model.policy).after(whole, "run_order")


def _within_budget(search: Search, found: list[Tiling], budget: int, untiled: Cost) -> Iterator[_Priced]:
    """The quickest tilings that fit, however slow they are."""
    room = budget - (untiled.ram_bytes - untiled.sram_bytes)
    limit, fits = _MISJUDGED * room, 0
    for _ in range(_MOST_PRICED):
        if fits == _ENOUGH_FITS or not (tiling := next((x for x in found if x.peak_bytes < limit), None)):
            return
        priced = _priced(search, tiling, room)
        if (over := priced.cost.ram_bytes - budget) > 0 and tiling.peak_bytes < room - over:
            # Vela filled its room, and then the commands or the gaps between tensors came on top.
            priced = _priced(search, tiling, room - 2 * over)
        if not priced.cost.fault and priced.cost.ram_bytes <= budget:
            fits += 1
            yield priced
        limit = tiling.peak_bytes - max(priced.cost.ram_bytes - budget, 0) / 2


def _smallest(search: Search, found: list[Tiling], most_cycles: float, least: Cost) -> Iterator[_Priced]:
    """By bisection, for the tiling with the lowest peak that is not too slow and breaks no bound."""
    low, high = 0, sum(tiling.cycles < 2 * most_cycles for tiling in found)
    while low < high:
        tiling = found[middle := (low + high) // 2]
        priced = _priced(search, tiling, _FOR_WEIGHTS * tiling.peak_bytes)
        is_better = priced.rank < search.objective.rank(Evaluation(least))
        if priced.cost.fault or priced.cost.cycles > most_cycles:
            high = middle
        elif is_better:
            low, least = middle + 1, priced.cost
            yield priced
        elif priced.cost.ram_bytes < least.ram_bytes:
            high = middle
        else:
            low = middle + 1


def _priced(search: Search, tiling: Tiling, arena: float) -> _Priced:
    stage.note(f"trying about {tiling.peak_bytes / 1024:,.0f} KiB")
    graph = legalised(tiled(tiling.graph, tiling.stretches), search.passes)
    target = search.target.for_speed().with_arena(max(int(arena), 1))  # Told to save RAM, Vela makes tiles very slow.
    [cost] = search.pricer.costs([graph], target)
    return _Priced(graph, target, cost, search.objective.rank(Evaluation(cost)))
