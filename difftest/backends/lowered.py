"""A compiled program, whichever runtime it is for."""

from dataclasses import dataclass

from difftest.backends.layers import UNNAMED, by_origin
from difftest.backends.vela import VelaResult
from difftest.ir.node import Origin
from difftest.records.schema import CpuOp, Io, Layer, Runtime

CONVERSION = "The Cortex-M converts between int8 and float here, for an operator or a tensor that is not quantised."


@dataclass(frozen=True)
class Delegate:
    tosa: bytes
    vela: VelaResult
    origins: dict[str, Origin]  # by TOSA tensor


@dataclass(frozen=True)
class Lowered:
    runtime: Runtime
    program: bytes
    delegates: list[Delegate]
    cpu_ops: list[CpuOp]
    io: Io

    @property
    def edits(self) -> dict[str, int]:
        """Those made to the command streams, with the cycles that each saved."""
        names = dict.fromkeys(name for each in self.delegates for name in each.vela.edits)
        return {name: sum(each.vela.edits.get(name, 0) for each in self.delegates) for name in names}

    @property
    def layers(self) -> list[Layer]:
        return by_origin(
            (each.origins.get(row.name, UNNAMED), row) for each in self.delegates for row in each.vela.layers
        )
