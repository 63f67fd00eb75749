"""Pieces that several generators use."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Sizes = int | tuple[int, ...]


class Apply(nn.Module):
    """Calls `function` with the inputs, and with each named layer or tensor as a keyword argument."""

    def __init__(self, function: Callable[..., Any], **parts: nn.Module | Tensor) -> None:
        super().__init__()
        self.function = function
        self.part_names = list(parts)
        for name, part in parts.items():
            if isinstance(part, nn.Module):
                self.add_module(name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs, **{name: getattr(self, name) for name in self.part_names})


def unit(
    inputs: int,
    outputs: int,
    kernel: Sizes = 3,
    stride: int = 1,
    groups: int = 1,
    activation: str | None = "ReLU",
    padding: Sizes | None = None,
    dims: int = 2,
) -> nn.Sequential:
    """Convolution, batch norm and activation, unfused. The default padding keeps the size at stride 1."""
    if padding is None:
        padding = kernel // 2 if isinstance(kernel, int) else tuple(size // 2 for size in kernel)
    return nn.Sequential(
        getattr(nn, f"Conv{dims}d")(inputs, outputs, kernel, stride, padding, groups=groups, bias=False),
        getattr(nn, f"BatchNorm{dims}d")(outputs),
        *([getattr(nn, activation)()] if activation else []),
    )


def classifier(channels: int, classes: int, dims: int = 2) -> nn.Sequential:
    return nn.Sequential(getattr(nn, f"AdaptiveAvgPool{dims}d")(1), nn.Flatten(), nn.Linear(channels, classes))


def residual(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    """ResNet's basic block."""
    return Apply(
        lambda x, main, shortcut: torch.relu(main(x) + shortcut(x)),
        main=nn.Sequential(unit(inputs, outputs, stride=stride), unit(outputs, outputs, activation=None)),
        shortcut=nn.Identity() if inputs == outputs and stride == 1 else nn.Conv2d(inputs, outputs, 1, stride),
    )


def with_skip(*layers: nn.Module) -> nn.Module:
    return Apply(lambda x, body: x + body(x), body=nn.Sequential(*layers))


def squeeze_excite(channels: int, gate: str = "Hardsigmoid") -> nn.Module:
    narrow = channels // 4
    layers = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, narrow, 1), nn.ReLU(), nn.Conv2d(narrow, channels, 1)]
    return Apply(lambda x, gate: x * gate(x), gate=nn.Sequential(*layers, getattr(nn, gate)()))


def inverted_residual(
    inputs: int, wide: int, outputs: int, kernel: int, stride: int, activation: str, excite: bool = False
) -> nn.Module:
    """The block of MobileNetV2 and, with `excite`, of MobileNetV3."""
    layers = [
        *([unit(inputs, wide, 1, activation=activation)] if wide != inputs else []),
        unit(wide, wide, kernel, stride, groups=wide, activation=activation),
        *([squeeze_excite(wide)] if excite else []),
        unit(wide, outputs, 1, activation=None),
    ]
    return with_skip(*layers) if inputs == outputs and stride == 1 else nn.Sequential(*layers)


def self_attention(width: int, heads: int, causal: bool = False) -> nn.Module:
    def attend(x: Tensor, qkv: nn.Module, project: nn.Module) -> Tensor:
        parts = qkv(x).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*parts.unbind(), is_causal=causal)
        return project(mixed.transpose(1, 2).flatten(2))

    return Apply(attend, qkv=nn.Linear(width, 3 * width), project=nn.Linear(width, width))


def attention_pool(width: int, hidden: int = 16) -> nn.Module:
    """A weighted sum over time, scored by a linear layer with no bias."""
    return Apply(
        lambda x, score: (score(x).softmax(1) * x).sum(1),
        score=nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, 1, bias=False)),
    )
