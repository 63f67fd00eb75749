"""What the search is asked for. Plain data, so any process can use it."""

from collections.abc import Sequence
from dataclasses import dataclass

_CHANCE_DB = 1.0
# Below these a slice of an output is of no use: about its mean, and in its changes from one sample to the next.
LEAST_USABLE_DB = 10.0
LEAST_RESPONSE_DB = 3.0


@dataclass(frozen=True)
class Options:
    keep_io: bool = False
    disabled: tuple[str, ...] = ()  # names of passes
    unplanned_io: bool = False


@dataclass(frozen=True)
class Bounds:
    """The worst figures that still hold parity or a budget. The search has stand-ins for those that are None."""

    sqnr_db: tuple[float, ...] | None = None  # for each output, on the search samples
    sram_bytes: int | None = None
    cycles: int | None = None
    sram_budget: int | None = None
    flash_budget: int | None = None

    def excess(
        self, each_db: Sequence[float], cycles: int, sram_bytes: int, ram_bytes: int, file_bytes: int
    ) -> tuple[float, ...]:
        """How far figures are out of bounds, the weightiest first; all zeros if they are within."""

        def over(figure: int, bound: int | None) -> float:
            return 0.0 if bound is None else max(figure / max(bound, 1) - 1, 0.0)

        budget = over(ram_bytes, self.sram_budget) + over(file_bytes, self.flash_budget)
        short = max([0.0, *(bound - figure for bound, figure in zip(self.sqnr_db or (), each_db, strict=False))])
        memory, slow = over(sram_bytes, self.sram_bytes), over(cycles, self.cycles)
        # Cycles and memory are certain, but a small shortfall on the search's few samples may be chance.
        missed = (memory > 0) + (slow > 0) + (short > 0) * (0.5 if short < _CHANCE_DB else 1)
        # Memory comes before cycles, but not before several times the cycles allowed.
        return budget, missed, round(short, 1), round(memory + int(slow), 2)
