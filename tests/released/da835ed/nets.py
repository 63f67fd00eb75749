import torch
from torch import nn


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(4, 8)
        self.register_buffer("memory", torch.full((1, 8), 0.25))

    def forward(self, x):
        self.memory.copy_(0.5 * self.memory + self.cell(x).tanh())
        return 2 * self.memory


def plain():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 4)).eval(), (
        torch.rand(1, 3, 4, 4),
    )


def counter():
    return Counter().eval(), (torch.randn(1, 4),)
