"""Factories that try each way in which a program can meet its runtime."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, function, **buffers):
        super().__init__()
        self.function, self.first, self.second = function, nn.Linear(16, 200), nn.Linear(200, 16)
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def _net(function, *more_inputs, **buffers):
    return Net(function, **buffers).eval(), (torch.randn(2, 16), *more_inputs)


def plain():
    return _net(lambda m, x: m.second(m.first(x).relu()))


def returns_its_state():
    def step(m, x):
        hidden = m.second(m.first(x + m.hidden)).tanh()
        m.hidden.copy_(hidden)
        return hidden

    return _net(step, hidden=torch.linspace(-0.5, 0.5, 32).reshape(2, 16))


def delay_line():
    """One state is an input as it came, and the other is that state."""

    def step(m, x):
        result = m.first(x + m.last - m.before)
        m.before.copy_(m.last)
        m.last.copy_(x)
        return result

    return _net(step, last=torch.zeros(2, 16), before=torch.zeros(2, 16))


def cached_frames():
    """The last frames of a layer's result are kept, and the oldest is dropped."""

    def step(m, x):
        frames = torch.cat([m.frames, m.second(m.first(x).relu()).reshape(1, 32)])
        m.frames.copy_(frames[1:])
        return m.first(frames.reshape(-1, 16))

    return _net(step, frames=torch.zeros(12, 32))


def odd_outputs():
    """A repeated value, an input, a constant, and an input that nothing reads."""

    def forward(m, x, _unread):
        y = m.first(x)
        return y, y, x, m.table

    return _net(forward, torch.randn(2, 3), table=torch.arange(5.0))


def many_classes():
    return _net(lambda m, x: m.first(x).argmax(1))


def rounded_between():
    """The CPU works between two partitions, and a value outlives both."""

    def forward(m, x):
        hidden = m.first(x)
        return m.second(hidden.round()) + x, hidden

    return _net(forward)


def large_vocabulary():
    return _net(lambda m, x, words: m.table[words] + x, torch.tensor([1999, 0]), table=torch.randn(2000, 16))


def decisions():
    def forward(m, x):
        scores = m.first(x)
        best, worst = scores.argmax(1), scores.argmin(1)
        place = best * 999 // 20 + worst * 999 % 20  # too large for the NPU's 16 bits
        return best > worst, place, torch.where((best > 99)[:, None], x, -x), scores[:, :8] > 0

    return _net(forward)


def ranking():
    return _net(lambda m, x: m.first(x).topk(3)[0])
