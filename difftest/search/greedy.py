"""Trying each pass at each site, and keeping what ranks better.

The quick search prices only the neighbourhood of a site, and confirms each pass on the whole model. The careful search
judges every choice on the whole model, with its memory and accuracy.
"""

import math
from collections import deque
from collections.abc import Callable, Container, Sequence

from difftest.ir.graph import Graph
from difftest.ir.neighbourhood import neighbourhoods
from difftest.ir.node import Node
from difftest.ir.text import content_key, structure_key
from difftest.numerics.accuracy import Accuracy
from difftest.passes.base import Candidate, Decline, Kind, Pass, applied
from difftest.passes.required import is_required, legalised
from difftest.search import thresholds
from difftest.search.effort import Cause, Exhausted, pricing_seconds
from difftest.search.journal import Dearer, Journal
from difftest.search.local_noise import NoiseMeter
from difftest.search.objective import Cost, Evaluation, Objective, Rank
from difftest.search.pricing import Pricer
from difftest.support import stage
from difftest.targets.target import Target

_ROUNDS = 4
_SMALL_GRAPH = 12  # nodes, which is no more than a neighbourhood
_MOST_RETRY_SECONDS = 6.0  # of pricing the whole model at each site of one pass
_MOST_HALVING_SECONDS = 12.0
USUAL_KINDS = frozenset(Kind) - {Kind.SHARPENS}


class Greedy:
    """With `accuracy_of` it is careful. `cut` says why it did not try everything."""

    def __init__(
        self,
        passes: Sequence[Pass],
        pricer: Pricer,
        target: Target,
        objective: Objective,
        accuracy_of: Callable[[Graph], Accuracy] | None = None,
        journal: Journal | None = None,
        meter: NoiseMeter | None = None,
    ) -> None:
        self._meter = meter
        self._passes, self._pricer, self._target = passes, pricer, target
        self._objective, self._accuracy_of = objective, accuracy_of
        self.journal = journal.copy() if journal else Journal()
        self.cut: Cause | None = None
        self._tried: set[tuple[str, object]] = set()

    def run(self, graph: Graph, kinds: Container[Kind] = USUAL_KINDS) -> Graph:
        """Later rounds see only the nodes that earlier ones made. It gives a legalised graph, however early it ends."""
        passes = [each for each in self._passes if each.kind in kinds]
        try:
            for _ in range(_ROUNDS):
                before = graph
                for number, each in enumerate(passes, 1):
                    if self._accuracy_of or each.kind is not Kind.SHRINKS:
                        stage.note(f"pass {number} of {len(passes)}")
                        graph = self._confirmed(each, graph)
                if graph is before:
                    break
            else:
                self.cut = "effort"
        except Exhausted as exhausted:
            self.cut = exhausted.cause
        used: dict[str, list[Node]] = {}
        graph = legalised(graph, self._passes, used)
        for each in self._passes:
            if each.name in used:
                self.journal.keep(each.name, used[each.name], gain=each.gain)
        return graph

    def _confirmed(self, each: Pass, graph: Graph) -> Graph:
        tried, is_careful = set(self._tried), self._accuracy_of is not None
        changed, sites = self._sweep(each, graph, whole=is_careful)
        if not sites:
            return graph
        before, after = self._costs([graph, changed])
        is_gain = self._rank(after) <= self._rank(before)
        is_gain &= any(is_required(each, node) for node in sites) or self._allows(before, after)
        if each.kind is not Kind.FOLDS and not is_careful and not is_gain:
            if len(sites) * pricing_seconds(graph) <= _MOST_RETRY_SECONDS * self._pricer.effort.scale:
                self._tried = tried
                changed, sites = self._sweep(each, graph, whole=True)
            else:
                changed, sites = self._halved(each, graph, sites)
            [after] = self._costs([changed])
        if sites:
            is_worded = each.kind is Kind.FOLDS or any(is_required(each, node) for node in sites)
            self.journal.keep(each.name, sites, before.cycles - after.cycles, each.gain if is_worded else "")
        return changed

    def _halved(self, each: Pass, graph: Graph, sites: list[Node]) -> tuple[Graph, list[Node]]:
        """For a large model: the required sites, and the others by halves, down to the parts that gain as a whole."""
        graph, kept = self._again(each, graph, [node for node in sites if is_required(each, node)])
        waiting = deque(_halves([node for node in sites if not is_required(each, node)]))
        spare = _MOST_HALVING_SECONDS * self._pricer.effort.scale // pricing_seconds(graph) - len(waiting)
        while waiting:
            changed, used = self._again(each, graph, part := waiting.popleft())
            before, after = self._costs([graph, changed])
            if self._rank(after) < self._rank(before) and self._allows(before, after):
                graph, kept = changed, kept + used
            elif len(part) > 1 and spare >= 2:
                waiting += _halves(part)
                spare -= 2
            else:
                self.cut = "effort" if len(part) > 1 else self.cut
                for node in used:
                    self.journal.decline(each.name, node, Dearer(before, after))
        return graph, kept

    def _again(self, each: Pass, graph: Graph, sites: list[Node]) -> tuple[Graph, list[Node]]:
        self._tried -= {(each.name, node.identity) for node in sites}
        return self._sweep(each, graph, whole=False)

    def _sweep(self, each: Pass, graph: Graph, whole: bool) -> tuple[Graph, list[Node]]:
        sites: list[Node] = []
        current = {node.identity: node for node in graph.nodes}
        for identity in list(current):
            node = current.get(identity)
            if node is None or (each.name, identity) in self._tried:
                continue
            try:
                candidates = each.rule(node, graph)
            except Decline as reason:
                self.journal.decline(each.name, node, str(reason))
                continue
            if not candidates:
                continue
            self._tried.add((each.name, identity))
            if (candidate := self._choose(each, node, graph, candidates, whole)) is not None:
                sites.append(node)
                graph = applied(graph, node, candidate)
                current = {node.identity: node for node in graph.nodes}
        return graph, sites

    def _choose(
        self, each: Pass, node: Node, graph: Graph, candidates: Sequence[Candidate], whole: bool
    ) -> Candidate | None:
        required, folds = is_required(each, node), each.kind is Kind.FOLDS
        if len(candidates) == 1 and (required or (folds and (self._accuracy_of is None or each.always))):
            return candidates[0]
        own = len(candidates)
        if each.rival is not None and each.rival in self._passes:
            candidates = [*candidates, *each.rival.rule(node, graph)]
        # Where it is required, the node as it stands would be legalised by the first candidate.
        choices: list[Candidate | None] = [*candidates] if required else [None, *candidates]
        if whole or len(graph.nodes) <= _SMALL_GRAPH or isinstance(candidates[0], Graph):
            graphs = [graph if choice is None else applied(graph, node, choice) for choice in choices]
            costs = self._costs(graphs)
        else:
            local = [{node: one} if isinstance(one, Node) else one for one in candidates if not isinstance(one, Graph)]
            graphs = neighbourhoods(graph, local)[required:]
            costs = self._in_context(self._costs(graphs, structure_key), graph)  # Repeated layers are priced once.
        # On a tie a fold is taken, and otherwise the first choice.
        order = range(len(costs))[::-1] if folds else range(len(costs))
        ranks = {
            index: self._rank(costs[index])
            for index in order
            if required or folds or self._allows(costs[0], costs[index])
        }
        if len(candidates) > own:
            ranks = _without_dear_rivals(ranks, costs, own)
        if each.rounds_anew:
            self._drop_noisy(each, node, graph, choices, ranks)
        if (best := self._best(graphs, costs, ranks)) > own:
            self.journal.decline(each.name, node, f"{each.rival and each.rival.name} gains more there")
            return None
        if (chosen := choices[best]) is None:
            self.journal.decline(each.name, node, Dearer(costs[0], min(costs[1:], key=lambda x: (x.fault, x))))
        return chosen

    def _in_context(self, local: list[Cost], graph: Graph) -> list[Cost]:
        """Cut out, a site may need more memory than the whole model does. That excess is no rewrite's fault."""
        if local[0].sram_bytes <= (self._objective.bounds.sram_bytes or math.inf):
            return local
        excess = max(local[0].sram_bytes - self._costs([graph])[0].sram_bytes, 0)
        return [cost._replace(sram_bytes=cost.sram_bytes - excess) for cost in local]

    def _drop_noisy(
        self, each: Pass, node: Node, graph: Graph, choices: list[Candidate | None], ranks: dict[int, Rank]
    ) -> None:
        """Take the best choices out of `ranks` until one adds no noise."""
        for index in sorted(ranks, key=ranks.__getitem__):
            if self._meter is None or (new := choices[index]) is None or isinstance(new, Graph):
                return
            added_db = self._meter.added_db(graph, {node: new} if isinstance(new, Node) else new)
            if added_db <= thresholds.SAME_NOISE_DB:
                return
            self.journal.decline(each.name, node, f"rounding the merged weights adds {added_db:.1f} dB of noise there")
            del ranks[index]

    def _best(self, graphs: list[Graph], costs: list[Cost], ranks: dict[int, Rank]) -> int:
        """Accuracy can only worsen a rank, so it is measured in order of promise until none can win."""
        order = sorted(ranks, key=ranks.__getitem__)
        if self._accuracy_of is None:
            return order[0]
        judged: dict[int, Rank] = {}
        for index in order:
            if judged and min(judged.values()) <= ranks[index]:
                break
            rank = self._objective.rank(Evaluation(costs[index], self._accuracy_of(graphs[index])))
            judged[index] = rank._replace(goal=ranks[index].goal)
        return min(judged, key=judged.__getitem__)

    def _costs(self, graphs: Sequence[Graph], key: Callable[[Graph], bytes] = content_key) -> list[Cost]:
        return self._pricer.costs(graphs, self._target, key)

    def _rank(self, cost: Cost) -> Rank:
        return self._objective.rank(Evaluation(cost))

    def _allows(self, old: Cost, new: Cost) -> bool:
        """A gain in one count of cycles and a loss in the other may be a fault of either, so it is no gain."""
        if self._objective.options.goal in ("flash", "ram") or self._rank(new)[:-1] < self._rank(old)[:-1]:
            return True
        (cycles, stream), (new_cycles, new_stream) = old.penalised().times, new.penalised().times
        slack = thresholds.SAME_CYCLES - 1
        # Copies that will be dropped from the stream need not count.
        lost = min(new_stream - stream, new_stream - new.dropped_cycles - (stream - old.dropped_cycles))
        return new_cycles - cycles <= slack * cycles and lost <= slack * stream


def _halves(nodes: list[Node]) -> list[list[Node]]:
    return [half for half in (nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]) if half]


def _without_dear_rivals(ranks: dict[int, Rank], costs: list[Cost], own: int) -> dict[int, Rank]:
    """The choices after `own` are a rival's. To beat the pass's own, one must gain more than it costs in flash."""
    if not (best := min(range(own + 1), key=lambda index: ranks.get(index, ranks[0]))):
        return ranks
    prices = [cost.time * cost.npu_bytes for cost in costs]
    return {index: rank for index, rank in ranks.items() if index <= own or prices[index] < prices[best]}
