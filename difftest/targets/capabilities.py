"""What an NPU can do beyond the operators that all of them have. Passes and the quantiser ask this, never a name."""

from dataclasses import dataclass
from typing import Literal

WeightForm = Literal["4-bit tables", "2-bit tables", "2:4 sparsity"]


@dataclass(frozen=True)
class Capabilities:
    resizes: bool = False  # at any ratio, and bilinearly
    gathers: bool = False  # by indices that are not constant
    chains: bool = False  # elementwise operators, so that what lies between them is never stored
    most_argmax_classes: int = 127
    argmax_across_channels: bool = False  # along the rows or the columns, for all the channels at once
    weight_forms: tuple[WeightForm, ...] = ()  # that it runs faster than other weights


COMMON = Capabilities()
