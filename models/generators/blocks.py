"""Generators of one layer or a few. Each takes the shape of the first input."""

from typing import Any

import torch
from torch import Tensor, nn

from ..signals import Shape
from . import parts
from .parts import Apply, Sizes


def conv(
    shape: Shape,
    out: int,
    kernel: Sizes = 3,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    *,
    transposed: bool = False,
    norm: bool = False,
    activation: str | None = None,
    **options: Any,
) -> nn.Module:
    """A convolution over as many axes as `shape` has. `options` are PyTorch's: dilation, groups, bias and so on."""
    dims = len(shape) - 2
    layer = getattr(nn, f"Conv{'Transpose' if transposed else ''}{dims}d")
    return nn.Sequential(
        layer(shape[1], out, kernel, stride, padding, **options),
        *([getattr(nn, f"BatchNorm{dims}d")(out)] if norm else []),
        *([getattr(nn, activation)()] if activation else []),
    )


def deconv(shape: Shape, **options: Any) -> nn.Module:
    return conv(shape, transposed=True, **options)


def depthwise(shape: Shape, multiplier: int = 1, **options: Any) -> nn.Module:
    return conv(shape, shape[1] * multiplier, groups=shape[1], **options)


def chain(_shape: Shape, layers: list[tuple[Any, ...]]) -> nn.Module:
    """Layers of `torch.nn` in a row, each given as (class name, arguments...)."""
    return nn.Sequential(*(getattr(nn, name)(*arguments) for name, *arguments in layers))


def dilated_stack(shape: Shape, dilations: tuple[int, ...]) -> nn.Module:
    layers = nn.Sequential(*(conv(shape, shape[1], dilation=step, activation="ReLU") for step in dilations))
    return Apply(lambda x, layers: layers(x).mean(-1), layers=layers)


def trained_prelu(shape: Shape) -> nn.Module:
    prelu = nn.PReLU(shape[1])
    prelu.weight.uniform_(-0.1, 0.5)
    return nn.Sequential(prelu)


def activation_into_cat(shape: Shape, activation: str = "ReLU") -> nn.Module:
    return Apply(
        lambda x, plain, clipped: torch.cat([plain(x), clipped(x)], 1),
        plain=conv(shape, shape[1], padding=1),
        clipped=conv(shape, shape[1], padding=1, activation=activation),
    )


def parallel_convs(shape: Shape, out: int, kernels: tuple[int, ...]) -> nn.Module:
    return Apply(
        lambda x, branches: torch.cat([branch(x) for branch in branches], 1),
        branches=nn.ModuleList(conv(shape, out, size, padding=size // 2, activation="ReLU") for size in kernels),
    )


def normalise_then_conv(shape: Shape, out: int) -> nn.Module:
    return Apply(
        lambda x, mean, deviation, conv: conv((x - mean) / deviation),
        mean=torch.rand(shape[1], 1, 1),
        deviation=torch.rand(shape[1], 1, 1) + 0.5,
        conv=conv(shape, out),
    )


def conv_then_scale(shape: Shape, out: int) -> nn.Module:
    return Apply(
        lambda x, conv, gain, shift: conv(x) * gain + shift,
        conv=conv(shape, out, padding=1),
        gain=torch.rand(out, 1, 1) + 0.5,
        shift=torch.randn(out, 1, 1) * 0.3,
    )


def last_step(shape: Shape, out: int) -> nn.Module:
    """All but the last few steps of the convolutions are never read."""
    body = nn.Sequential(conv(shape, out, activation="ReLU"), nn.Conv1d(out, out, 3))
    return Apply(lambda x, body: body(x)[..., -1], body=body)


def residual(shape: Shape, out: int, stride: int = 1) -> nn.Module:
    return parts.residual(shape[1], out, stride)


def inverted_residual(shape: Shape, expansion: int) -> nn.Module:
    return parts.inverted_residual(shape[1], shape[1] * expansion, shape[1], 3, 1, "ReLU6")


def gated_detail(shape: Shape, out: int) -> nn.Module:
    """As in BiSeNet, a deep path gates a shallow one. Run first, it keeps the large input waiting."""
    context = [conv(shape, out, 3, 2, 1, activation="ReLU"), parts.inverted_residual(out, 6 * out, out, 3, 1, "ReLU6")]
    return Apply(
        lambda x, detail, context: detail(x) * context(x).sigmoid(),
        detail=conv(shape, out, 3, 2, 1),
        context=nn.Sequential(*context),
    )


def squeeze_excite(shape: Shape) -> nn.Module:
    return parts.squeeze_excite(shape[1], "Sigmoid")


def matrix_times_vector(shape: Shape) -> Apply:
    return Apply(lambda x, vector: x @ vector, vector=torch.randn(shape[-1]) / shape[-1] ** 0.5)


def fixed_mask(shape: Shape) -> nn.Module:
    return Apply(lambda x, mask: x.masked_fill(mask, 0.0), mask=torch.rand(shape[-2:]) < 0.3)


def causal_softmax(shape: Shape) -> nn.Module:
    future = torch.ones(shape[-2:], dtype=torch.bool).triu(1)
    return Apply(lambda x, future: x.masked_fill(future, -torch.inf).softmax(-1), future=future)


def self_attention(shape: Shape, heads: int, causal: bool = False) -> nn.Module:
    return parts.self_attention(shape[-1], heads, causal)


def multihead_attention(shape: Shape, heads: int) -> nn.Module:
    return Apply(
        lambda x, attention: attention(x, x, x, need_weights=False)[0],
        attention=nn.MultiheadAttention(shape[-1], heads, batch_first=True),
    )


def attention_pool(shape: Shape) -> nn.Module:
    return parts.attention_pool(shape[-1])


def recurrent(shape: Shape, cell: str, hidden: int, last_only: bool = False, **options: Any) -> nn.Module:
    """`cell` is RNN, GRU or LSTM. The input is (batch, steps, features)."""
    return Apply(
        lambda x, rnn: rnn(x)[0][:, -1] if last_only else rnn(x)[0],
        rnn=getattr(nn, cell)(shape[-1], hidden, batch_first=True, **options),
    )


def clamped_conv_beside_input(shape: Shape) -> nn.Module:
    return Apply(lambda x, conv: torch.cat([conv(x).clamp(0, 6), x], 3), conv=conv(shape, shape[1], 1, bias=False))


def time_major_conv(shape: Shape) -> nn.Module:
    """The input is (steps, batch, features)."""

    def mix(x: Tensor, conv: nn.Module, linear: nn.Module) -> Tensor:
        return conv(x.permute(1, 2, 0)).relu().permute(2, 0, 1) + linear(x)

    width = shape[-1]
    return Apply(mix, conv=nn.Conv1d(width, width, 3, padding=1), linear=nn.Linear(width, width))


def conv_into_rank5(shape: Shape, out: int) -> nn.Module:
    return Apply(
        lambda x, conv: conv(x).permute(0, 2, 3, 1).unflatten(3, (2, -1)).transpose(2, 3),
        conv=conv(shape, out, padding=1, activation="ReLU"),
    )


def sum_then_linear(shape: Shape, out: int) -> nn.Module:
    return Apply(lambda x, y, linear: linear(x + y), linear=nn.Linear(shape[-1], out))


def linear_beside_product(shape: Shape, out: int) -> nn.Module:
    return Apply(lambda a, b, linear: (linear(a), a @ b), linear=nn.Linear(shape[-1], out))


def tied_weights(shape: Shape, out: int) -> nn.Module:
    """Two layers with one weight and two biases, whose results share a scale."""

    def both(x: Tensor, first: nn.Conv2d, second: nn.Conv2d) -> Tensor:
        return torch.cat([first(x), nn.functional.conv2d(x, first.weight, second.bias)], 2)

    return Apply(both, first=nn.Conv2d(shape[1], out, 3), second=nn.Conv2d(shape[1], out, 1))


def mean_of_a_layer(shape: Shape, out: int) -> nn.Module:
    """The mean is far smaller than its terms, so their rounding shows in it."""
    layer = nn.Conv1d(shape[1], out, 3, padding=1, groups=shape[1], bias=False)
    return Apply(lambda x, layer: layer(x).mean((0, 1, 2), keepdim=True), layer=layer)


def before_and_after_relu(shape: Shape, out: int) -> nn.Module:
    return Apply(lambda x, linear: ((y := linear(x)), y.relu()), linear=nn.Linear(shape[-1], out))


def sum_of_halves(shape: Shape) -> nn.Module:
    half = shape[2] // 2
    return Apply(lambda x, mix: (y := mix(x))[:, :, half:] + y[:, :, :half], mix=conv(shape, shape[1], padding=1))


def magnitude_then_conv(shape: Shape, out: int) -> nn.Module:
    return Apply(lambda x, mix: mix(x.abs()), mix=conv(shape, out, kernel=1))


def linears_then_sum(shape: Shape, hidden: int, out: int) -> nn.Module:
    layers = nn.Sequential(nn.Linear(shape[-1], hidden), nn.Linear(hidden, out))
    return Apply(lambda x, layers: layers(x).sum(-1, keepdim=True), layers=layers)


def least_of_conv_into_cat(shape: Shape, out: int) -> nn.Module:
    layer = conv(shape, out, kernel=(2, 1), padding=(1, 0))
    return Apply(lambda x, y, layer: torch.cat([layer(x).amin(-1, keepdim=True), y], -1), layer=layer)


def channels_times_matrix(shape: Shape, out: int) -> nn.Module:
    return Apply(lambda x, y, mix: mix(x).exp() @ y, mix=conv(shape, out, kernel=1))


def decayed(shape: Shape, out: int) -> nn.Module:
    """Half of the hidden channels have no weights left, as after training with weight decay."""
    first = nn.Conv2d(shape[1], out, 3, padding=1)
    first.weight.data[::2] = 0
    return nn.Sequential(first, nn.ReLU(), nn.Conv2d(out, shape[1], 1))
