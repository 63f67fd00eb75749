"""What the search is asked for. Plain data, so any process can use it."""

from dataclasses import dataclass
from typing import Literal

Goal = Literal["speed"]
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
    """The worst figures that still hold parity or a budget. The search has baselines for those that are None."""

    sqnr_db: tuple[float, ...] | None = None  # for each output, on the search samples
    sram_bytes: int | None = None
    cycles: int | None = None
    sram_budget: int | None = None
    flash_budget: int | None = None
