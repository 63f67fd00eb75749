"""The rewritten and quantised graphs that are worth compiling, the most promising first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.layout import cancel_transposes
from difftest.ir.node import Node
from difftest.ir.text import content_key
from difftest.numerics.samples import Samples
from difftest.numerics.score import Score
from difftest.passes import PASSES
from difftest.passes.base import Kind, Pass, applied
from difftest.quantise.calibrate import Quantised
from difftest.search import accuracy
from difftest.search.cost import Pricer
from difftest.search.goals import Bounds, Options
from difftest.search.greedy import Search
from difftest.search.journal import Journal
from difftest.search.objective import Cost, Excess, Objective
from difftest.search.settle import settle
from difftest.targets.target import Target

# The careful search may simulate this many activations in all, in at least and at most so many trials.
_CAREFUL_VALUES = 4e8
_FEWEST_TRIALS, _MOST_TRIALS = 4, 60
_SHARPENED_SITES = 8
_OPTIONAL = (Kind.FOLDS, Kind.SPEEDS)
# The search samples are few, so it aims a little above the bound.
_AIM_ABOVE_DB = 0.4
_AIM_BELOW_IDEAL_DB = 6.0
_BASELINE_SLACK_DB, _BASELINE_SLACK = 1.0, 1.1


@dataclass(frozen=True)
class Plan:
    graph: Graph
    model: Quantised
    score: Score
    cost: Cost
    journal: Journal


class Planner:
    def __init__(self, graph: Graph, samples: Samples, target: Target, options: Options, bounds: Bounds) -> None:
        self.samples = samples
        disabled = {*options.disabled, *(["channels_last_io"] if options.keep_io else [])}
        self.passes = [each for each in PASSES if each.name not in disabled]
        self.price = Pricer(target, self.passes, options.unplanned_io)
        self.start = cancel_transposes(graph)
        ideal_db = accuracy.ideal_int8(self.start, samples).each_db
        self.objective = Objective(self._with_baselines(bounds, ideal_db))
        self._aim = Objective(replace(self.objective.bounds, sqnr_db=self._aimed_db(ideal_db)))
        work = sum(node.size for node in self.start.nodes) * (len(samples.calibration) + len(samples.search))
        self._trials = int(min(max(_CAREFUL_VALUES / work, _FEWEST_TRIALS), _MOST_TRIALS))
        self._judged: dict[bytes, Sequence[float]] = {}

    def plans(self) -> Iterator[Plan]:
        """A later plan is only worked out if the earlier ones did not compile to what they promised."""
        quick = self._searched(Search(self.passes, self.price, self._aim))
        found = [quick]
        if any(self._excess(quick)):
            found.append(self._searched(Search(self.passes, self.price, self._aim, self._judge)))
            found += self._without_a_pass(min(found, key=self._rank))
            found.append(self._sharpened(min(found, key=self._rank)))
        seen: set[bytes] = set()
        for plan in self._or_plainer(sorted(found, key=self._rank)):
            if content_key(plan.graph) not in seen and accuracy.keeps_function(
                plan.graph, self.start, self.samples.search
            ):
                seen.add(content_key(plan.graph))
                yield plan

    def _or_plainer(self, found: list[Plan]) -> Iterator[Plan]:
        yield from found
        search = Search(self.passes, self.price, self._aim)
        yield self._plan(search.run(self.start, kinds=[Kind.FOLDS]), search.journal)

    def _without_a_pass(self, plan: Plan) -> list[Plan]:
        """The search is greedy, so an early gain can bar the only way to stay within the cycles and memory allowed."""

        def excess(cost: Cost) -> tuple[float, ...]:
            return cost.cpu_ops, *self.objective.excess(cost)

        optional = [each for each in self.passes if each.name in plan.journal.kept and each.kind in _OPTIONAL]
        for each in optional[: self._trials // 4] if any(excess(plan.cost)[1:]) else ():
            search = Search([other for other in self.passes if other is not each], self.price, self._aim)
            graph = search.run(self.start)
            if excess(self.price(graph)) < excess(plan.cost):
                search.journal.decline(each, graph.outputs[0], "it would take the model out of bounds")
                return [self._plan(graph, search.journal)]
        return []

    def _with_baselines(self, bounds: Bounds, ideal_db: Sequence[float]) -> Bounds:
        if bounds.sqnr_db is not None:
            return bounds
        # The plain graph's peak is that of its live tensors, with the weight buffers that Vela gives any program.
        peak = self.price(self.start).sram_bytes
        sram = None if bounds.sram_budget else int(peak * _BASELINE_SLACK) + 1024
        return replace(bounds, sqnr_db=tuple(db - _BASELINE_SLACK_DB for db in ideal_db), sram_bytes=sram)

    def _aimed_db(self, ideal_db: Sequence[float]) -> tuple[float, ...]:
        """TFLite can ruin an output, and that is no reason to."""
        # The ideal rounds a whole recurrent layer once, which no program can come near.
        slack = math.inf if any(isinstance(node, ops.Recurrent) for node in self.start.nodes) else _AIM_BELOW_IDEAL_DB
        pairs = zip(self.objective.bounds.sqnr_db or (), ideal_db, strict=False)
        return tuple(max(bound + _AIM_ABOVE_DB, ideal - slack) for bound, ideal in pairs)

    def _plan(self, graph: Graph, journal: Journal) -> Plan:
        return Plan(
            graph,
            *accuracy.quantise(graph, self.samples, self.objective.bounds.sqnr_db or ()),
            self.price(graph),
            journal,
        )

    def _searched(self, search: Search) -> Plan:
        return self._plan(search.run(self.start), search.journal)

    def _excess(self, plan: Plan) -> Excess:
        return self._aim.excess(plan.cost, plan.score.each_db)

    def _rank(self, plan: Plan) -> tuple[float, ...]:
        """Within the bounds before near to the aim, which lies a little inside them."""
        *within, goal = self.objective.rank(plan.cost._replace(handicap=0), plan.score.each_db)
        return *within, *self._excess(plan), goal

    def _judge(self, graph: Graph) -> Sequence[float] | None:
        settled = settle(graph, self.passes)
        key = content_key(settled)
        if key not in self._judged:
            if len(self._judged) >= self._trials:
                return None
            self._judged[key] = accuracy.quantise(settled, self.samples, thorough=False)[1].each_db
        return self._judged[key]

    def _sharpened(self, plan: Plan) -> Plan:
        """Spend cycles on accuracy, at the tensors that lose the most, for as long as it is short."""
        sharpening = [each for each in self.passes if each.kind is Kind.SHARPENS]
        rows = accuracy.profile(plan.model, self.samples.search).values()
        loss = {
            (row["module"], row["source"]): row["rounding_db"]
            for row in sorted(rows, key=lambda row: -row["rounding_db"])
        }
        sites = [(each, node) for each in sharpening for node in plan.graph.nodes if each.rule(node, plan.graph)]
        sites.sort(
            key=lambda site: (sharpening.index(site[0]), loss.get((site[1].origin.module, site[1].origin.source), 0))
        )
        for each, site in sites[: min(self._trials, 2 * _SHARPENED_SITES)]:
            node = next((node for node in plan.graph.nodes if node.identity is site.identity), None)
            if node is not None and self._excess(plan).short_db:
                plan = self._sharpened_at(plan, each, node)
        return plan

    def _sharpened_at(self, plan: Plan, each: Pass, node: Node) -> Plan:
        graphs = [applied(plan.graph, node, candidate) for candidate in each.rule(node, plan.graph)]
        best = min((self._plan(graph, plan.journal) for graph in graphs), key=self._rank, default=plan)
        if self._rank(best) >= self._rank(plan):
            plan.journal.decline(
                each, node, "it does not bring accuracy closer to the bound within the cycles and memory allowed"
            )
            return plan
        journal = plan.journal.copy()
        journal.keep(each, [node], gain=f"gains {best.score.sqnr_db - plan.score.sqnr_db:.1f} dB before compiling")
        return replace(best, journal=journal)
