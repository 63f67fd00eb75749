"""The geometry of the model page's charts, in a box of 100 by 100."""

import math
from itertools import accumulate
from typing import NamedTuple

from difftest.records.schema import Leg
from difftest.report import words


class Dot(NamedTuple):
    x: float
    y: float
    kind: str  # "plain", "chosen" or "tried"
    title: str


class Scatter(NamedTuple):
    dots: list[Dot]
    across: tuple[int, int]
    top: str


def sram_outline(leg: Leg) -> str:
    """The points of a polygon: the SRAM in use, from the first cycle to the last, under all that the NPU has."""
    steps = leg["sram_steps"]
    edges = [0, *accumulate(cycles for cycles, _ in steps)]
    most = max(leg["sram_bytes"] or 0, *(size for _, size in steps), 1)
    corners = [(edges[at + end], size) for at, (_, size) in enumerate(steps) for end in (0, 1)]
    return " ".join(
        f"{100 * x / edges[-1]:.2f},{100 - 100 * y / most:.2f}" for x, y in [(0, 0), *corners, (edges[-1], 0)]
    )


def trade_off(leg: Leg, key: str) -> Scatter:
    """One of the search's costs against its SQNR."""
    points = leg["trade_off"]
    figures = [point["cycles"] if key == "cycles" else point["flash_bytes"] for point in points]
    as_text = words.whole if key == "cycles" else words.kib
    low = math.floor(min(point["sqnr_db"] for point in points) - 0.3)
    high = math.ceil(max(point["sqnr_db"] for point in points) + 0.3)
    dots = [
        Dot(
            100 * (point["sqnr_db"] - low) / (high - low),
            100 - 100 * figure / max(*figures, 1),
            "chosen" if point["chosen"] else "tried" if index else "plain",
            f"{as_text(figure)} at {words.decibels(point['sqnr_db'])}",
        )
        for index, (point, figure) in enumerate(zip(points, figures, strict=True))
    ]
    return Scatter(sorted(dots, key=lambda dot: dot.kind != "tried"), (low, high), as_text(max(figures)))
