"""The one order in which rewrites, candidates and compiled programs are ranked."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from difftest.numerics.accuracy import Accuracy
from difftest.numerics.metric import Task
from difftest.numerics.score import EXACT_DB, lead
from difftest.numerics.slices import LEAST_AGREEMENT, LEAST_USABLE_DB
from difftest.search import thresholds
from difftest.search.goals import Bounds, Options
from difftest.search.margins import Forecast, covers, forecast


class Fault(IntEnum):
    NONE = 0
    MISSING_KERNEL = 1
    UNEXECUTED = 2  # The simulator refused its stream, so it may be wrong.
    WRONG = 3
    NO_PROGRAM = 4


class Cost(NamedTuple):
    cpu_ops: int
    cycles: int = 0
    sram_bytes: int = 0
    ram_bytes: int = 0
    file_bytes: int = 0
    stream_cycles: int = 0
    partitions: int = 1
    fault: Fault = Fault.NONE
    pooled_values: int = 0  # that average pools read
    npu_bytes: int = 0  # the weights and the commands, which are the same for every runtime
    dropped_cycles: int = 0  # of the stream's, in copies that `drop_copies` may take out

    @property
    def times(self) -> tuple[int, int]:
        """By Vela's estimate and by the timing model."""
        return self.cycles, self.stream_cycles or self.cycles

    @property
    def time(self) -> float:
        return math.sqrt(math.prod(self.times))

    def penalised(self) -> "Cost":
        """For where accuracy is not measured."""
        cycles, stream_cycles = (each + thresholds.POOL_PENALTY * self.pooled_values for each in self.times)
        return self._replace(cycles=cycles, stream_cycles=stream_cycles)


class Evaluation(NamedTuple):
    """Without `accuracy`, as for a single rewrite, that is taken to be in order."""

    cost: Cost
    accuracy: Accuracy | None = None  # on the validation samples
    fitted_margin_db: float = math.inf  # by how much a fit to the samples is shown to hold on others


class Shortfall(NamedTuple):
    """Of accuracy alone, without regard to parity. All is zero where nothing more is wanted."""

    is_unusable: bool = False
    misses_bound: bool = False
    bound_db: int = 0
    thin: int = 0  # how far it is from clearing the bounds safely, and from serving its slices well


class Rank(NamedTuple):
    """Lower is better, and each field outweighs all later ones."""

    fault: Fault
    is_unproven: bool
    is_unusable: bool
    misses_bound: bool
    cpu_ops: int
    partitions: int
    budgets_missed: int
    over_budget: float
    short_of_bound_db: int
    thin_with_no_rival: int  # Only a reference that does the job is a reason to stay thin.
    parity_missed: int  # on so many axes
    short_of_parity_db: float
    over_parity_cost: float
    thin: int
    short_of_aim_db: float
    goal: float


@dataclass(frozen=True)
class Objective:
    options: Options
    bounds: Bounds
    task: Task | None = None
    report_draws: int = 0
    aim_db: tuple[float, ...] = ()  # for each of the model's own outputs
    good_db: float = -math.inf  # for each slice
    may_change_weights: bool = False
    keeps_reference_ranges: bool = False  # It is then as accurate as the reference until the samples show otherwise.

    def rank(self, evaluation: Evaluation) -> Rank:
        cost, accuracy, fitted_margin_db = evaluation
        bounds = self.bounds
        budgets = _over(cost.ram_bytes, bounds.sram_budget), _over(cost.file_bytes, bounds.flash_budget)
        memory, slow = _over(cost.sram_bytes, bounds.sram_bytes), _over(cost.cycles, bounds.cycles)
        shortfall = Shortfall() if accuracy is None else self.shortfall(accuracy)
        parity_db, aim_db = (self._below(each, accuracy) for each in (bounds.sqnr_db or (), self.aim_db))
        has_rival = bounds.has_usable_reference and bounds.cycles is not None
        return Rank(
            cost.fault,
            fitted_margin_db < 0,
            shortfall.is_unusable,
            shortfall.misses_bound,
            cost.cpu_ops,
            cost.partitions,
            sum(share > 0 for share in budgets),
            sum(budgets),
            shortfall.bound_db,
            0 if has_rival else shortfall.thin,
            sum(excess > 0 for excess in (memory, slow, parity_db)),
            round(parity_db, 1),
            round(memory + int(slow), 2),  # Memory comes before cycles, but not before several times those allowed.
            shortfall.thin,
            round(aim_db, 1),
            self._measure(cost, accuracy),
        )

    def forecast(self, accuracy: Accuracy) -> Forecast:
        return forecast(accuracy, self.options, self.report_draws)

    def shortfall(self, accuracy: Accuracy) -> Shortfall:
        """The default tests hold wherever the user's bounds do not reach, or will not be shown."""
        bounds = self.forecast(accuracy)

        def is_tested(output: int, name: str = "") -> bool:
            return not (bounds.is_shown and covers(self.options, self.task, output, name))

        least_db = min((x.usable_db for x in accuracy.slices if is_tested(x.output, x.name)), default=EXACT_DB)
        integers = [each for index, each in accuracy.score.own.items() if each.is_integer and is_tested(index)]
        # A state is not judged, but its errors add up over longer runs than the samples.
        state_db = min((part.usable_db for part in accuracy.states if is_tested(0)), default=EXACT_DB)
        # Each counts, or a state that nothing can mend would let the outputs fall as far.
        poor = sum(math.ceil(max(self.good_db - db, 0) / thresholds.WORTH_WIDENING_DB) for db in (least_db, state_db))
        return Shortfall(
            least_db < LEAST_USABLE_DB or any(each.agreement < LEAST_AGREEMENT for each in integers),
            bounds.short_db > 0,
            int(bounds.short_db),
            poor + (not bounds.is_shown) + (bounds.margin_db < 0),
        )

    def _below(self, figures_db: tuple[float, ...], accuracy: Accuracy | None) -> float:
        """Of the outputs that no bound of the user's covers."""
        gaps = [0.0]
        pairs = zip(figures_db, accuracy.score.own.items() if accuracy else (), strict=False)
        for place, (db, (index, output)) in enumerate(pairs):
            if self.keeps_reference_ranges and self.bounds.noise:
                db -= thresholds.SURE * lead(output.noise, np.array(self.bounds.noise[place])).error
            if not covers(self.options, self.task, index):
                gaps.append(db - output.sqnr_db)
        return max(gaps)

    def _measure(self, cost: Cost, accuracy: Accuracy | None) -> float:
        """What the goal makes as small as it can."""
        cost = cost.penalised() if accuracy is None else cost
        sizes = {"flash": cost.file_bytes, "ram": cost.ram_bytes}
        goal = self.options.goal
        measure = sizes[goal] * cost.time**thresholds.WORTH_OF_TIME if goal in sizes else cost.time
        if accuracy is None:
            return measure
        if self.may_change_weights:
            measure *= (cost.npu_bytes + thresholds.SMALL_FILE_BYTES) ** thresholds.WORTH_OF_FLASH
        return measure * math.exp(-thresholds.WORTH_OF_A_DB * accuracy.overall_db)


def _over(figure: int, bound: int | None) -> float:
    return 0.0 if bound is None else max(figure / max(bound, 1) - 1, 0.0)
