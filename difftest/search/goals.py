"""What the search is asked for. Plain data, so any process can use it."""

from dataclasses import dataclass
from typing import Literal

Goal = Literal["speed", "flash", "ram", "accuracy"]
Precision = Literal["auto", "int8", "int16"]


@dataclass(frozen=True)
class Options:
    keep_io: bool = False
    disabled: tuple[str, ...] = ()  # names of passes
    unplanned_io: bool = False
    goal: Goal = "speed"
    precision: Precision = "auto"
    min_sqnr: float | None = None
    max_loss: float | None = None

    @property
    def bounds_accuracy(self) -> bool:
        """Whether the user's own bound takes the place of parity's."""
        return self.min_sqnr is not None or self.max_loss is not None


@dataclass(frozen=True)
class Bounds:
    """The worst figures that still hold parity or a budget. The search has baselines for those that are None."""

    sqnr_db: tuple[float, ...] | None = None  # for each output, on the search samples
    sram_bytes: int | None = None
    cycles: int | None = None
    sram_budget: int | None = None
    flash_budget: int | None = None
    # TFLite's noise in each output, for each of the unfitted samples and then of the calibration ones.
    noise: tuple[tuple[float, ...], ...] | None = None
    has_usable_reference: bool = False
