"""Tables and 2:4 sparsity: the codes that they give, and what the search makes of them."""

from functools import partial

import numpy as np
import pytest

from difftest.adapt.coarse_weights import Rounder
from difftest.adapt.weight_forms import form_of
from difftest.backends.sketch import sketch
from difftest.backends.vela import compile_model
from difftest.formats.commands import operations, read_payload
from difftest.ir import build, ops
from difftest.ir.evaluate import run
from difftest.ir.graph import Graph
from difftest.quantise.calibrate import Calibration
from difftest.quantise.ranges import EXTREMES
from difftest.quantise.simulate import simulate
from difftest.report import decisions
from difftest.search import driver
from difftest.targets.target import Target

U85 = Target.named("ethos-u85-256")
FAST, SPARSE = 1, 16


def layer(weight, size=1):
    x = ops.Input((), (1, size, size, weight.shape[3]))
    return Graph.of([x], [build.conv(x, weight.astype("f") / weight[0].size ** 0.5)])


def formats_of(model):
    [payload] = compile_model(sketch(model), "tosa", U85).payloads()
    return {each["WEIGHT_FORMAT"] for each in operations(read_payload(payload)) if each.name == "NPU_OP_CONV"}


@pytest.mark.parametrize(
    ("form", "size", "flag", "most_values", "least_db"),
    [("4-bit tables", 1, FAST, 15, 18), ("2-bit tables", 1, FAST, 4, 7), ("2:4 sparsity", 16, SPARSE, 255, 8)],
)
def test_vela_takes_the_form_and_its_noise_is_as_foreseen(form, size, flag, most_values, least_db):
    rng = np.random.default_rng(0)
    graph = layer(rng.normal(size=(96, 1, 1, 126)), size)
    inputs = [rng.normal(size=(4096 // size**2, *graph.inputs[0].shape)).astype("f")]
    model = Calibration(graph, inputs).quantise(EXTREMES)
    [node] = model.filters
    formed = Rounder(model, inputs, {node: np.ones(96)}).formed(0, partial(form_of, form))
    model.filters[node] = formed.filters[node]
    assert len(np.unique(formed.filters[node].weight)) <= most_values
    assert all(each & flag for each in formats_of(model))
    [want], [got] = run(graph, inputs), simulate(model, inputs)
    noise = np.mean((want - got) ** 2)
    assert 10 * np.log10(np.mean(want**2) / noise) > least_db
    assert formed.noise / 96 == pytest.approx(noise, rel=0.15)


def searched(search_of, weight, least_db, target=U85, **options):
    search = search_of(layer(weight, 16), None, 32, True, target=target, min_sqnr=least_db, **options)
    return search, next(driver.candidates(search))


def nearly_sparse(rng):
    weight = rng.normal(size=(64, 3, 3, 64))
    return weight * np.where(rng.random(weight.shape).reshape(-1, 4).argsort(1) < 2, 1, 0.02).reshape(weight.shape)


def test_sparsity_is_taken_where_accuracy_allows_it(search_of):
    _, best = searched(search_of, nearly_sparse(np.random.default_rng(0)), 25)
    assert "2:4 sparsity" in best.journal.kept["weight_forms"].gain
    assert best.evaluation.cost.cycles < 0.7 * best.plain.evaluation.cost.cycles
    assert best.accuracy.score.sqnr_db >= 25


def test_a_form_that_gains_nothing_is_reported_too(search_of):
    search, best = searched(search_of, np.random.default_rng(0).normal(size=(64, 3, 3, 64)), 30)
    assert "weight_forms" not in best.journal.kept
    reasons = {each["module"]: each["reason"] for each in decisions.of_weight_forms(search.form_trials, [])}
    assert list(reasons) == ["4-bit tables", "2-bit tables", "2:4 sparsity"]
    assert reasons["2:4 sparsity"] == "1 layer would run faster, but accuracy would be out of bounds"


@pytest.mark.parametrize(
    "options", [{"disabled": ("weight_forms",)}, {"disabled": ("coarse_weights",)}, {"target": Target.named()}]
)
def test_no_form_is_tried_where_it_is_not_wanted(search_of, options):
    search, best = searched(search_of, nearly_sparse(np.random.default_rng(0)), 25, **options)
    assert (search.form_trials, "weight_forms" in best.journal.kept) == ([], False)
