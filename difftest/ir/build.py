"""Constructors for nodes. They work out shapes, and leave out operators that would do nothing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.ir import ops
from difftest.ir.node import Node, Shape

NO_PADDING = (0, 0, 0, 0)


def const(value: Any, dtype: Any = None) -> ops.Const:
    array = np.asarray(value, dtype)
    return ops.Const(value=array.astype(np.float32) if array.dtype == np.float64 else array)


def _floats(values: Any) -> Any:
    return None if values is None else np.ascontiguousarray(values, np.float32)


def _filter(weight: Any, bias: Any, groups: int, **geometry: Sequence[int]) -> dict[str, Any]:
    whole = {name: tuple(int(value) for value in values) for name, values in geometry.items()}
    return {"weight": _floats(weight), "bias": _floats(bias), "groups": int(groups), **whole}


def conv(
    x: Node,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = NO_PADDING,
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
) -> ops.Conv:
    return ops.Conv((x,), **_filter(weight, bias, groups, stride=stride, padding=padding, dilation=dilation))


def conv3d(
    x: Node, weight: np.ndarray, bias: np.ndarray | None, *geometry: Sequence[int], groups: int = 1
) -> ops.Conv3d:
    stride, padding, dilation = geometry
    return ops.Conv3d((x,), **_filter(weight, bias, groups, stride=stride, padding=padding, dilation=dilation))


def reconv(node: ops.Conv, x: Node | None = None, **changes: Any) -> ops.Conv:
    """A convolution like `node`, with another input or other attributes."""
    attributes = node.attributes() | changes
    folded = attributes.pop("folded")
    return replace(conv(x or node.inputs[0], **attributes), folded=folded, origin=node.origin, request=node.request)


def deconv(
    x: Node,
    weight: np.ndarray,
    bias: np.ndarray | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
) -> ops.Deconv:
    return ops.Deconv((x,), **_filter(weight, bias, groups, stride=stride, padding=padding, dilation=dilation))


def linear(x: Node, weight: np.ndarray, bias: np.ndarray | None = None) -> ops.Linear:
    return ops.Linear((x,), weight=_floats(weight), bias=_floats(bias))


def matmul(a: Node, b: Node) -> ops.Matmul:
    return ops.Matmul(_aligned(a, b))


def pool(
    kind: type[ops.Pool], x: Node, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int] = NO_PADDING
) -> Node:
    if tuple(kernel) == tuple(stride) == (1, 1):
        return x
    return kind((x,), kernel=tuple(kernel), stride=tuple(stride), padding=tuple(padding))


def resize(x: Node, size: Sequence[int], mode: str, align_corners: bool = False) -> Node:
    if tuple(size) == x.shape[1:3]:
        return x
    return ops.Resize((x,), (x.shape[0], *size, x.shape[3]), mode=mode, align_corners=align_corners)


def unary(kind: type[Node], x: Node) -> Node:
    return kind((x,))


def clamp(x: Node, low: float = -math.inf, high: float = math.inf) -> ops.Clamp:
    return ops.Clamp((x,), low=float(low), high=float(high))


def affine(x: Node, scale: Any, shift: Any = 0.0) -> ops.Affine:
    scale, shift = (_floats(np.broadcast_to(values, x.shape[-1:])) for values in (scale, shift))
    return ops.Affine((x,), scale=scale, shift=shift)


def _aligned(*operands: Node) -> tuple[Node, ...]:
    rank = max(operand.rank for operand in operands)
    return tuple(reshape(operand, (1,) * (rank - operand.rank) + operand.shape) for operand in operands)


def binary(kind: type[Node], a: Node | Any, b: Node | Any) -> Node:
    return kind(_aligned(*(side if isinstance(side, Node) else const(side, np.float32) for side in (a, b))))


def where(condition: Node, a: Node, b: Node) -> Node:
    return ops.Where(_aligned(condition, a, b))


def reduce(kind: type[ops.Reduction], x: Node, axes: Sequence[int]) -> Node:
    kept = tuple(sorted(axis % x.rank for axis in axes if issubclass(kind, ops.ExtremeIndex) or x.shape[axis] > 1))
    return kind((x,), axes=kept) if kept else x


def reshape(x: Node, shape: Sequence[int]) -> Node:
    known = math.prod(size for size in shape if size != -1)
    full = tuple(x.size // known if size == -1 else int(size) for size in shape)
    if math.prod(full) != x.size:
        raise ValueError(f"cannot reshape {x} to {list(shape)}")
    if isinstance(x, ops.Const):
        return const(x.value.reshape(full))
    if isinstance(x, ops.Reshape) and x.shape != full:
        x = x.inputs[0]
    return x if x.shape == full else ops.Reshape((x,), full)


def permute(x: Node, order: Sequence[int]) -> Node:
    if isinstance(x, ops.Const):
        return const(x.value.transpose(order))
    if tuple(order) == tuple(range(x.rank)):
        return x
    return ops.Permute((x,), order=tuple(map(int, order)))


def moves_data(shape: Shape, order: Sequence[int]) -> bool:
    """False where a permutation only moves axes of size 1, and so is a reshape."""
    moved = [axis for axis in order if shape[axis] > 1]
    return moved != sorted(moved)


def transpose(x: Node, order: Sequence[int]) -> Node:
    """A permutation, as a reshape where that is all it takes."""
    return permute(x, order) if moves_data(x.shape, order) else reshape(x, [x.shape[axis] for axis in order])


def inverse(order: Sequence[int]) -> Shape:
    return tuple(int(axis) for axis in np.argsort(order))


def window(x: Node, starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int] | None = None) -> Node:
    shape = tuple(int(size) for size in sizes)
    strides = [step if size > 1 else 1 for step, size in zip(steps or [1] * x.rank, shape, strict=True)]
    if shape == x.shape:
        return x
    if isinstance(x, ops.Const):
        picks = (slice(a, a + (n - 1) * s + 1, s) for a, n, s in zip(starts, shape, strides, strict=True))
        return const(x.value[tuple(picks)])
    if isinstance(x, ops.Slice):
        starts = [outer + inner * step for outer, inner, step in zip(x.starts, starts, x.steps, strict=True)]
        strides = [a * b if size > 1 else 1 for a, b, size in zip(x.steps, strides, shape, strict=True)]
        x = x.inputs[0]
    return ops.Slice((x,), shape, starts=tuple(map(int, starts)), steps=tuple(map(int, strides)))


def narrow(x: Node, axis: int, start: int, size: int, step: int = 1) -> Node:
    starts, sizes, steps = [0] * x.rank, list(x.shape), [1] * x.rank
    starts[axis], sizes[axis], steps[axis] = start, size, step
    return window(x, starts, sizes, steps)


def pad(x: Node, pads: Sequence[Sequence[int]], mode: str = "constant", value: float = 0.0) -> Node:
    """Negative amounts crop."""
    cuts = [(max(-before, 0), max(-after, 0)) for before, after in pads]
    grown = tuple((int(max(before, 0)), int(max(after, 0))) for before, after in pads)
    if any(map(any, grown)):
        x = ops.Pad((x,), pads=grown, mode=mode, value=float(value))
    return window(x, [cut[0] for cut in cuts], [size - sum(cut) for size, cut in zip(x.shape, cuts, strict=True)])


def pad_image(x: Node, padding: Sequence[int], mode: str = "constant") -> Node:
    return pad(x, [(0, 0), padding[:2], padding[2:], (0, 0)], mode)


def concat(parts: Sequence[Node], axis: int) -> Node:
    return parts[0] if len(parts) == 1 else ops.Concat(tuple(parts), axis=axis % parts[0].rank)


def flip(x: Node, axes: Sequence[int]) -> Node:
    kept = tuple(sorted(axis % x.rank for axis in axes if x.shape[axis] > 1))
    return ops.Flip((x,), axes=kept) if kept else x


def tile(x: Node, repeats: Sequence[int]) -> Node:
    return x if all(count == 1 for count in repeats) else ops.Tile((x,), repeats=tuple(map(int, repeats)))
