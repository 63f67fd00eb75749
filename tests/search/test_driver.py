"""The driver over its steps: errors, effort, the clock, and what no step may get past the judge."""

from dataclasses import replace

import numpy as np
import pytest

from difftest.adapt.tiles import tiled
from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.text import as_text
from difftest.quantise.batches import fake_quantised
from difftest.report import decisions
from difftest.search import driver
from difftest.search.context import Step
from difftest.search.goals import Bounds
from difftest.search.journal import Undone
from difftest.search.objective import Fault
from difftest.search.steps import precision, tiles
from difftest.support import cores, stage


def weights(*shape):
    return np.float32(np.random.default_rng(shape).normal(size=shape) / np.sqrt(np.prod(shape[1:])))


def dense():
    x = ops.Input((), (1, 1, 1, 64))
    return Graph.of([x], [build.conv(build.clamp(build.conv(x, weights(128, 1, 1, 64)), 0), weights(32, 1, 1, 128))])


def residual():
    x, same = ops.Input((), (1, 40, 40, 3)), {"padding": (1, 1, 1, 1)}
    stem = build.clamp(build.conv(x, weights(32, 3, 3, 3), **same), 0)
    inner = build.conv(build.clamp(build.conv(stem, weights(32, 3, 3, 32), **same), 0), weights(32, 1, 1, 32))
    return Graph.of([x], [build.conv(build.binary(ops.Add, stem, inner), weights(8, 3, 3, 32), stride=(2, 2))])


def test_a_step_that_fails_is_named_and_the_best_so_far_stays(search_of, monkeypatch):
    def broken(search, best):
        yield best
        raise KeyError("lost")

    monkeypatch.setattr(driver, "REFINEMENTS", [Step("broken", broken, 1), *driver.REFINEMENTS])
    search = search_of(dense(), Bounds(), count=64, are_real=True, min_sqnr=20)
    assert "coarse_weights" in next(driver.candidates(search)).journal.kept
    assert search.undone == [Undone("broken", "error", "KeyError: 'lost'")]


def test_steps_that_the_effort_does_not_cover_are_recorded(search_of):
    search = search_of(dense(), Bounds(), count=64, are_real=True, effort=1e-6)
    assert next(driver.candidates(search)).evaluation.cost.fault is Fault.NONE
    told = decisions.left_undone(search.undone, [])
    assert {"even channels", "coarser weights"} <= set(told["untried"])
    assert "--time-limit" in told["search_limits"][0]


@pytest.mark.parametrize("cause", ["time limit", "interrupt"])
def test_with_no_time_at_all_there_is_still_a_program_that_works(search_of, monkeypatch, cause):
    x = ops.Input((), (1, 1, 1, 16))
    y = build.conv(x, weights(16, 1, 1, 16))
    packed = Graph.of([x], [build.binary(ops.Add, y, 3000.0)])
    monkeypatch.setattr(stage, "is_hurried", lambda: cause == "interrupt")
    search = search_of(packed, Bounds(), count=64, are_real=True, time_limit=1e-9 if cause == "time limit" else None)
    best = next(driver.candidates(search))
    assert (search.rank(best).is_unusable, list(best.journal.kept)[-1]) == (False, "widen")
    assert {each.cause for each in search.undone} == {cause}


def test_the_result_does_not_depend_on_the_cores(search_of, monkeypatch):
    def found(count):
        monkeypatch.setattr(cores, "_count", count)
        model = next(driver.candidates(search_of(residual(), Bounds(), count=48, are_real=True, min_sqnr=24))).model
        return as_text(model.graph, model.encodings), [each.weight.tobytes() for each in model.filters.values()]

    assert found(1) == found(3)


def test_weights_that_gain_only_on_the_fitted_samples_are_not_accepted(search_of):
    search = search_of(dense(), Bounds(), count=64, are_real=True, disabled=("coarse_weights",))
    plain = next(driver.candidates(search))
    search.judge.objective = replace(search.objective, bounds=replace(search.objective.bounds, noise=((1e-9,) * 64,)))
    node, stored = list(plain.model.filters.items())[-1]
    nudged = replace(stored, bias=stored.bias + np.int32(np.sign(stored.bias + 0.5)))
    same = search.judge.evaluate_weights(replace(plain.model, filters={**plain.model.filters, node: nudged}), plain, 0)
    assert same.accuracy.score.sqnr_db == pytest.approx(plain.accuracy.score.sqnr_db, abs=0.05)
    assert search.rank(same).is_unproven


def test_weights_that_fail_only_on_shifted_samples_are_not_accepted(search_of, monkeypatch):
    search = search_of(dense(), Bounds(), count=64, are_real=True, goal="accuracy", disabled=("coarse_weights",))
    plain = next(driver.candidates(search))
    brittle = replace(plain.model)
    assert not search.rank(search.judge.evaluate_weights(brittle, plain, 0)).is_unproven

    def failing_elsewhere(model, batch):
        outputs = fake_quantised(model, batch)
        return (
            [1.1 * each for each in outputs] if model is brittle and batch is not search.samples.validate else outputs
        )

    monkeypatch.setattr("difftest.search.judge.fake_quantised", failing_elsewhere)
    assert search.rank(search.judge.evaluate_weights(brittle, plain, 0)).is_unproven


@pytest.fixture(scope="module")
def whole(search_of):
    return next(driver.candidates(search_of(residual()))).evaluation.cost


def test_tiles_do_not_break_the_flash_budget_for_a_budget_of_ram_that_they_miss(search_of, whole):
    def tried(flash_budget):
        bounds = Bounds(sqnr_db=(), sram_budget=1000, flash_budget=flash_budget)
        return next(driver.candidates(search_of(residual(), bounds)))

    assert "tiles" in tried(None).journal.kept
    assert tried(whole.file_bytes + 300).evaluation.cost.file_bytes <= whole.file_bytes + 300


def test_tiles_that_miss_the_bound_on_accuracy_are_not_taken(search_of, whole, monkeypatch):
    def lossy(model, batch):
        is_tiled = any(map(tiles.is_patch, model.graph.nodes))
        return [1.2 * each if is_tiled else each for each in fake_quantised(model, batch)]

    monkeypatch.setattr("difftest.search.judge.fake_quantised", lossy)
    bounds = Bounds(sqnr_db=(), sram_budget=whole.ram_bytes * 3 // 10)
    search = search_of(residual(), bounds, count=16, sliced=True, min_sqnr=20, disabled=("widen",))
    assert "tiles" not in next(driver.candidates(search)).journal.kept
    assert any("tiles" in each.journal.kept for each in search.proposed)


def scaled(graph):
    return graph.substitute({graph.outputs[0]: build.binary(ops.Mul, graph.outputs[0], 1.002)})


def test_a_tile_that_changes_the_function_does_not_pass_for_quantisation_noise(search_of, whole, monkeypatch):
    monkeypatch.setattr(tiles, "tiled", lambda graph, tiling: scaled(tiled(graph, tiling)))
    search = search_of(residual(), Bounds(sqnr_db=(), sram_budget=whole.ram_bytes * 3 // 10))
    assert "tiles" not in next(driver.candidates(search)).journal.kept
    assert Undone("tiles", "inexact") in search.undone


def test_nor_does_evening(search_of, monkeypatch):
    monkeypatch.setattr(precision, "evened", lambda graph, _: scaled(graph))
    search = search_of(dense(), Bounds(), count=64, are_real=True)
    assert "even_channels" not in next(driver.candidates(search)).journal.kept
    assert Undone("even channels", "inexact") in search.undone
