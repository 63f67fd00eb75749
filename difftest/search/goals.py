"""What the search is asked for. Plain data, so any process can use it."""

from dataclasses import dataclass
from typing import Literal

from difftest.records.schema import Runtime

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
    effort: float = 1.0  # as a multiple of the work that each step may do by default
    runtime: Runtime = "executorch"

    @property
    def bounds_accuracy(self) -> bool:
        return self.min_sqnr is not None or self.max_loss is not None


@dataclass(frozen=True)
class Bounds:
    """The worst figures that still hold parity or a budget. Without `sqnr_db`, plain int8 stands in for TFLite."""

    sqnr_db: tuple[float, ...] | None = None  # for each of the model's own outputs, on the validation samples
    sram_bytes: int | None = None
    cycles: int | None = None
    sram_budget: int | None = None
    flash_budget: int | None = None
    noise: tuple[tuple[float, ...], ...] | None = None  # the reference's, in those outputs and samples
    has_usable_reference: bool = False
    level_sram_bytes: int | None = None  # the reference's own, without the slack that parity allows
