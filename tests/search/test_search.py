"""The search on plain graphs, with the real Vela as its cost model."""

import numpy as np
import pytest

from difftest.backends.sketch import sketch
from difftest.backends.vela_pool import VELA
from difftest.ir import build, ops
from difftest.ir.evaluate import run
from difftest.ir.graph import Graph
from difftest.numerics.accuracy import Accuracy
from difftest.numerics.samples import Batch, Samples
from difftest.numerics.score import score
from difftest.numerics.slices import SliceScore
from difftest.passes import PASSES
from difftest.passes.base import Kind, Pass
from difftest.passes.required import legalised
from difftest.report import decisions
from difftest.search import driver, pricing
from difftest.search.goals import Bounds, Options
from difftest.search.greedy import Greedy
from difftest.search.objective import Cost, Evaluation, Fault, Objective
from difftest.search.pricing import Pricer
from difftest.search.steps import rewrite
from difftest.targets.target import Target

TARGET = Target.named("ethos-u55-128")
FREE = Bounds(sqnr_db=())


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.fixture
def best(search_of):
    return lambda graph, bounds=None, **options: next(driver.candidates(search_of(graph, bounds, **options)))


def stem():
    x = ops.Input((), (1, 32, 32, 3))
    return Graph.of([x], [build.conv(x, normal(16, 4, 4, 3), stride=(4, 4))])


def test_it_goes_past_what_merely_works_and_says_what_it_gained(best):
    plain, found = best(stem(), disabled=("fold_width", "fold_rows", "gather_taps")), best(stem())
    before, after = plain.evaluation.cost.cycles, found.evaluation.cost.cycles
    assert after < before / 10
    assert sum(each.cycles_saved for each in found.journal.kept.values()) == before - after


def test_memory_comes_before_cycles(best):
    budget = best(stem()).evaluation.cost.ram_bytes - 500
    assert best(stem(), Bounds(sqnr_db=(), sram_budget=budget)).evaluation.cost.ram_bytes <= budget


def test_memory_does_not_come_before_many_times_the_cycles():
    objective = Objective(Options(), Bounds(sram_bytes=5000, cycles=20_000))
    slightly_slow, slightly_large, very_slow = (
        objective.rank(Evaluation(Cost(0, *figures)))[:-1]
        for figures in ((25_000, 5000), (6000, 6000), (1_000_000, 5000))
    )
    assert slightly_slow < slightly_large < very_slow


def test_a_quantised_file_is_short_of_accuracy_only_beyond_the_sampling_error():
    def short_db(ours, theirs, keeps_ranges):
        signal = np.full((len(ours), 1), 100.0)
        reference = score([signal], [signal + np.sqrt(theirs)[:, None]])
        bounds = Bounds(sqnr_db=(reference.sqnr_db - 1,), noise=(tuple(theirs),))
        accuracy = Accuracy(score([signal], [signal + np.sqrt(ours)[:, None]]), [], [])
        objective = Objective(Options(), bounds, keeps_reference_ranges=keeps_ranges)
        return objective.rank(Evaluation(Cost(0), accuracy)).short_of_parity_db

    even, one_unlucky = np.ones(8), np.array([1.0] * 7 + [9])
    assert short_db(one_unlucky, even, keeps_ranges=True) == 0
    assert short_db(one_unlucky, even, keeps_ranges=False) == short_db(2 * even, even, keeps_ranges=True) == 2


def test_a_state_that_nothing_mends_does_not_hide_a_loss_in_the_outputs():
    def shortfall(*figures):
        own, state = (SliceScore("", at, 1, 1.0, db, db, db, np.ones(1), np.ones(1)) for at, db in enumerate(figures))
        accuracy = Accuracy(score([np.ones((1, 1))], [np.ones((1, 1))]), [own], [state])
        return Objective(Options(), Bounds(), good_db=30).shortfall(accuracy)

    assert shortfall(30, -10) < shortfall(12, -10)


def test_a_rewrite_that_does_not_pay_is_declined_with_both_figures(best):
    x = ops.Input((), (1, 16, 16, 24))
    declined = decisions.of_journal(best(Graph.of([x], [build.conv(x, normal(32, 3, 3, 24))])).journal)["declined"]
    assert [entry["reason"][:20] for entry in declined if entry["name"] == "fold_width"] == ["no gain: Vela counts"]


def test_vela_is_told_to_give_back_sram_that_only_held_weights(search_of):
    x = ops.Input((), (1, 16, 16, 32))
    graph = Graph.of([x], [build.conv(x, normal(64, 3, 3, 32), padding=(1, 1, 1, 1))])
    search = search_of(graph, Bounds(sqnr_db=(), sram_bytes=30_000))
    roomy = search.judge.evaluate(graph, TARGET, search.journal)
    [limited] = rewrite.rescheduled(search, roomy)
    assert limited.evaluation.cost.sram_bytes <= 30_000 < roomy.evaluation.cost.sram_bytes


def test_accuracy_is_bought_only_when_it_is_short(best):
    x, y = (ops.Input((), (1, 8, 8, 8)) for _ in range(2))
    graph = Graph.of([x, y], [build.concat([x, build.binary(ops.Mul, y, 100.0)], 3), build.unary(ops.Tanh, x)])
    plain, sharp = best(graph), best(graph, Bounds(sqnr_db=(30, 30)))
    assert plain.accuracy.score.each_db[1] < 15
    assert min(sharp.accuracy.score.each_db) > 30
    assert "separate_scales" in set(sharp.journal.kept) - set(plain.journal.kept)


def test_a_clamp_of_a_shared_tensor_gets_a_scale_that_holds_its_bounds(best):
    x = ops.Input((), (1, 8, 8, 8))
    graph = Graph.of([x], [build.clamp(x, 0, 0.05), build.binary(ops.Mul, x, 100.0)])
    plain, sharp = best(graph), best(graph, Bounds(sqnr_db=(25, 25)))
    assert plain.accuracy.score.each_db[0] < 20
    assert min(sharp.accuracy.score.each_db) > 25


def test_an_output_that_the_reference_ruins_is_not_ruined_too(best):
    x, y = (ops.Input((), (1, 8, 8, 16)) for _ in range(2))
    small = build.unary(ops.Tanh, x)
    graph = Graph.of([x, y], [small, build.binary(ops.Maximum, small, build.binary(ops.Mul, y, 100.0))])
    assert best(graph, Bounds(sqnr_db=(0.0, 0.0))).accuracy.score.each_db[0] > 35


@pytest.mark.parametrize(("outliers", "widens"), [(1, False), (6, True)])
def test_a_range_is_widened_for_several_clipped_samples_but_not_for_one(outliers, widens):
    x = ops.Input((), (1, 16))
    graph, calibration = Graph.of([x], [build.binary(ops.Mul, x, 2.0)]), normal(64, 1, 16)

    def scale(clipped):
        search = normal(32, 1, 16, seed=1).clip(-2, 2)
        search[:clipped, 0, 0] = calibration.max() + 1
        batches = [Batch([values], run(graph, [values])) for values in (calibration, search, search)]
        model, _ = driver.start(graph, Samples(*batches).for_search(), TARGET, Options(), FREE).judge.quantised(
            graph, None
        )
        return model.encodings[model.graph.inputs[0]].scale

    assert (scale(outliers) > scale(0)) == widens


def test_a_rewrite_that_changes_the_function_is_never_offered(search_of, monkeypatch):
    def halve(node, graph):
        return (
            [node.having(weight=node.weight / 2).having(folded=True)]
            if isinstance(node, ops.Conv) and not node.folded
            else []
        )

    monkeypatch.setattr(driver, "PASSES", [Pass("halve", "", Kind.FOLDS, halve), *PASSES])
    assert list(driver.candidates(search_of(stem()))) == []


def test_an_output_of_float_noise_does_not_bar_every_plan(best):
    x = ops.Input((), (1, 8, 13))
    normalised = ops.LayerNorm((x,), axes=1, eps=1e-5, weight=None, bias=None)
    plan = best(Graph.of([x], [build.reduce(ops.Mean, normalised, [2]), normalised]))
    assert plan.evaluation.cost.cpu_ops == 0
    assert plan.accuracy.score.each_db[1] > 25


def test_vela_is_never_asked_to_unroll_thousands_of_pixels(best, monkeypatch):
    def checked(model):
        graph = model.graph
        unrolled = [np.prod(node.shape[:3]) for node in graph.nodes if max(getattr(node, "stride", [1])) > 3]
        assert max(unrolled, default=0) <= 256
        return sketch(model)

    monkeypatch.setattr(pricing, "sketch", checked)
    x = ops.Input((), (1, 100, 200, 3))
    outputs = [build.conv(x, normal(8, 5, 5, 3), stride=(5, 5)), build.pool(ops.MaxPool, x, (7, 7), (5, 5))]
    assert best(Graph.of([x], outputs)).evaluation.cost.cpu_ops == 0


def test_a_crash_in_vela_is_one_bad_alternative_and_is_noted():
    pricer, x = Pricer(PASSES), ops.Input((), (1, 4, 4, 16))
    VELA.close()
    pricer.costs([Graph.of([x], [build.unary(ops.Sigmoid, x)])], TARGET)
    next(iter(VELA.children.values())).kill()
    crashed, priced = pricer.costs([stem(), Graph.of([x], [build.unary(ops.Tanh, x)])], TARGET)
    assert (crashed.fault, priced.fault, priced.cpu_ops) == (Fault.NO_PROGRAM, Fault.NONE, 0)
    assert "signal 9" in decisions.left_undone([], pricer.crashes)["search_limits"][0]


@pytest.mark.parametrize("count", [2, 20])
def test_repeated_layers_are_priced_once(search_of, count):
    x = y = ops.Input((), (1, 8, 8, 8))
    for seed in range(count):
        y = build.clamp(build.conv(y, normal(8, 3, 3, 8, seed=seed) / 6, padding=(1, 1, 1, 1)), 0)
    search = search_of(Graph.of([x], [y]))
    next(driver.candidates(search))
    assert len(search.pricer._known) < 60


def test_the_same_structure_with_other_weights_has_its_own_price():
    x, weight = ops.Input((), (1, 1, 1, 256)), normal(256, 1, 1, 256)
    spiky = weight * np.where(np.arange(256) == 0, 1000, 1).astype(np.float32)
    even, uneven = Pricer(PASSES).costs([Graph.of([x], [build.conv(x, each)]) for each in (weight, spiky)], TARGET)
    assert uneven.cycles < even.cycles / 2


def test_required_rewrites_that_never_end_are_an_error():
    endless = Pass("endless", "", Kind.AVOIDS, lambda node, _: [node.on(*node.inputs)] * isinstance(node, ops.Conv))
    with pytest.raises(RuntimeError, match="still change conv"):
        legalised(stem(), [endless])


def test_a_gain_in_one_count_of_cycles_may_not_be_a_loss_in_the_other():
    old = Cost(0, 1000, stream_cycles=1000)
    allows = Greedy(PASSES, Pricer(PASSES), TARGET, Objective(Options(), Bounds()))._allows
    assert allows(old, old._replace(cycles=500))
    assert not allows(old, old._replace(cycles=500, stream_cycles=1050))
    assert not allows(old, old._replace(cycles=1050, stream_cycles=500))
