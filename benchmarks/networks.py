"""The networks that are timed. Their weights are random."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import nn


def _chain(blocks: int) -> tuple[nn.Module, tuple[torch.Tensor]]:
    """The widths vary, so that one block's result seldom serves another."""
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


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first, self.second = nn.Conv2d(inputs, outputs, 3, stride, 1), nn.Conv2d(outputs, outputs, 3, 1, 1)
        self.skip = nn.Identity() if stride == 1 else nn.Conv2d(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.second(self.first(x).relu()) + self.skip(x)).relu()


def resnet18() -> tuple[nn.Module, tuple[torch.Tensor]]:
    blocks = [_Block(*ends) for ends in pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512])]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    model = nn.Sequential(nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *blocks, *head)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return model.eval(), (next(pictures()),)


def pictures() -> Iterator[torch.Tensor]:
    """Smooth and unlike each other, so that the search treats them as it would photographs."""
    for _ in range(200):
        layers = (nn.functional.interpolate(torch.randn(1, 3, n, n), 224, mode="bilinear") for n in (1, 4, 16, 64))
        yield torch.stack(list(layers)).mean(0)


def long_gru() -> tuple[nn.Module, tuple[torch.Tensor]]:
    return nn.GRU(32, 64, batch_first=True).eval(), (torch.randn(1, 100, 32),)
