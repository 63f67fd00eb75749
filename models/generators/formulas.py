"""Cases with no weights that take more than one call."""

import torch
from torch import Tensor
from torch.nn import functional


def scale_and_shift(x: Tensor) -> Tensor:
    return x * 0.5 + 1.25


def divide_by_constant(x: Tensor) -> Tensor:
    return x / 3


def one_minus(x: Tensor) -> Tensor:
    return 1 - x


def square(x: Tensor) -> Tensor:
    return x**2


def spelled_hardswish(x: Tensor) -> Tensor:
    return x * functional.relu6(x + 3) / 6


def choose_larger(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(x > y, x, y * 0.5)


def fill_negatives(x: Tensor) -> Tensor:
    return x.masked_fill(x < 0, -1.0)


def sum_as_mean(x: Tensor) -> Tensor:
    return x.sum((1, 2), keepdim=True) / (x.shape[1] * x.shape[2])


def max_values(x: Tensor, dim: int) -> Tensor:
    return x.max(dim).values


def crop(x: Tensor, border: int) -> Tensor:
    return x[..., border:-border, border:-border]


def every_other(x: Tensor) -> Tensor:
    return x[..., ::2, ::2]


def join(*parts: Tensor, dim: int) -> Tensor:
    return torch.cat(parts, dim)


def stack(*parts: Tensor, dim: int) -> Tensor:
    return torch.stack(parts, dim)


def gated_halves(x: Tensor) -> Tensor:
    value, gate = x.chunk(2, 1)
    return value.tanh() * gate.sigmoid()


def shuffle_channels(x: Tensor, groups: int) -> Tensor:
    return x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)


def sum_and_product(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return x + y, x * y


def slice_then_amax(x: Tensor) -> Tensor:
    """Vela 5.2.0 drops a slice that feeds a reduction."""
    return torch.amax(x[..., 1:, :-1], -1, keepdim=True)


def slice_then_mean(x: Tensor) -> Tensor:
    return x[..., 1:, :-1].mean(-1, keepdim=True)


def matmul_then_pad(a: Tensor, b: Tensor) -> Tensor:
    """Vela 5.2.0 writes a rank-4 product at the origin of the padded or joined tensor that it belongs in."""
    return functional.pad(a @ b, (1, 1, 1, 1))


def matmul_then_cat(a: Tensor, b: Tensor, column: Tensor) -> Tensor:
    return torch.cat([column, a @ b], -1)


def halves_multiplied(x: Tensor) -> Tensor:
    """Vela 5.2.0 ignores where in a larger tensor a product's operand lies."""
    first, second = x.chunk(2, 1)
    return first @ second


def upsampled_then_cat(x: Tensor, y: Tensor, factor: int) -> Tensor:
    return torch.cat([functional.interpolate(part, scale_factor=factor) for part in (x, y)], 1)


def gated_every_fourth(x: Tensor) -> Tensor:
    picked = x[..., ::4]
    return picked * picked[:, :1]


def beside_a_larger(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([x, y], 1), x.tanh()


def leaky_by_where(x: Tensor) -> Tensor:
    return torch.where(x > 0, x, 0.1 * x)


def negative_or_other(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(x <= 0, x, y)


def indices_transposed(x: Tensor) -> Tensor:
    return x.argmax(0).transpose(0, 1)


def crop_then_pool(x: Tensor) -> Tensor:
    return functional.max_pool2d(x[..., 7:14], 2)


def centred_sum(x: Tensor, y: Tensor) -> Tensor:
    return (x + y).mean(-2, keepdim=True) - x


def product_reflected(a: Tensor, b: Tensor) -> Tensor:
    return functional.pad(a @ b, (3, 1, 1, 1), mode="reflect")


def sum_beside_product(x: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return x + a, a @ b


def row_products(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).mean(-1)


def padded_minimum(x: Tensor) -> Tensor:
    return functional.pad(x, (0, 1, 0, 1)).amin(-2, keepdim=True)


def least_gate(x: Tensor) -> Tensor:
    return functional.hardsigmoid(x)[:, 1:11].amin(-1, keepdim=True)


def floor_then_matmul(a: Tensor, b: Tensor) -> Tensor:
    return a.floor() @ b


def rectified_beside(x: Tensor, y: Tensor) -> Tensor:
    return torch.cat([x.relu(), y], 1)


def joined_two_ways(x: Tensor, narrow: Tensor, wide: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([x, narrow], -1), torch.cat([x, wide, x], 1)


def shared_through_relu(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return x.transpose(1, 2), x.relu().maximum(y)


def read_beside_a_maximum(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return x.mean(-1), x.maximum(y)


def read_beside_a_relu6(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.mean(-1), x.clamp(0, 6)


def slice_clamped(x: Tensor) -> Tensor:
    return x[:, :, 1:-1, ::3, 8:].clamp(0.25, 4)


def sum_transposed(x: Tensor, y: Tensor) -> Tensor:
    return (x + y).permute(1, 2, 0)


def same_product_twice(a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([a @ b, a @ b], -1)


def operand_and_maximum(a: Tensor, b: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    return a @ b, b.maximum(offset - b)


def flat_and_transposed(x: Tensor) -> tuple[Tensor, Tensor]:
    rows = x.tanh().reshape(1, -1, 3)
    return rows, rows.transpose(1, 2).sigmoid()


def masked_by_an_input(scores: Tensor, hidden: Tensor) -> Tensor:
    return scores.masked_fill(hidden > 0.7, -1e9).softmax(-1)


def joined_then_parted(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    both = torch.cat([x, y], 1)
    return both[:, : x.shape[1]].tanh(), both[:, x.shape[1] :].abs()
