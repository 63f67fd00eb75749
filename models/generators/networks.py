"""Whole networks, written as PyTorch users write them: channels first, with batch norms unfused."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..signals import Shape
from .parts import Apply, attention_pool, classifier, inverted_residual, residual, self_attention, unit, with_skip


def crnn(shape: Shape, bidirectional: bool = False) -> nn.Module:
    """A ResNet front, a GRU along the width, then attention."""
    features = 64 if bidirectional else 32
    return Apply(
        lambda x, front, gru, pool, logits: logits(pool(gru(front(x).mean(2).transpose(1, 2))[0])),
        front=nn.Sequential(unit(shape[1], 16), residual(16, 16, 2), residual(16, 32, 2)),
        gru=nn.GRU(32, 32, batch_first=True, bidirectional=bidirectional),
        pool=attention_pool(features),
        logits=nn.Linear(features, 10),
    )


def mobilenetv2(shape: Shape, classes: int = 1000) -> nn.Module:
    layers, channels = (
        [unit(shape[1], 32, stride=2, activation="ReLU6"), inverted_residual(32, 32, 16, 3, 1, "ReLU6")],
        16,
    )
    for width, repeats, stride in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]:
        for step in [stride, *[1] * (repeats - 1)]:
            layers.append(inverted_residual(channels, 6 * channels, width, 3, step, "ReLU6"))
            channels = width
    return nn.Sequential(*layers, unit(channels, 1280, 1, activation="ReLU6"), classifier(1280, classes))


def mobilenetv3(shape: Shape) -> nn.Module:
    stages = [(16, 32, 16, 3, 2, "ReLU"), (16, 64, 24, 5, 2, "Hardswish"), (24, 96, 24, 5, 1, "Hardswish")]
    return nn.Sequential(
        unit(shape[1], 16, stride=2, activation="Hardswish"),
        *(inverted_residual(*stage, excite=True) for stage in stages),
        unit(24, 96, 1, activation="Hardswish"),
        classifier(96, 10),
    )


def unet(shape: Shape, width: int = 8, levels: int = 2) -> nn.Module:
    def descend(x: Tensor, encode: nn.Module, inner: nn.Module, up: nn.Module, decode: nn.Module) -> Tensor:
        skip = encode(x)
        return decode(torch.cat([up(inner(functional.max_pool2d(skip, 2))), skip], 1))

    def level(inputs: int, width: int, below: int) -> nn.Module:
        if not below:
            return unit(inputs, width)
        return Apply(
            descend,
            encode=unit(inputs, width),
            inner=level(width, 2 * width, below - 1),
            up=nn.ConvTranspose2d(2 * width, width, 2, 2),
            decode=unit(2 * width, width),
        )

    return nn.Sequential(level(shape[1], width, levels), nn.Conv2d(width, 2, 1))


class YoloNeck(nn.Module):
    """Takes a fine map and a coarse one of twice the channels, and gives a detection map for each."""

    def __init__(self, shape: Shape, predictions: int = 18) -> None:
        super().__init__()
        fine, silu = shape[1], partial(unit, activation="SiLU")
        coarse, half = 2 * fine, fine // 2
        self.pyramid_in, self.pyramid_out = silu(coarse, fine, 1), silu(4 * fine, coarse, 1)
        self.split, self.merge = silu(coarse + fine, fine, 1), silu(3 * half, fine, 1)
        self.bottleneck = with_skip(silu(half, half), silu(half, half))
        self.down, self.fuse = silu(fine, fine, stride=2), silu(fine + coarse, coarse, 1)
        self.fine_head, self.coarse_head = nn.Conv2d(fine, predictions, 1), nn.Conv2d(coarse, predictions, 1)

    def forward(self, fine: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        pyramid = [self.pyramid_in(coarse)]
        while len(pyramid) < 4:
            pyramid.append(functional.max_pool2d(pyramid[-1], 5, 1, 2))
        coarse = self.pyramid_out(torch.cat(pyramid, 1))
        kept, worked = self.split(torch.cat([functional.interpolate(coarse, scale_factor=2), fine], 1)).chunk(2, 1)
        fine = self.merge(torch.cat([kept, worked, self.bottleneck(worked)], 1))
        return self.fine_head(fine), self.coarse_head(self.fuse(torch.cat([self.down(fine), coarse], 1)))


def tcn(shape: Shape, width: int = 32, dilations: tuple[int, ...] = (1, 2, 4, 8)) -> nn.Module:
    """Each block is causal in both usual ways: by padding on the left, and by padding both sides and cropping."""

    def block(dilation: int) -> nn.Module:
        reach = 2 * dilation
        body = with_skip(
            nn.ConstantPad1d((reach, 0), 0.0),
            nn.Conv1d(width, width, 3, dilation=dilation),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Conv1d(width, width, 3, dilation=dilation, padding=reach),
            Apply(lambda x: x[..., :-reach].contiguous()),
            nn.BatchNorm1d(width),
            nn.ReLU(),
        )
        return nn.Sequential(body, nn.ReLU())

    last_step = Apply(lambda x: x[..., -1])
    return nn.Sequential(nn.Conv1d(shape[1], width, 1), *map(block, dilations), last_step, nn.Linear(width, 6))


def rawaudio(shape: Shape) -> nn.Module:
    return nn.Sequential(
        unit(shape[1], 16, 16, stride=8, padding=4, dims=1),
        nn.MaxPool1d(4),
        unit(16, 32, dims=1),
        nn.MaxPool1d(4),
        unit(32, 64, dims=1),
        classifier(64, 12, dims=1),
    )


def densenet(shape: Shape, growth: int = 12, depth: int = 4) -> nn.Module:
    def preactivate(channels: int) -> nn.Module:
        return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU())

    def grow(channels: int) -> nn.Module:
        last = nn.Conv2d(2 * growth, growth, 3, padding=1, bias=False)
        branch = nn.Sequential(preactivate(channels), unit(channels, 2 * growth, 1), last)
        return Apply(lambda x, branch: torch.cat([x, branch(x)], 1), branch=branch)

    widest = 16 + growth * depth
    return nn.Sequential(
        nn.Conv2d(shape[1], 16, 3, 2, 1),
        *map(grow, range(16, widest, growth)),
        preactivate(widest),
        nn.Conv2d(widest, widest // 2, 1, bias=False),
        nn.AvgPool2d(2),
        preactivate(widest // 2),
        classifier(widest // 2, 10),
    )


def vit(shape: Shape, patch: int = 8, width: int = 32, heads: int = 2) -> nn.Module:
    def embed(x: Tensor, patches: nn.Module, token: Tensor, positions: Tensor) -> Tensor:
        return torch.cat([token.expand(len(x), -1, -1), patches(x).flatten(2).transpose(1, 2)], 1) + positions

    tokens = 1 + (shape[2] // patch) * (shape[3] // patch)
    return nn.Sequential(
        Apply(
            embed,
            patches=nn.Conv2d(shape[1], width, patch, patch),
            token=torch.randn(1, 1, width) / 5,
            positions=torch.randn(1, tokens, width) / 5,
        ),
        with_skip(nn.LayerNorm(width), self_attention(width, heads)),
        with_skip(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)),
        nn.LayerNorm(width),
        Apply(lambda x: x[:, 0]),
        nn.Linear(width, 10),
    )
