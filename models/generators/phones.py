"""The blocks of networks that were made for phones."""

from torch import Tensor, nn

from ..signals import Shape
from . import parts
from .parts import Apply


def skip_block(shape: Shape, out: int, stride: int = 1, activation: str = "ReLU") -> nn.Module:
    """BlazeFace's, after a layer of its own."""

    def forward(x: Tensor, stem: nn.Module, body: nn.Module, after: nn.Module) -> Tensor:
        x = stem(x)
        skip = nn.functional.max_pool2d(x, stride) if stride > 1 else x
        return after(body(x) + (nn.functional.pad(skip, (0, 0, 0, 0, 0, out - depth)) if out > depth else skip))

    depth = shape[1]
    after = nn.PReLU(out) if activation == "PReLU" else getattr(nn, activation)()
    for slopes in after.parameters():
        slopes.uniform_(-0.1, 0.5)
    layers = parts.unit(depth, depth, 3, stride, depth, None), parts.unit(depth, out, 1, activation=None)
    return Apply(forward, stem=parts.unit(depth, depth, 1), body=nn.Sequential(*layers), after=after)


def sum_into_expansion(shape: Shape, out: int) -> nn.Module:
    """The end of one stage of a MobileNetV2, and the start of the next."""
    depth = shape[1]
    block = parts.inverted_residual(depth, 6 * depth, depth, 3, 1, "ReLU6")
    return nn.Sequential(block, parts.unit(depth, out, 1, activation="ReLU6"))


def pyramid_level(shape: Shape, out: int, mode: str = "bilinear") -> nn.Module:
    """A coarser map is enlarged and added to a lateral layer, as in MoveNet's neck."""

    def forward(x: Tensor, coarse: nn.Module, lateral: nn.Module, smooth: nn.Module) -> Tensor:
        return smooth(lateral(x) + nn.functional.interpolate(coarse(x), scale_factor=2, mode=mode))

    lateral, smooth = parts.unit(shape[1], out, 1, activation=None), parts.unit(out, out, 3, 1, out)
    return Apply(forward, coarse=parts.unit(shape[1], out, stride=2), lateral=lateral, smooth=smooth)


def repeated_border(shape: Shape, out: int) -> nn.Module:
    """A separable layer's result gets a border of its own edges, as before a bilinear resize."""
    separable = parts.unit(shape[1], shape[1], 3, 1, shape[1]), parts.unit(shape[1], out, 1)
    return nn.Sequential(*separable, nn.Conv2d(out, out, 3, padding=1, padding_mode="replicate", groups=out))


def two_class_map(shape: Shape) -> nn.Module:
    return nn.Sequential(parts.unit(shape[1], 16), nn.Conv2d(16, 2, 1), nn.Softmax(1))


def heavy_head(shape: Shape, out: int) -> nn.Module:
    """Its last layer waits for flash, and those before it for the MAC array."""
    layers = parts.unit(shape[1], 64, 1), parts.unit(64, 64, stride=2), parts.unit(64, 64)
    return nn.Sequential(*layers, parts.classifier(64, out))
