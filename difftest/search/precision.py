"""Choosing the fewest tensors whose 16 bits bring a graph within a bound on accuracy."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from difftest.adapt.widen import Choice, choices, widened
from difftest.ir.graph import Graph
from difftest.numerics.samples import Samples
from difftest.quantise.calibrate import Calibration, Quantised
from difftest.quantise.ranges import EXTREMES
from difftest.search import accuracy
from difftest.search.yardstick import Yardstick
from difftest.support import stage

_NEAR_BEST_DB = 1.0  # Where the bound is out of reach, what is given up of the best for fewer cycles.


class Widened(NamedTuple):
    graph: Graph
    model: Quantised
    margin: float  # in dB over the bound
    chosen: tuple[Choice, ...] = ()


def all_wide(graph: Graph, model: Quantised) -> Graph:
    return widened(graph, choices(model, {}, ports=True))


def ranked(model: Quantised, samples: Samples, yardstick: Yardstick, ports: bool) -> list[Choice]:
    """By what they give back for their cycles."""
    noise = accuracy.sensitivity_on(model, yardstick.fitted.first(32), samples.slices).rounding
    return sorted(choices(model, noise, ports), key=lambda each: -each.noise / each.work)


def fewest_wide(
    start: Widened,
    margin: Callable[[Quantised], float],
    samples: Samples,
    yardstick: Yardstick,
    ports: bool,
    trials: int,
) -> Widened:
    """The tensors go in by rank, and then the dearest are tried without."""
    order = ranked(start.model, samples, yardstick, ports)
    # As rounding falls, what counts is the clipping of values that no sample has, and bare extremes leave them no room.
    policy = next(iter(accuracy.POLICIES)) if start.model.policy == EXTREMES else start.model.policy

    @cache
    def tried(chosen: tuple[Choice, ...]) -> Widened:
        if not chosen:
            return start
        stage.note(f"trying {len(chosen)} of {len(order)} tensors in 16 bits")
        graph = widened(start.graph, chosen, ports)
        model = Calibration(graph, accuracy.inputs_for(graph, samples.calibration)).quantise(policy)
        return Widened(graph, model, margin(model), chosen)

    best = tried(tuple(order))
    needed = 0.0 if best.margin >= 0 else best.margin - _NEAR_BEST_DB
    if start.margin >= needed:
        return start
    low, high = 0, len(order)
    while high - low > max(1, len(order) // 24):
        middle = (low + high) // 2
        low, high = (low, middle) if tried(tuple(order[:middle])).margin >= needed else (middle, high)
    best = tried(tuple(order[:high]))
    for spare in sorted(order[: high - 1], key=lambda each: each.noise / each.work**2)[:trials]:
        if (without := tried(tuple(each for each in best.chosen if each is not spare))).margin >= needed:
            best = without
    return best
