"""Evaluating a candidate: its float function, its cost, and its accuracy on the validation samples."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from difftest.adapt.chained_tables import with_tables_apart
from difftest.adapt.widen import all_wide
from difftest.ir.batches import in_float, inputs_for
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.ir.verify import verify
from difftest.numerics.accuracy import Accuracy
from difftest.numerics.loss import LossMeter
from difftest.numerics.samples import Batch, SearchSamples, joined
from difftest.numerics.score import Score, lead, score
from difftest.numerics.shifted import shifted
from difftest.quantise.batches import fake_quantised
from difftest.quantise.calibrate import Calibration, Quantised
from difftest.quantise.given import has_all_ranges
from difftest.quantise.ranges import POLICIES, ROOMY, WORST_CASE, Policy
from difftest.quantise.stand_in import StandIn
from difftest.records.schema import Change
from difftest.search import thresholds
from difftest.search.effort import affordable, running_seconds
from difftest.search.exactness import keeps_function
from difftest.search.journal import Journal
from difftest.search.margins import covers
from difftest.search.objective import Evaluation, Fault, Objective
from difftest.search.pricing import Pricer
from difftest.targets.target import Target

_SHIFTED_SECONDS = 1.5
_POLICY_SECONDS = 3.0  # A larger model gets only as many ways of choosing its ranges as fit in this.


@dataclass(frozen=True, eq=False)
class Candidate:
    graph: Graph
    model: Quantised
    target: Target  # with the options for Vela that it was priced under
    evaluation: Evaluation
    accuracy: Accuracy
    journal: Journal
    plain: "Candidate | None" = None  # for changed weights: the candidate that still has the model's own
    bit_price: float = 0.0  # the noise at the outputs that one bit of the weights was taken to be worth

    def after(self, earlier: "Candidate", name: str, nodes: Iterable[Node] = (), tensors: int = 0) -> "Candidate":
        """With the journal of the `earlier` candidate, and what the pass of that `name` changed."""
        old, new, journal = earlier.evaluation.cost, self.evaluation.cost, earlier.journal.copy()
        change: Change = {
            "sqnr_db": round(self.accuracy.overall_db - earlier.accuracy.overall_db, 2),
            "cycles": new.cycles - old.cycles,
            "ram_bytes": new.ram_bytes - old.ram_bytes,
            "file_bytes": new.file_bytes - old.file_bytes,
        }
        journal.keep(name, nodes, -change["cycles"], change=change, tensors=tensors)
        return replace(self, journal=journal)


class Judge:
    def __init__(self, original: Graph, samples: SearchSamples, objective: Objective, pricer: Pricer) -> None:
        self._original, self._samples, self._pricer = original, samples, pricer
        self._stand_in = StandIn(original, samples.fit)
        self._functions: list[tuple[Graph, Batch]] = [(original, samples.fit)]
        self._is_worst_case = not samples.are_real and has_all_ranges(original)
        task = samples.task if objective.options.max_loss is not None else None
        self._loss = task and LossMeter(task, samples.validate)
        self.plain_int8 = self._measured(self._stand_in.outputs(samples.validate))
        self.objective = objective
        self._shifted_margins: dict[Candidate, float] = {}

    def allow(self, near: Graph) -> None:
        """Rewrites may keep this function instead. How near it is to the model's shows in each candidate's accuracy."""
        few = replace(self._samples.fit.first(2), loop=None)
        self._functions.append((near, replace(few, outputs=in_float(near, few))))

    def evaluate(
        self,
        graph: Graph,
        target: Target,
        journal: Journal,
        policy: Policy | None = None,
        fitted_from: Candidate | None = None,
    ) -> Candidate:
        """Of a legalised graph that is meant to compute the model's float function."""
        graph = with_tables_apart(self._in_precision(verify(graph)), target.npu.capabilities)
        pending = self._pricer.start(graph, target)
        is_exact = any(keeps_function(graph, *each) for each in self._functions)
        model, accuracy = self.quantised(graph, policy)
        cost = pending() if is_exact else pending()._replace(fault=Fault.WRONG)
        return self._proven(Candidate(graph, model, target, Evaluation(cost, accuracy), accuracy, journal), fitted_from)

    def evaluate_weights(self, model: Quantised, plain: Candidate, bit_price: float) -> Candidate:
        """Of `plain` with other weights, and perhaps fewer channels."""
        pending = self._pricer.start_quantised(model, plain.target)
        accuracy = self._measured(self._simulated(model, self._samples.validate))
        priced = {plain.target: Evaluation(pending(), accuracy)}
        most_sram = self.objective.bounds.sram_bytes
        if most_sram and plain.evaluation.cost.sram_bytes <= most_sram < priced[plain.target].cost.sram_bytes:
            # Once the weights are small, Vela holds more of them in SRAM, unless it is told how much it may take.
            limited = plain.target.with_arena(most_sram)
            priced[limited] = Evaluation(self._pricer.start_quantised(model, limited)(), accuracy)
        target = min(priced, key=lambda each: self.objective.rank(priced[each]))
        made = Candidate(model.graph, model, target, priced[target], accuracy, plain.journal, plain, bit_price)
        return self._proven(made, plain)

    def quantised(self, graph: Graph, policy: Policy | None) -> tuple[Quantised, Accuracy]:
        """Without a `policy` for the ranges, by the one that scores best with its lead taken off."""
        graph, (fit, validate) = self._in_precision(graph), (self._samples.fit, self._samples.validate)
        self._pricer.effort.spend(2 * running_seconds(graph, replace(fit, loop=None)))
        calibration = Calibration(graph, inputs_for(graph, fit), self.objective.options.runtime != "executorch")
        policy = WORST_CASE if self._is_worst_case else policy
        count = max(int(_POLICY_SECONDS / running_seconds(graph, validate)), 1)
        leads_db = POLICIES if self.objective.options.min_sqnr is None else {ROOMY: 0.0}
        models = map(calibration.quantise, list(leads_db)[:count] if policy is None else [policy])

        def merit(tried: tuple[Quantised, Accuracy]) -> tuple[bool, float]:
            model, accuracy = tried
            pairs = zip(accuracy.score.each_db, self.objective.bounds.sqnr_db or (), strict=False)
            # One clipped sample is too little evidence for a range that makes all the others coarser.
            typical = np.mean([output.typical_db for output in accuracy.score.outputs])
            return all(figure >= bound for figure, bound in pairs), float(typical) - leads_db.get(model.policy, 0)

        return max(((model, self._measured(self._simulated(model, validate))) for model in models), key=merit)

    @cached_property
    def varied(self) -> Batch:
        """What to fit to. Anything fitted to the samples alone would fail on data unlike them."""
        fit = self._samples.fit
        moved = affordable(self._original, _copies(fit), 2 * _SHIFTED_SECONDS, least=len(fit) // 2 + 1)
        return Batch(joined(fit.inputs, shifted(moved.inputs)), [])

    def spare_db(self, candidate: Candidate) -> float:
        """What a candidate may still lose. The fewer the samples, the more lead over the reference it needs."""
        objective, accuracy = self.objective, candidate.accuracy
        margins = [objective.forecast(accuracy).margin_db]
        for (index, output), theirs in zip(accuracy.score.own.items(), self._reference, strict=True):
            if not covers(objective.options, objective.task, index):
                margins.append(lead(output.noise, theirs).least - thresholds.COMPILED_DB)
        if objective.options.min_sqnr is None:
            # A reference that is of no use is no measure of what may be spent.
            is_measure = objective.bounds.has_usable_reference or objective.options.bounds_accuracy
            own_db = (candidate.plain or candidate).accuracy.usable_db - 1
            margins.append(accuracy.usable_db - (min(own_db, thresholds.LEAST_SPENT_DB) if is_measure else own_db))
        return min(margins)

    def _proven(self, candidate: Candidate, fitted_from: Candidate | None) -> Candidate:
        """A fit must stay within what may be spent, or be a sure gain. Either way it must hold on shifted samples."""
        if fitted_from is None:
            return candidate
        margin = -math.inf if self.objective.options.goal == "accuracy" else self.spare_db(candidate)
        if margin < 0 <= (gain := lead(candidate.accuracy.noise, fitted_from.accuracy.noise).least):
            margin = min(gain, thresholds.NEAR_ENOUGH_DB)
        if margin >= 0 and (there := self._shifted_margin(candidate) - min(self._shifted_margin(fitted_from), 0)) < 0:
            margin = there
        return replace(candidate, evaluation=candidate.evaluation._replace(fitted_margin_db=margin))

    def _shifted_margin(self, candidate: Candidate) -> float:
        """There it may fall behind plain int8 by little more than it, or the reference, does on the given samples."""
        if candidate not in self._shifted_margins:
            batch, plain_there = self._shifted
            there = score(batch.outputs, self._simulated(candidate.model, batch), loop=batch.loop)
            margins = []
            for (index, here), reference in zip(candidate.accuracy.score.own.items(), self._reference, strict=True):
                noises = [here.noise, reference] if self.objective.bounds.has_usable_reference else [here.noise]
                behind = min(0.0, *(lead(each, self.plain_int8.score.outputs[index].noise).db for each in noises))
                moved = lead(there.outputs[index].noise, plain_there.outputs[index].noise)
                margins.append(moved.most - behind + thresholds.SHIFTED_SLACK_DB)
            self._shifted_margins[candidate] = min(margins)
        return self._shifted_margins[candidate]

    @cached_property
    def _shifted(self) -> tuple[Batch, Score]:
        moved = affordable(self._original, _copies(self._samples.validate), _SHIFTED_SECONDS)
        batch = replace(moved, inputs=shifted(moved.inputs, seed=1))
        batch = replace(batch, outputs=in_float(self._original, batch))
        return batch, score(batch.outputs, self._stand_in.outputs(batch), loop=batch.loop)

    @property
    def _reference(self) -> list[np.ndarray]:
        if self.objective.bounds.noise is None:
            return [output.noise for output in self.plain_int8.score.own.values()]
        return list(map(np.array, self.objective.bounds.noise))

    def _in_precision(self, graph: Graph) -> Graph:
        return all_wide(graph) if self.objective.options.precision == "int16" and not graph.came_quantised else graph

    def _simulated(self, model: Quantised, batch: Batch) -> list[np.ndarray]:
        self._pricer.effort.spend(running_seconds(model.graph, batch))
        return fake_quantised(model, batch)

    def _measured(self, outputs: list[np.ndarray]) -> Accuracy:
        accuracy = Accuracy.of(self._samples.validate, outputs, self._samples.slices)
        return replace(accuracy, loss=self._loss.expected(outputs)) if self._loss else accuracy


def _copies(batch: Batch) -> Batch:
    """Of the inputs. Each step stands alone, in the state that the float model had."""
    count = thresholds.SHIFTED_COPIES
    loop = batch.loop and batch.loop._replace(steps=np.zeros(count * len(batch), int))
    return Batch(joined(*[batch.inputs] * count), [], loop=loop)
