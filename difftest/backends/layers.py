"""Vela's cycles, gathered by the operator of the user's model that they were spent on."""

from collections.abc import Iterable
from itertools import groupby

from difftest.backends.vela import VelaLayer
from difftest.ir.node import Origin
from difftest.records.schema import Layer, Limit

UNNAMED = Origin(op="layout")


def by_origin(rows: Iterable[tuple[Origin, VelaLayer]]) -> list[Layer]:
    groups: dict[Origin, list[VelaLayer]] = {}
    for origin, row in rows:
        groups.setdefault(origin, []).append(row)
    return [
        {
            "module": origin.module,
            "source": origin.source,
            "op": origin.op,
            "call": origin.call,
            "cycles": sum(row.cycles for row in group),
            "macs": sum(row.macs for row in group),
            "bound_by": _limit(group),
        }
        for origin, group in groups.items()
    ]


def _limit(rows: list[VelaLayer]) -> Limit:
    limits = dict.fromkeys(row.bound_by for row in rows)
    return max(limits, key=lambda limit: sum(row.cycles for row in rows if row.bound_by == limit))


def sram_steps(rows: Iterable[VelaLayer]) -> list[list[int]]:
    return [[sum(row.cycles for row in run), size] for size, run in groupby(rows, lambda row: row.sram_bytes)]
