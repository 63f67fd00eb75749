"""Layers are merged where that is quicker, and only where the merged weights add no noise."""

from dataclasses import replace

import numpy as np
import pytest

from difftest.ir import build, ops
from difftest.ir.encoding import Encoding
from difftest.ir.evaluate import run
from difftest.ir.feedback import has_feedback
from difftest.ir.graph import Graph
from difftest.ir.node import Request
from difftest.numerics.score import score
from difftest.passes import PASSES
from difftest.quantise.calibrate import Calibration
from difftest.quantise.given import rounded
from difftest.quantise.joins import unshared_joins
from difftest.quantise.open_ranges import with_open_ranges
from difftest.quantise.ranges import USUAL
from difftest.quantise.simulate import simulate
from difftest.search import driver

RNG = np.random.default_rng(0)


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape) / np.prod(shape[1:]) ** 0.5


def block(gain):
    """A skip beside a branch that is `gain` times as strong."""
    start = ops.Input((), (1, 16, 16, 8))
    x = build.conv(start, weights(16, 1, 1, 8))
    wide = build.clamp(build.conv(x, weights(48, 3, 3, 16), padding=(1, 1, 1, 1)), 0)
    return Graph.of([start], [build.binary(ops.Add, x, build.conv(wide, gain * weights(16, 1, 1, 48)))])


def test_a_skip_is_merged_unless_it_would_round_the_weights_beside_it_away(search_of):
    even, faint = (next(driver.candidates(search_of(block(gain)))).journal for gain in (3, 0.1))
    assert "merge_skips" in even.kept
    assert "merge_skips" not in faint.kept
    assert any("dB of noise" in str(why) for (name, _), why in faint.declined.items() if name == "merge_skips")


def joined(unshared=True, padding=(0, 0, 0, 0)):
    """Its parts differ a hundredfold, and in their zero points, and the weights even them out."""
    a, b = ops.Input((), (1, 6, 6, 4)), ops.Input((), (1, 6, 6, 4))
    both = build.concat([build.clamp(a, 0), b], 3).asking(Request(unshared=unshared))
    graph = Graph.of([a, b], [build.conv(both, weights(8, 2, 2, 8) * np.repeat([100, 1], 4), padding=padding)])
    return graph, [RNG.normal(size=(8, *a.shape)).astype(np.float32) * gain for gain in (0.01, 1)]


def test_the_parts_of_an_unshared_join_keep_their_own_steps():
    def figure(graph, inputs):
        return score(run(graph, inputs), simulate(Calibration(graph, inputs).quantise(USUAL), inputs)).sqnr_db

    assert figure(*joined()) > 33 > 15 > figure(*joined(unshared=False))


def test_a_padded_reader_makes_them_share_a_zero_point():
    graph, inputs = joined(padding=(1, 0, 1, 0))
    model = Calibration(graph, inputs).quantise(USUAL)
    assert unshared_joins(graph) == {}
    assert len({model.encodings[x] for x in model.graph.inputs}) == 1


@pytest.mark.parametrize(
    ("encoding", "keeps_roundings", "is_opened"),
    [
        (Encoding(0.05, 0, 8), False, True),
        (Encoding(0.005, 0, 8), False, False),  # The samples reach its ends.
        (Encoding(0.05, -128, 8), False, False),  # a ReLU
        (Encoding(0.05, 0, 8), True, False),
    ],
)
def test_a_range_is_opened_only_if_it_never_limits(encoding, keeps_roundings, is_opened):
    x = ops.Input((), (1, 8, 8, 4))
    graph = Graph.of([x], [build.conv(rounded(build.conv(x, weights(4, 1, 1, 4)), encoding), weights(2, 1, 1, 4))])
    inputs = [RNG.normal(size=(4, *x.shape)).astype(np.float32)]
    clamp = with_open_ranges(replace(graph, keeps_roundings=keeps_roundings), inputs).outputs[0].inputs[0]
    assert (clamp.high == np.inf, clamp.request.encoding) == (is_opened, encoding)


def test_a_change_of_scale_before_a_layer_is_left_to_that_layer():
    x = ops.Input((), (1, 8, 8, 4), request=Request(encoding=Encoding(0.04, 0, 8)))
    graph = Graph.of([x], [build.conv(rounded(x, Encoding(0.05, 3, 8)), weights(2, 1, 1, 4))])
    opened = with_open_ranges(graph, [RNG.normal(size=(4, *x.shape)).astype(np.float32)])
    assert opened.outputs[0].inputs == opened.inputs


def test_a_channel_that_no_input_can_open_is_dead():
    x = ops.Input((), (1, 6, 6, 2), request=Request(encoding=Encoding(1 / 128, 0, 8)))
    first = build.clamp(build.conv(x, np.ones((3, 1, 1, 2))), 0)  # at most 2
    second = build.clamp(build.conv(first, np.ones((3, 3, 3, 1)), np.array([-18.1, -17, 0]), groups=3), 0)
    last = build.conv(second, np.ones((2, 1, 1, 3)))
    [dead_channels] = [each for each in PASSES if each.name == "dead_channels"]
    [narrowed] = dead_channels.rule(last, Graph.of([x], [last]))
    assert narrowed.inputs[0].inputs[0].bias.tolist() == [-17, 0]


def test_a_cache_has_no_feedback_and_a_recurrence_has():
    x, state = ops.Input((), (1, 1, 4)), ops.Input((), (1, 3, 4))
    shifted = build.narrow(build.concat([state, build.linear(x, weights(4, 4))], 1), 1, 1, 3)
    graphs = [replace(Graph.of([x, state], [y]), states=((1, 0),)) for y in (shifted, ops.Tanh((shifted,)))]
    assert list(map(has_feedback, graphs)) == [False, True]


@pytest.mark.parametrize(("scale", "is_copied"), [(0.003921568859, False), (0.00393, True)])
def test_an_input_is_not_requantised_for_the_last_digit_of_its_scale(scale, is_copied):
    x = ops.Input((), (1, 4, 4, 3), request=Request(encoding=Encoding(0.003921568394, -128, 8)))
    assert (rounded(x, Encoding(scale, -128, 8)) is not x) == is_copied
