"""Vela's cycles, gathered by the operator of the user's model that they were spent on."""

from collections.abc import Iterable

from difftest.backends.vela import VelaLayer
from difftest.ir.node import Origin
from difftest.records.schema import Layer

UNNAMED = Origin(op="layout")


def by_origin(rows: Iterable[tuple[Origin, VelaLayer]]) -> list[Layer]:
    layers: dict[Origin, Layer] = {}
    for origin, row in rows:
        empty: Layer = {"module": origin.module, "source": origin.source, "op": origin.op, "cycles": 0, "macs": 0}
        layer = layers.setdefault(origin, empty)
        layer["cycles"] += row.cycles
        layer["macs"] += row.macs
    return list(layers.values())
