"""Two chains that differ only in depth. Their widths vary, so that one block's result seldom serves another."""

from itertools import pairwise

import torch
from torch import nn


def _chain(blocks: int) -> tuple[nn.Module, tuple[torch.Tensor]]:
    widths = [8 + 11 * index % 41 for index in range(blocks + 1)]
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        nn.init.kaiming_normal_(convolution.weight)  # The default would fade to nothing over 40 layers.
        layers += [convolution, nn.ReLU()]
    return nn.Sequential(*layers).eval(), (torch.randn(1, widths[0], 16, 16),)


def shallow() -> tuple[nn.Module, tuple[torch.Tensor]]:
    return _chain(4)


def deep() -> tuple[nn.Module, tuple[torch.Tensor]]:
    return _chain(40)
