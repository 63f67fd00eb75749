"""Spending spare accuracy on coarser weights, where that saves the most."""

from collections.abc import Iterator

from difftest.adapt.coarse_weights import Rounder
from difftest.adapt.layer_costs import bit_worths
from difftest.ir.batches import inputs_for
from difftest.quantise.batches import sensitivity_on
from difftest.quantise.calibrate import Quantised
from difftest.quantise.sensitivity import Sensitivity
from difftest.search import thresholds
from difftest.search.context import Search
from difftest.search.effort import affordable, pricing_seconds, running_seconds
from difftest.search.journal import Undone
from difftest.search.judge import Candidate
from difftest.support import stage

_SENSITIVITY_SECONDS = 1.5
_FEWEST_DRAWS = 6  # With fewer validation samples, their error is not known.
_NOISE_A_PRICE = 0.72  # At the best steps each weight adds so much noise for the price of a bit.


def coarser(search: Search, best: Candidate) -> Iterator[Candidate]:
    if not may_round(search):
        return
    plain = _most_to_spend(search, best)
    for candidate in roundings(search, plain, plain.model):
        yield candidate.after(plain, "coarse_weights", candidate.model.filters)


def may_round(search: Search) -> bool:
    """Only real samples show how much accuracy is spare."""
    if search.objective.may_change_weights and search.samples.validate.draws < _FEWEST_DRAWS:
        search.left_undone(Undone("coarser weights", "few samples"))
        return False
    return search.objective.may_change_weights


def _most_to_spend(search: Search, best: Candidate) -> Candidate:
    """Spent on the weights, a decibel gains more than the rank credits it with."""
    *needs, goal = search.rank(best)
    near = [each for each in search.proposed if search.rank(each) <= (*needs, goal * thresholds.CHEAP)]
    return max([best, *near], key=lambda each: each.accuracy.overall_db)


def sensitivity(search: Search, model: Quantised) -> Sensitivity:
    stage.note("measuring what each channel matters")
    batch = affordable(model.graph, search.samples.fit, _SENSITIVITY_SECONDS)
    search.effort.spend(4 * running_seconds(model.graph, batch))
    return sensitivity_on(model, batch, search.samples.slices)


def spare_noise(noise: float, candidate: Candidate) -> float:
    return noise * (10 ** (min(_margin(candidate), 30) / 10) - 1)


def rounder_of(search: Search, model: Quantised) -> tuple[Rounder, float]:
    """With the noise at the outputs that comes from rounding the activations."""
    found = sensitivity(search, model)
    search.effort.spend(2 * running_seconds(model.graph, search.judge.varied))
    return Rounder(model, inputs_for(model.graph, search.judge.varied), found.channels), sum(found.rounding.values())


def worths_of(search: Search, rounder: Rounder) -> list[float]:
    return bit_worths(rounder.nodes, search.target) if search.options.goal == "speed" else [1.0] * len(rounder.nodes)


def roundings(search: Search, plain: Candidate, model: Quantised, price: float = 0.0) -> Iterator[Candidate]:
    """At several prices for a bit. The first keeps all 8 and only rounds better; `price` is a guess for the next."""
    rounder, noise = rounder_of(search, model)
    if not rounder.nodes:
        return
    worths = worths_of(search, rounder)
    made: list[Candidate] = []

    def at(price: float) -> Candidate:
        stage.note(f"rounding {len(made) + 1} of at most {thresholds.MOST_ROUNDINGS}")
        search.effort.spend(pricing_seconds(model.graph))
        made.append(search.judge.evaluate_weights(rounder.rounded([price * each for each in worths]), plain, price))
        return made[-1]

    yield (finest := at(0.0))
    if search.options.goal == "accuracy" or _margin(finest) < 2 * thresholds.NEAR_ENOUGH_DB:
        return
    size = sum(node.weight.size * worth for node, worth in zip(rounder.nodes, worths, strict=True))
    price = price or spare_noise(noise, finest) / (_NOISE_A_PRICE * size)
    while len(made) < thresholds.MOST_ROUNDINGS and price > 0:
        yield at(price)
        price = _next_price(made)


def _margin(candidate: Candidate) -> float:
    return candidate.evaluation.fitted_margin_db


def _next_price(made: list[Candidate]) -> float:
    """Noise grows about in step with the price. 0 if there is no more to gain."""
    good = max((each for each in made if _margin(each) >= 0), key=lambda each: each.bit_price)
    bad = min((each for each in made if each.bit_price > good.bit_price), key=lambda each: each.bit_price, default=None)
    if good.bit_price and _margin(good) < thresholds.NEAR_ENOUGH_DB:
        return 0.0
    if bad is None:
        return good.bit_price * min(max(10 ** (min(_margin(good), 30) / 7), 1.5), 16)
    if bad.bit_price < 1.15 * good.bit_price:
        return 0.0
    below, above = (10 ** (-max(_margin(each), -30) / 10) for each in (good, bad))
    return good.bit_price + (bad.bit_price - good.bit_price) * min(max((1 - below) / (above - below), 0.1), 0.85)
