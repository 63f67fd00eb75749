"""From a searched graph to a plan: first its accuracy is won, then its RAM is cut, and what is spare is spent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from difftest.adapt.even_channels import evened
from difftest.adapt.widen import widened
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.numerics.samples import Samples
from difftest.numerics.score import Score, score
from difftest.numerics.slices import LEAST_USABLE_DB
from difftest.passes.base import Pass
from difftest.quantise.calibrate import Quantised
from difftest.records.schema import TradeOff
from difftest.search import accuracy, memory, precision
from difftest.search.compression import Compressor
from difftest.search.cost import Pricer
from difftest.search.goals import Options
from difftest.search.journal import Journal
from difftest.search.objective import Cost, Objective
from difftest.search.yardstick import Yardstick
from difftest.support import stage
from difftest.targets.target import Target

# Under the first figure int8 does not serve a slice well, and the search then aims at the second. A state needs
# more, since its errors add up over longer sequences than the samples.
_POOR_DB, _AIM_DB = 15.0, 22.0
_POOR_STATE_DB, _AIM_STATE_DB = 26.0, 28.0
_CHEAP, _WORTH_CHEAP_DB = 1.01, 0.5
_WORTH_WIDENING_DB, _WORTH_EVENING_DB = 3.0, 0.2


@dataclass(frozen=True)
class Plan:
    graph: Graph
    model: Quantised
    score: Score  # on the search samples
    cost: Cost
    journal: Journal
    target: Target | None = None  # with the options that Vela priced it under, once it is finished


@dataclass(frozen=True)
class Refiner:
    samples: Samples
    target: Target
    options: Options
    passes: Sequence[Pass]
    price: Pricer
    objective: Objective
    yardstick: Yardstick
    trials: int

    def is_short(self, plan: Plan) -> bool:
        if self.options.bounds_accuracy:
            return self.yardstick.over_bound(plan.model) < 0
        return self.yardstick.usable_db(plan.model) < (_POOR_STATE_DB if plan.graph.states else _POOR_DB)

    def margin(self, model: Quantised) -> float:
        if self.options.bounds_accuracy:
            return self.yardstick.over_bound(model)
        return self.yardstick.usable_db(model) - (_AIM_STATE_DB if model.graph.states else _AIM_DB)

    def sharpened(self, plan: Plan, repaired: Callable[[], Plan | None]) -> Plan:
        """`repaired` gives the same model after the rewrites that only a poor one needs."""
        if plan.graph.came_quantised:
            return plan
        if self.options.precision == "int16":
            plan = self._planned(precision.all_wide(plan.graph, plan.model), plan.journal)
        if self.samples.are_real or self.is_short(plan):
            plan = self._evened(plan)
        if not self.is_short(plan):
            return plan
        other = repaired()
        if other is not None and self.options.precision == "int16":
            other = self._planned(precision.all_wide(other.graph, other.model), other.journal)
        found = [self._widened(each) for each in (plan, *([self._evened(other)] if other else []))]
        best = min(found, key=lambda each: (round(max(-self.margin(each.model), 0)), each.cost.time))
        return best if self._is_worth(plan, best) else plan

    def needs_tiles(self, plan: Plan) -> bool:
        budget = self.objective.bounds.sram_budget or math.inf
        return "tiles" not in self.options.disabled and (self.options.goal == "ram" or plan.cost.ram_bytes > budget)

    def tiled(self, plan: Plan, plain: Plan, rank: memory.Rank) -> Plan:
        """`plain` in tiles, if that is better than `plan`."""
        graph = memory.least_ram(plain.graph, self.passes, self.price, self.objective, rank)
        if graph is plain.graph or rank(self.price(graph)) >= rank(plan.cost):
            return plan
        made = self._planned(graph, plain.journal)
        saved, spent = plan.cost.ram_bytes - made.cost.ram_bytes, made.cost.cycles - plan.cost.cycles
        nodes = [
            node for node in graph.nodes if isinstance(node.request.scale, tuple) and node.request.scale[0] == "tile"
        ]
        made.journal.keep("tiles", nodes, gain=f"saves {saved:,} bytes of RAM, for {max(spent, 0):,} more cycles")
        return made

    def spent(self, plan: Plan) -> Plan:
        """Only real samples show how much accuracy is spare."""
        if self.samples.are_real and not plan.graph.came_quantised:
            plan = plan if "widen" in self.options.disabled else self._cheaply_widened(plan)
            plan = plan if "coarse_weights" in self.options.disabled else self._compressed(plan)
        return replace(plan, target=self.target)

    def _cheaply_widened(self, plan: Plan) -> Plan:
        """Where a tensor is tiny, or its reader waits for flash anyway, 16 bits win accuracy for next to nothing."""
        ranked, excess = (
            precision.ranked(plan.model, self.samples, self.yardstick, ports=False),
            self.objective.excess(plan.cost),
        )
        while ranked:
            cost = self.price(graph := widened(plan.graph, ranked, ports=False))
            is_small = cost.ram_bytes <= plan.cost.ram_bytes * _CHEAP or self.options.goal != "ram"
            if is_small and cost.time <= plan.cost.time * _CHEAP and self.objective.excess(cost) <= excess:
                made = self._planned(graph, plan.journal)
                if (
                    gained := self.yardstick.sqnr_db(made.model) - self.yardstick.sqnr_db(plan.model)
                ) < _WORTH_CHEAP_DB:
                    break
                made.journal.keep(
                    "widen", [x for each in ranked for x in each.nodes], gain=_widening(len(ranked), gained)
                )
                return made
            ranked = ranked[: len(ranked) // 2]
        return plan

    def _compressed(self, plan: Plan) -> Plan:
        plain = plan.model
        if not (tried := Compressor(plain, self.samples, self.options, self.yardstick, self.target).trials()):
            return plan
        stage.note("pricing the weights")
        is_finer = self.yardstick.sqnr_db(tried[0].model) > self.yardstick.sqnr_db(plain)
        models = [plain, *(each.model for each in tried)]
        costs = {id(model): self.price.of_quantised(model) for model in models}
        allowed = [tried[0].model if is_finer else plain, *(each.model for each in tried[1:] if each.margin >= 0)]
        # Of those that are about equally quick, the smallest.
        best = min(allowed, key=lambda x: self.objective.rank(costs[id(x)], margin=costs[id(x)].file_bytes ** 0.2))
        journal = plan.journal.copy()
        journal.figures["trade_off"] = [self._point(model, costs[id(model)], model is best) for model in models]
        # Each step is told apart: to the same channels with all their bits, and from there to the chosen weights.
        fewer = (
            next(each.model for each in tried if each.model.graph is best.graph)
            if best.graph is not plain.graph
            else plain
        )
        for name, what, old, new in (
            ("prune_channels", "takes out channels and refits the weights", plain, fewer),
            ("coarse_weights", "changes the weights", fewer, best),
        ):
            if new is not old:
                before, after = costs[id(old)], costs[id(new)]
                change, saved = (
                    self.yardstick.sqnr_db(new) - self.yardstick.sqnr_db(old),
                    before.file_bytes - after.file_bytes,
                )
                gain = f"{what}, which {'gains' if change >= 0 else 'costs'} {abs(change):.1f} dB"
                gain += f" and saves {saved:,} bytes of flash" * (saved > 0)
                same = {node.identity for node in old.graph.nodes} if name == "prune_channels" else ()
                journal.keep(
                    name, [x for x in new.filters if x.identity not in same], before.cycles - after.cycles, gain
                )
        result = score(self.samples.search.outputs, accuracy.fake_quantised(best, self.samples.search))
        return Plan(plan.graph, best, result, costs[id(best)], journal)

    def _point(self, model: Quantised, cost: Cost, chosen: bool) -> TradeOff:
        sqnr_db = round(self.yardstick.sqnr_db(model), 2)
        return {"cycles": cost.cycles, "flash_bytes": cost.file_bytes, "sqnr_db": sqnr_db, "chosen": chosen}

    def _planned(self, graph: Graph, journal: Journal) -> Plan:
        return Plan(graph, *accuracy.quantise(graph, self.samples), self.price(graph), journal.copy())

    def _evened(self, plan: Plan) -> Plan:
        if "even_channels" in self.options.disabled:
            return plan
        stage.note("evening out the channels")
        graph = evened(plan.graph, accuracy.inputs_for(plan.graph, self.yardstick.varied))
        if graph is plan.graph:
            return plan
        made = self._planned(graph, plan.journal)
        before, after = (min(self.yardstick.usable_db(x.model), self.yardstick.sqnr_db(x.model)) for x in (plan, made))
        # A channel that fills its range has no room left for data unlike the samples.
        is_brittle = not self.is_short(plan) and self.yardstick.over_shifted(made.model) < min(
            self.yardstick.over_shifted(plan.model), 0
        )
        if after - before < _WORTH_EVENING_DB or is_brittle:
            return plan
        made.journal.keep("even_channels", [], gain=f"gains {after - before:.1f} dB before compiling")
        return made

    def _widened(self, plan: Plan) -> Plan:
        start = precision.Widened(plan.graph, plan.model, self.margin(plan.model))
        if start.margin >= 0 or "widen" in self.options.disabled:
            return plan
        ports = self.options.precision != "int8"
        found = precision.fewest_wide(start, self.margin, self.samples, self.yardstick, ports, self.trials // 2)
        if not found.chosen:
            return plan
        journal = plan.journal.copy()
        nodes: list[Node] = [node for each in found.chosen for node in each.nodes]
        gained = self.yardstick.usable_db(found.model) - self.yardstick.usable_db(plan.model)
        journal.keep("widen", nodes, gain=_widening(len(found.chosen), gained))
        result = score(self.samples.search.outputs, accuracy.fake_quantised(found.model, self.samples.search))
        return Plan(found.graph, found.model, result, self.price(found.graph), journal)

    def _is_worth(self, plan: Plan, wider: Plan) -> bool:
        """Being usable outranks being fast. Being better than usable does not outrank parity or a budget."""
        if wider.cost.cpu_ops > plan.cost.cpu_ops:
            return False
        if self.options.bounds_accuracy:
            return self.margin(wider.model) > min(self.margin(plan.model) + 1, -1e-9)
        before, after = (self.yardstick.usable_db(each.model) for each in (plan, wider))
        if before < LEAST_USABLE_DB + 1:
            return after >= max(LEAST_USABLE_DB, before + 1)
        old, new = (self.objective.excess(each.cost) for each in (plan, wider))
        is_dearer = new.budget > old.budget or (new > old and self.objective.bounds.has_usable_reference)
        return after - before >= min(_WORTH_WIDENING_DB, -self.margin(plan.model)) and not is_dearer


def _widening(count: int, gained: float) -> str:
    return f"gives {count} tensor{'s' * (count > 1)} 16 bits, which gains {gained:.1f} dB"
