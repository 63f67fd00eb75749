"""Spending a graph's spare accuracy on coarser weights, where that saves the most."""

import math
from typing import NamedTuple

from difftest.adapt.coarse_weights import Rounder
from difftest.ir import ops
from difftest.numerics.samples import Batch, Samples, joined
from difftest.numerics.shifted import shifted
from difftest.quantise.calibrate import Quantised
from difftest.search import accuracy
from difftest.search.goals import Options
from difftest.search.yardstick import Yardstick
from difftest.support import stage
from difftest.targets.target import Target

_GOOD_DB = 19.5  # However low the reference is, no slice is traded to below this.
_MOST_TRIALS = 6
_NEAR_ENOUGH_DB = 0.15
_FLASH_WORTH = 0.5  # for speed: a share of flash saved, against the same share of cycles


class Trial(NamedTuple):
    price: float
    model: Quantised
    margin: float


def trials(model: Quantised, samples: Samples, options: Options, yardstick: Yardstick, target: Target) -> list[Trial]:
    """At rising prices for a bit. The first keeps all 8 bits, and only rounds them better."""
    stage.note("measuring what each channel matters")
    found = accuracy.sensitivity_on(model, yardstick.fitted, samples.slices)
    given = samples.calibration.inputs
    # Weights that were fitted to the samples alone would fail on anything unlike them.
    varied = Batch(joined(given, shifted([array[: len(array) // 2 + 1] for array in given])), [])
    rounder = Rounder(model, accuracy.inputs_for(model.graph, varied), found.channels)
    if not rounder.nodes:
        return []
    worths = _worths(rounder.nodes, options, target)
    # A reference that is of no use is no measure of what may be spent.
    least_db = min(yardstick.usable_db(model) - 1, _GOOD_DB if yardstick.has_usable_reference else math.inf)
    least_db = least_db if options.min_sqnr is None else -math.inf

    def tried(price: float) -> Trial:
        stage.note(f"rounding the weights, trial {len(made) + 1}")
        coarse = rounder.rounded([price * worth for worth in worths])
        margin = (yardstick.over_bound if options.bounds_accuracy else yardstick.over_reference)(coarse)
        margin = min(margin, yardstick.usable_db(coarse) - least_db)
        return Trial(price, coarse, min(margin, yardstick.over_shifted(coarse)) if margin >= 0 and price else margin)

    made: list[Trial] = []
    made.append(tried(0))
    if options.goal == "accuracy" or made[0].margin < 2 * _NEAR_ENOUGH_DB:
        return made
    # At the best steps each weight adds the same noise for its price, so the first guess is seldom far off.
    noise = sum(found.rounding.values()) * (10 ** (min(made[0].margin, 30) / 10) - 1)
    price = noise / (0.72 * sum(node.weight.size * worth for node, worth in zip(rounder.nodes, worths, strict=True)))
    while len(made) <= _MOST_TRIALS and price > 0:
        made.append(tried(price))
        good = max((each for each in made if each.margin >= 0), key=lambda each: each.price)
        bad = min((each for each in made if each.price > good.price), key=lambda each: each.price, default=None)
        if good.price and (good.margin < _NEAR_ENOUGH_DB or (bad and bad.price < 1.15 * good.price)):
            break
        price = _next_price(good, bad)
    return sorted(made, key=lambda each: each.price)


def _next_price(good: Trial, bad: Trial | None) -> float:
    """Noise grows about in step with the price."""
    if bad is None:
        return good.price * min(max(10 ** (good.margin / 7), 1.5), 16)
    below, above = (10 ** (-max(each.margin, -30) / 10) for each in (good, bad))
    return good.price + (bad.price - good.price) * min(max((1 - below) / (above - below), 0.1), 0.85)


def _worths(nodes: list[ops.Conv], options: Options, target: Target) -> list[float]:
    """What a bit of each layer is worth to the goal. It saves cycles where the array waits for its weights."""
    if options.goal != "speed":
        return [1.0] * len(nodes)
    rate = target.weight_bytes_a_cycle
    reading = [0.8 * node.weight.size / rate for node in nodes]
    working = [node.size * max(node.weight[0].size / target.macs, 0.5) for node in nodes]
    cycles, flash = sum(map(max, reading, working)), sum(reading) * rate
    return [_FLASH_WORTH + flash / (rate * cycles) * min(a / b, 1) ** 2 for a, b in zip(reading, working, strict=True)]
