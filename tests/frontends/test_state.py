"""Models that carry state, from their samples to `difftest.load`."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import difftest
from difftest.frontends.program import from_factory
from difftest.frontends.state import with_explicit_state


def paired(model, example, given=()):
    made = with_explicit_state(from_factory((model, example)), given)
    return made.states, " ".join(made.warnings)


def zeros(count, size=8):
    return (torch.randn(1, 4), *(torch.zeros(1, size) for _ in range(count)))


def test_an_lstm_s_states_are_told_apart_in_either_order(net):
    def forward(m, x, h, c):
        h, c = m.cell(x, (h, c))
        return h.sum(1), c, h

    assert paired(net(forward, cell=nn.LSTMCell(4, 8)), zeros(2))[0] == ((1, 2), (2, 1))


def test_stacked_states_are_told_apart_by_what_they_feed(net):
    def forward(m, x, low, high):
        low = m.low(x, low)
        high = m.high(low, high)
        return high.sum(1), high, low

    assert paired(net(forward, low=nn.GRUCell(4, 8), high=nn.GRUCell(8, 8)), zeros(2))[0] == ((1, 2), (2, 1))


def test_states_that_could_pair_either_way_get_a_warning_until_they_are_named(net):
    model = net(lambda m, x, a, b: (x + 1, a + b + x, a - b))
    states, warning = paired(model, zeros(2, 4))
    assert (states, "--state IN=OUT" in warning) == ((), True)
    assert paired(model, zeros(2, 4), [("2", "1"), ("1", "2")]) == (((1, 2), (2, 1)), "")


def test_inputs_that_only_have_an_output_s_shape_are_no_state(net):
    assert paired(net(lambda m, a, b: (a + b, a * b)), (torch.randn(1, 4), torch.randn(1, 4))) == ((), "")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([("h", "1")], "the inputs are"),
        ([("1", "5")], "outputs 0 to 1"),
        ([("0", "1")], "but the output is"),
        ([("1", "1")] * 2, "twice"),
    ],
)
def test_a_wrong_pair_is_refused(net, given, message):
    with pytest.raises(difftest.InputError, match=message):
        paired(net(lambda m, x, h: (x + 1, m.cell(x, h)), cell=nn.GRUCell(4, 8)), zeros(1), given)


def test_a_plain_attribute_is_state_and_a_counter_is_not(net):
    def forward(m, x):
        m.calls += 1
        m.mean = 0.9 * m.mean + 0.1 * x
        return x - m.mean

    model = net(forward, calls=torch.zeros(()))
    model.mean = torch.zeros(1, 4)
    assert paired(model, zeros(0)) == (((1, 1),), "")


def test_state_with_no_first_value_gets_a_warning(net):
    def forward(m, x):
        m.h = m.cell(x, m.h)
        return m.h

    model = net(forward, cell=nn.GRUCell(4, 8))
    model.h = None
    assert "register_buffer" in paired(model, zeros(0))[1]


def test_samples_must_be_sequences(compiled, net):
    model = net(lambda m, x: m.h.add_(x) * 1, h=torch.zeros(1, 4))
    with pytest.raises(difftest.InputError, match=r"needs \[sequences, steps, 1, 4\]"):
        compiled(model, torch.randn(1, 4), calibration=np.ones((9, 3, 5), np.float32))


def test_single_steps_with_their_state_are_still_taken(compiled, net):
    model = net(lambda m, x, h: (x * 2, m.cell(x, h)), cell=nn.GRUCell(4, 8))
    record = compiled(model, zeros(1), calibration=(torch.randn(64, 4), torch.rand(64, 8) - 0.5))
    assert (record["io"]["state"], record["usable"]["ok"]) == ([[1, 1]], True)


def test_a_cache_and_a_gru_hold_in_closed_loop_beyond_the_calibrated_length(compiled, net, tmp_path):
    def forward(m, x):
        window = torch.cat([m.cache, x], 2)
        m.cache.copy_(window[..., -6:])
        m.h = m.cell(m.conv(window).relu().mean(2), m.h)
        return m.out(m.h)

    layers = {"conv": nn.Conv1d(8, 16, 7), "cell": nn.GRUCell(16, 24), "out": nn.Linear(24, 4)}
    model = net(forward, **layers, cache=torch.zeros(1, 8, 6), h=torch.full((1, 24), 0.25))
    record = compiled(
        model, torch.randn(1, 8, 4), calibration=torch.randn(16, 32, 1, 8, 4), reference=True, out=tmp_path
    )
    io, tuned = record["io"], record["legs"]["tuned"]
    assert (io["state"], tuned["cpu_ops"], record["legs"]["tflite"]["error"]) == ([[1, 1], [2, 2]], [], None)
    assert io["inputs"][1:] == io["outputs"][1:]

    program, frames, exact = difftest.load(tmp_path / "Net"), torch.randn(200, 1, 8, 4), copy.deepcopy(model)
    with torch.no_grad():
        want, got = (torch.cat([each(frame) for frame in frames]) for each in (exact, program))
    assert 10 * torch.log10(want.var() / (want - got).square().mean()) > 22

    program.reset()
    both = torch.stack([program(torch.cat([frame, -frame])) for frame in frames[:5]])
    assert torch.equal(both[:, 0], got[:5])
    with pytest.raises(difftest.InputError, match=r"call reset\(\)"):
        program(frames[0])
