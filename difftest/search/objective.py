"""The one order in which graphs, plans and compiled programs are ranked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from difftest.search.goals import Bounds, Goal

_CHANCE_DB = 1.0
_SAME = 1.002  # Within this a count has not changed: its fixed costs move a little with any rewrite.


class Cost(NamedTuple):
    cpu_ops: int
    cycles: int = 0
    sram_bytes: int = 0
    ram_bytes: int = 0
    file_bytes: int = 0
    # Cycles that it is worth paying to be rid of the average pools, whose results keep their input's coarser scale.
    handicap: int = 0
    stream_cycles: int = 0

    @property
    def times(self) -> tuple[int, int]:
        """By Vela's estimate and by the timing model."""
        return self.cycles + self.handicap, (self.stream_cycles or self.cycles) + self.handicap

    @property
    def time(self) -> float:
        return math.sqrt(math.prod(self.times))


class Excess(NamedTuple):
    """How far figures are out of bounds, the weightiest first."""

    budget: float
    missed: float  # how many of the bounds of parity
    short_db: float
    cost: float


# What each goal makes as small as it can.
_MEASURES: dict[Goal, Callable[[Cost], float]] = {
    "speed": lambda cost: cost.time,
    "accuracy": lambda cost: cost.time,
    # Of two programs of about the same size, the quicker is the better.
    "flash": lambda cost: cost.file_bytes * cost.time**0.1,
    "ram": lambda cost: cost.ram_bytes * cost.time**0.1,
}


@dataclass(frozen=True)
class Objective:
    bounds: Bounds
    goal: Goal = "speed"

    def rank(self, cost: Cost, each_db: Sequence[float] = (), margin: float = 1.0) -> tuple[float, ...]:
        """Lower is better: fewer CPU operators, then the bounds, then the goal, which `margin` makes look worse."""
        return cost.cpu_ops, *self.excess(cost, each_db), _MEASURES[self.goal](cost) * margin

    def allows(self, old: Cost, new: Cost) -> bool:
        """A gain in one count of cycles and a loss in the other may be a fault of either, so it is no gain."""
        needed = (new.cpu_ops, *self.excess(new)) < (old.cpu_ops, *self.excess(old))
        return (
            needed
            or self.goal in ("flash", "ram")
            or all(b <= a * _SAME for a, b in zip(old.times, new.times, strict=True))
        )

    def excess(self, cost: Cost, each_db: Sequence[float] = ()) -> Excess:
        """All zeros within bounds. Without `each_db`, accuracy is taken to be."""

        def over(figure: int, bound: int | None) -> float:
            return 0.0 if bound is None else max(figure / max(bound, 1) - 1, 0.0)

        bounds = self.bounds
        budget = over(cost.ram_bytes, bounds.sram_budget) + over(cost.file_bytes, bounds.flash_budget)
        short = max([0.0, *(bound - figure for bound, figure in zip(bounds.sqnr_db or (), each_db, strict=False))])
        memory, slow = over(cost.sram_bytes, bounds.sram_bytes), over(cost.cycles, bounds.cycles)
        # Cycles and memory are certain, but a small shortfall on the search's few samples may be chance.
        missed = (memory > 0) + (slow > 0) + (short > 0) * (0.5 if short < _CHANCE_DB else 1)
        # Memory comes before cycles, but not before several times the cycles allowed.
        return Excess(budget, missed, round(short, 1), round(memory + int(slow), 2))
