"""Spending spare accuracy on the forms of weights that the target runs faster."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from difftest.adapt.coarse_weights import Formed, Rounder
from difftest.adapt.weight_forms import form_of
from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.quantise.calibrate import Quantised
from difftest.quantise.weights import Filter
from difftest.search import thresholds
from difftest.search.context import Search
from difftest.search.effort import pricing_seconds
from difftest.search.journal import FormTrial
from difftest.search.judge import Candidate
from difftest.search.steps import weights
from difftest.support import stage
from difftest.targets.capabilities import WeightForm

_SHARES = (1.0, 0.5, 0.2)  # of the spare noise. Coarser steps in the other layers take the rest.


class _Offer(NamedTuple):
    """One layer in one form."""

    formed: Formed
    cycles_saved: float


def faster_forms(search: Search, best: Candidate) -> Iterator[Candidate]:
    forms = search.target.npu.capabilities.weight_forms
    if not forms or "weight_forms" in search.options.disabled or not weights.may_round(search):
        return
    plain = best.plain or best
    rounder, noise = weights.rounder_of(search, plain.model)
    if not rounder.nodes:
        return
    worths = weights.worths_of(search, rounder)
    finest = search.judge.evaluate_weights(rounder.rounded([0.0] * len(worths)), plain, 0.0)
    spare = weights.spare_noise(noise, finest)
    for form in forms:
        stage.note(form)
        offers = _offers(search, plain, finest.model, rounder, form)
        trial, tried = FormTrial(form, len(offers)), set[int]()
        for share in _SHARES:
            chosen = _within(offers, share * spare)
            if not chosen or len(chosen) in tried:
                continue
            tried.add(len(chosen))
            search.effort.spend(pricing_seconds(plain.model.graph))
            price = best.bit_price * max(1 - sum(each.formed.noise for each in chosen) / spare, 0)
            model = rounder.rounded([price * each for each in worths])
            filters = {node: made for each in chosen for node, made in each.formed.filters.items()}
            made = search.judge.evaluate_weights(replace(model, filters=model.filters | filters), plain, price)
            made = made.after(plain, "coarse_weights", model.filters)
            if made.evaluation.fitted_margin_db >= 0:
                saved = best.evaluation.cost.cycles - made.evaluation.cost.cycles
                trial = max(trial, trial._replace(layers=len(chosen), cycles_saved=saved), key=_merit)
                made.journal.keep("weight_forms", filters, saved, f"gives {len(chosen)} of the layers {form}")
                yield made
        search.form_trials.append(trial)


def _merit(trial: FormTrial) -> tuple[bool, int]:
    return trial.layers > 0, trial.cycles_saved


def _offers(search: Search, plain: Candidate, model: Quantised, rounder: Rounder, form: WeightForm) -> list[_Offer]:
    """The layers that are faster in the form, each compiled alone. The least noise for a cycle comes first."""

    def price(node: ops.Conv, stored: Filter) -> float:
        source = ops.Input((), node.inputs[0].shape)
        alone = node.on(source)
        encodings = {source: model.encodings[node.inputs[0]], alone: model.encodings[node]}
        layer = Quantised(Graph.of([source], [alone]), encodings, {alone: stored})
        return search.pricer.start_quantised(layer, plain.target)().time

    offers = []
    for index, node in enumerate(rounder.nodes):
        if not node.is_depthwise:  # Only the standard decoder serves those.
            formed = rounder.formed(index, partial(form_of, form))
            before, after = price(node, model.filters[node]), price(node, formed.filters[node])
            if after * thresholds.CHEAP < before:
                offers.append(_Offer(formed, (before - after) * len(formed.filters)))
    return sorted(offers, key=lambda each: each.formed.noise / each.cycles_saved)


def _within(offers: list[_Offer], noise: float) -> list[_Offer]:
    chosen = []
    for offer in offers:
        if offer.formed.noise <= noise:
            chosen.append(offer)
            noise -= offer.formed.noise
    return chosen
