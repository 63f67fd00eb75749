"""The four architectures of MLPerf Tiny."""

from itertools import pairwise

from torch import nn

from ..signals import Shape
from .parts import classifier, residual, unit


def _separable(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(unit(inputs, inputs, stride=stride, groups=inputs), unit(inputs, outputs, 1))


def _probabilities(window: tuple[int, int], channels: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.AvgPool2d(window), nn.Flatten(), nn.Linear(channels, classes), nn.Softmax(-1))


def dscnn(shape: Shape, width: int = 64, depth: int = 4) -> nn.Module:
    """Keyword spotting."""
    _, channels, frames, bands = shape
    return nn.Sequential(
        unit(channels, width, (10, 4), stride=2, padding=(5, 1)),
        *(_separable(width, width) for _ in range(depth)),
        nn.Dropout(0.4),
        _probabilities((frames // 2 + 1, bands // 2), width, 12),
    )


def resnet8(shape: Shape) -> nn.Module:
    """Image classification."""
    stages = [residual(16, 16), residual(16, 32, 2), residual(32, 64, 2)]
    return nn.Sequential(unit(shape[1], 16), *stages, _probabilities((shape[2] // 4, shape[3] // 4), 64, 10))


def mobilenetv1(shape: Shape) -> nn.Module:
    """Visual wake words, at a quarter of the full width."""
    widths = [8, 16, 32, 32, 64, 64, *[128] * 6, 256, 256]
    stages = [_separable(a, b, 2 if b > a > widths[0] else 1) for a, b in pairwise(widths)]
    return nn.Sequential(unit(shape[1], widths[0], stride=2), *stages, classifier(widths[-1], 2))


def autoencoder(shape: Shape, width: int = 128, bottleneck: int = 8) -> nn.Module:
    """Anomaly detection."""
    widths = [shape[1], *[width] * 4, bottleneck, *[width] * 4]
    hidden = [nn.Sequential(nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU()) for a, b in pairwise(widths)]
    return nn.Sequential(*hidden, nn.Linear(width, shape[1]))
