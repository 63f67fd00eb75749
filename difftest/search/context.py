"""What every step of one search works with."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from difftest.errors import describe
from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.numerics.samples import SearchSamples
from difftest.numerics.slices import LEAST_USABLE_DB
from difftest.passes.base import Pass
from difftest.search import thresholds
from difftest.search.effort import Effort, Exhausted
from difftest.search.goals import Bounds, Options
from difftest.search.journal import FormTrial, Journal, Undone
from difftest.search.judge import Candidate, Judge
from difftest.search.local_noise import NoiseMeter
from difftest.search.objective import Fault, Objective, Rank
from difftest.search.pricing import Pricer
from difftest.support import stage
from difftest.targets.target import Target

_PARITY_DB, _SRAM_RATIO, _SRAM_SLACK = 1.0, 1.1, 1024  # as the verdict allows against TFLite


class Step(NamedTuple):
    """`propose` is given the best candidate so far. It may do `seconds` of nominal work."""

    name: str
    propose: Callable[["Search", Candidate], Iterator[Candidate]]
    seconds: float
    time_share: float = 1.0  # of what is left of a time limit


class Search:
    def __init__(
        self,
        start: Graph,
        journal: Journal,
        passes: Sequence[Pass],
        samples: SearchSamples,
        target: Target,
        objective: Objective,
        effort: Effort,
    ) -> None:
        self.start, self.journal, self.passes, self.samples, self.effort = start, journal, passes, samples, effort
        self.options: Options = objective.options
        self.pricer = Pricer(passes, self.options, effort)
        self.meter = NoiseMeter(samples.fit, passes, effort)
        self.judge = Judge(start, samples, objective, self.pricer)
        with effort.regardless():
            self.target = self._with_arena(target)
            self.judge.objective = replace(objective, bounds=self._bounds())
        self.judge.objective = replace(self.objective, aim_db=self._aim_db())
        self.proposed: list[Candidate] = []
        self.undone: list[Undone] = []
        self.form_trials: list[FormTrial] = []

    @property
    def objective(self) -> Objective:
        return self.judge.objective

    def rank(self, candidate: Candidate) -> Rank:
        return self.objective.rank(candidate.evaluation)

    def improved(self, best: Candidate, steps: Iterable[Step]) -> Candidate:
        """The driver. Whatever becomes of a step, the best candidate so far stays."""
        for step in steps:
            try:
                with self.effort.allowing(step.seconds, step.time_share), stage.within(_headline(step, best)):
                    for candidate in step.propose(self, best):
                        self.proposed.append(candidate)
                        best = min(best, candidate, key=self.rank)
                        stage.retitle(_headline(step, best))
                        if candidate.evaluation.cost.fault is Fault.WRONG:
                            self.left_undone(Undone(step.name, "inexact"))
            except Exhausted as exhausted:
                self.left_undone(Undone(step.name, exhausted.cause))
            except Exception as error:
                traceback.print_exc()
                self.left_undone(Undone(step.name, "error", describe(error)))
        return best

    def left_undone(self, what: Undone) -> None:
        if what not in self.undone:
            self.undone.append(what)

    def within_sram_bound(self, target: Target) -> Target | None:
        """With Vela told how much SRAM parity allows. None if there is no such bound, or Vela has other orders."""
        most = self.objective.bounds.sram_bytes
        return target.with_arena(most) if most and not target.extra_flags else None

    def _with_arena(self, target: Target) -> Target:
        """Vela fills the SRAM that it is given, so it gets what the runtime and a file in SRAM leave."""
        if self.options.goal == "ram":
            return target.for_least_ram()
        bounds = self.objective.bounds
        if (budget := bounds.sram_budget) is None:
            has_no_slack = bounds.sram_bytes == bounds.level_sram_bytes
            return limited if has_no_slack and (limited := self.within_sram_bound(target)) else target
        if target.has_constants_in_ram:
            budget -= self.pricer.start(self.start, target.with_arena(None))().file_bytes
        return target.with_arena(max(budget - self.pricer.ram_beside_npu(self.start), 1))

    def _bounds(self) -> Bounds:
        """With no TFLite leg: plain int8's accuracy, and the peak of the graph with only the required rewrites."""
        bounds, plain = self.objective.bounds, self.judge.plain_int8
        if bounds.sqnr_db is not None:
            return bounds
        peak = self.pricer.start(self.start, self.target)().sram_bytes
        return replace(
            bounds,
            sqnr_db=tuple(db - _PARITY_DB for db in plain.score.each_db),
            sram_bytes=None if bounds.sram_budget else int(peak * _SRAM_RATIO) + _SRAM_SLACK,
            level_sram_bytes=None if bounds.sram_budget else peak,
            has_usable_reference=plain.usable_db >= LEAST_USABLE_DB,
        )

    def _aim_db(self) -> tuple[float, ...]:
        aims = [bound + thresholds.AIM_ABOVE_DB for bound in self.objective.bounds.sqnr_db or ()]
        if self.objective.keeps_reference_ranges:
            return tuple(aims)  # The model's owner chose its ranges, and ships what they give.
        if any(isinstance(node, ops.Recurrent) for node in self.start.nodes):
            return tuple(aims)  # Plain int8 rounds a whole recurrent layer once, which no program can come near.
        pairs = zip(aims, self.judge.plain_int8.score.each_db, strict=False)
        return tuple(max(aim, plain - thresholds.AIM_BELOW_PLAIN_DB) for aim, plain in pairs)


def _headline(step: Step, best: Candidate) -> str:
    cost = best.evaluation.cost
    figures = f"{cost.cycles:,} cycles, {cost.ram_bytes / 1024:,.0f} KiB of RAM, {best.accuracy.score.sqnr_db:.1f} dB"
    return f"{step.name} (best so far: {figures})"
