"""Spending a graph's spare accuracy on coarser weights and fewer channels, where that saves the most."""

import heapq
import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from difftest.adapt.coarse_weights import Rounder
from difftest.adapt.prune_channels import Chain, chains, pruned
from difftest.ir import ops
from difftest.ir.evaluate import run
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.numerics.samples import Samples
from difftest.numerics.slices import SliceScore, score_slices
from difftest.quantise.calibrate import Calibration, Quantised
from difftest.quantise.sensitivity import Sensitivity
from difftest.search import accuracy
from difftest.search.goals import Options
from difftest.search.yardstick import Yardstick
from difftest.support import stage
from difftest.targets.npu import DOT_PRODUCT
from difftest.targets.target import Target

_GOOD_DB = 19.5  # However low the reference is, no slice is traded to below this.
_MOST_TRIALS, _MOST_QUICK_TRIALS = 6, 9
_QUICK_WORK = 1e6  # MACs
_LUCK_DB = 0.5
_NEAR_ENOUGH_DB = 0.15
_FLASH_WORTH = 0.5  # for speed: a share of flash saved, against the same share of cycles
_PRUNED_SHARES = (0.6, 0.25)  # of the spare noise, the second if the first proves too much
_LEAST_PRUNED = 0.02  # of the weights' worth, for which the rounding is done again
_BITS_A_WEIGHT = 5  # once it is coarser


class Trial(NamedTuple):
    price: float  # the noise at the outputs that one bit of the weights was taken to be worth
    model: Quantised
    margin: float


class Compressor:
    def __init__(
        self, model: Quantised, samples: Samples, options: Options, yardstick: Yardstick, target: Target
    ) -> None:
        self._model, self._samples, self._options, self._yardstick, self._target = (
            model,
            samples,
            options,
            yardstick,
            target,
        )
        self._inputs = accuracy.inputs_for(model.graph, yardstick.varied)
        self._checked: set[int] = set()
        # A reference that is of no use is no measure of what may be spent.
        least_db = min(yardstick.usable_db(model) - 1, _GOOD_DB if yardstick.has_usable_reference else math.inf)
        self._least_db = least_db if options.min_sqnr is None else -math.inf

    def trials(self) -> list[Trial]:
        """The first keeps all the channels and all 8 bits, and only rounds them better."""
        found = self._sensitivity(self._model)
        made = self._rounded(self._model, found)
        best = max((each for each in made if each.margin >= 0), key=lambda each: each.price, default=None)
        if best is None or not best.price or "prune_channels" in self._options.disabled:
            return made
        stage.note("looking for channels to take out")
        candidates = list(chains(self._model.graph, self._inputs, found.channels))
        spare = _noise(self._yardstick.slices(made[0].model)) * (10 ** (min(made[0].margin, 30) / 10) - 1)
        for share in _PRUNED_SHARES:
            if (graph := self._pruned(candidates, best.price, share * spare)) is None:
                break
            inputs = accuracy.inputs_for(graph, self._samples.calibration)
            model = Calibration(graph, inputs).quantise(self._model.policy)
            made += (fewer := self._rounded(model, self._sensitivity(model), best.price / 3))
            if any(each.price and each.margin >= 0 for each in fewer):
                break
        return made

    def _sensitivity(self, model: Quantised) -> Sensitivity:
        stage.note("measuring what each channel matters")
        return accuracy.sensitivity_on(model, self._yardstick.fitted, self._samples.slices)

    def _margin(self, model: Quantised, is_spent: bool) -> float:
        yardstick = self._yardstick
        margin = min(yardstick.over_spendable(model), yardstick.usable_db(model) - self._least_db)
        return min(margin, yardstick.over_shifted(model)) if margin >= 0 and is_spent else margin

    def _rounded(self, model: Quantised, found: Sensitivity, price: float = 0.0) -> list[Trial]:
        """At rising prices for a bit, from 0. `price` is the first guess, if there is one."""
        rounder, made = Rounder(model, self._inputs, found.channels), list[Trial]()
        if not rounder.nodes:
            return []
        worths = _worths(rounder.nodes, self._options, self._target)

        def tried(price: float) -> None:
            stage.note(f"rounding the weights, trial {len(made) + 1}")
            coarse = rounder.rounded([price * worth for worth in worths])
            made.append(Trial(price, coarse, self._margin(coarse, bool(price) or model is not self._model)))

        tried(0)
        if self._options.goal == "accuracy" or made[0].margin < 2 * _NEAR_ENOUGH_DB:
            return made
        # At the best steps each weight adds the same noise for its price, so the first guess is seldom far off.
        noise = sum(found.rounding.values()) * (10 ** (min(made[0].margin, 30) / 10) - 1)
        size = sum(node.weight.size * worth for node, worth in zip(rounder.nodes, worths, strict=True))
        price = price or noise / (0.72 * size)
        is_quick = sum(node.size * node.weight[0].size for node in rounder.nodes) < _QUICK_WORK
        while len(made) <= (_MOST_QUICK_TRIALS if is_quick else _MOST_TRIALS) and price > 0:
            tried(price)
            good = max((each for each in made if each.margin >= 0), key=lambda each: each.price)
            # Each rounding is a new draw. One that fails at a price which the good margin covers was unlucky.
            covered = good.price * 10 ** (max(good.margin - _LUCK_DB, 0) / 10)
            bad = min((each for each in made if each.price > covered), key=lambda each: each.price, default=None)
            if good.price and (good.margin < _NEAR_ENOUGH_DB or (bad and bad.price < 1.15 * good.price)):
                break
            price = _next_price(good, bad)
        return sorted(made, key=lambda each: each.price)

    def _pruned(self, candidates: list[Chain], price: float, spare: float) -> Graph | None:
        """Without the channels that cost less noise than coarser weights would for the same saving."""
        convs = [node for node in self._model.filters if isinstance(node, ops.Conv)]
        flash, cycles = sum(node.weight.size for node in convs), sum(max(_cycles(node, self._target)) for node in convs)

        def worth(node: Node) -> float:
            """Of a whole layer, in bits."""
            if not isinstance(node, ops.Conv) or self._options.goal != "speed":
                return _BITS_A_WEIGHT * node.weight.size if isinstance(node, ops.Conv) else 0
            return _BITS_A_WEIGHT * (
                _FLASH_WORTH * node.weight.size + flash * max(_cycles(node, self._target)) / cycles
            )

        def cuts(index: int, chain: Chain) -> Iterator[tuple[float, float, float, int, int]]:
            each = sum(map(worth, (chain.first, *chain.steps, chain.last))) / chain.channels
            for (many, less), (few, more) in itertools.pairwise([(chain.channels, 0.0), *chain.noise.items()]):
                yield (more - less) / (each * (many - few)), more - less, each * (many - few), index, few

        while True:
            counts, saved, left = dict[int, int](), 0.0, spare
            for rate, noise, bits, index, count in heapq.merge(*itertools.starmap(cuts, enumerate(candidates))):
                if rate > price or (left := left - noise) < 0:
                    break
                counts[index], saved = count, saved + bits
            unchecked = [(candidates[at], count) for at, count in counts.items() if at not in self._checked]
            if not unchecked:
                break
            self._checked |= counts.keys()
            for chain, count in unchecked:
                self._check(chain, count)
        if saved < _LEAST_PRUNED * sum(map(worth, convs)):
            return None
        return pruned(self._model.graph, [(candidates[index], count) for index, count in counts.items()])

    def _check(self, chain: Chain, count: int) -> None:
        """The estimate takes each pixel's error to be its own, but errors that go together survive an average."""
        graph, batch = pruned(self._model.graph, [(chain, count)]), self._yardstick.few
        parts = score_slices(
            self._samples.slices, batch.outputs, accuracy.outputs_of(graph, batch, partial(run, graph))
        )
        factor = max(_noise(parts) / max(chain.noise[count], 1e-30), 1)
        chain.noise = {count: noise * factor for count, noise in chain.noise.items()}


def _noise(parts: list[SliceScore]) -> float:
    return sum(10 ** (-part.sqnr_db / 10) for part in parts)


def _cycles(node: ops.Conv, target: Target) -> tuple[float, float]:
    """Roughly, for reading the weights and for working."""
    taps = node.weight[0].size * (DOT_PRODUCT if node.is_depthwise else 1)
    return 0.8 * node.weight.size / target.weight_bytes_a_cycle, node.size * max(taps / target.macs, 0.5)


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
    reading, working = zip(*(_cycles(node, target) for node in nodes), strict=True)
    cycles, flash = sum(map(max, reading, working)), sum(reading) * rate
    return [_FLASH_WORTH + flash / (rate * cycles) * min(a / b, 1) ** 2 for a, b in zip(reading, working, strict=True)]
