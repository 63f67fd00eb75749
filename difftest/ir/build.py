"""Constructors for nodes. They work out shapes, and leave out operators that would do nothing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from difftest.ir.graph import COMPARISONS, Node, Shape

NO_PADDING = (0, 0, 0, 0)


def const(value: Any, dtype: Any = None) -> Node:
    array = np.asarray(value, dtype)
    if array.dtype == np.float64:
        array = array.astype(np.float32)
    return Node("const", (), array.shape, {"value": array}, array.dtype.name)


def _floats(values: Any) -> np.ndarray | None:
    return None if values is None else np.ascontiguousarray(values, np.float32)


def _windows(
    sizes: Sequence[int], kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> list[int]:
    return [
        (size + padding[2 * axis] + padding[2 * axis + 1] - dilation[axis] * (kernel[axis] - 1) - 1) // stride[axis] + 1
        for axis, size in enumerate(sizes)
    ]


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
) -> Node:
    sizes = _windows(x.shape[1:-1], weight.shape[1:-1], stride, padding, dilation)
    attrs = _filter(weight, bias, groups, stride=stride, padding=padding, dilation=dilation)
    return Node("conv" if x.rank == 4 else "conv3d", (x,), (x.shape[0], *map(int, sizes), len(weight)), attrs)


def reconv(node: Node, x: Node | None = None, **changes: Any) -> Node:
    """A convolution like `node`, with another input or other attributes."""
    attrs = {name: value for name, value in node.attrs.items() if name != "hints"}
    made = conv(x or node.inputs[0], **{**attrs, **changes})
    made.origin = node.origin
    return made.hinted(**node.hints) if node.hints else made


def deconv(
    x: Node,
    weight: np.ndarray,
    bias: np.ndarray | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
) -> Node:
    sizes = [
        (x.shape[1 + a] - 1) * stride[a] + dilation[a] * (weight.shape[1 + a] - 1) + 1 - sum(padding[2 * a : 2 * a + 2])
        for a in range(2)
    ]
    attrs = _filter(weight, bias, groups, stride=stride, padding=padding, dilation=dilation)
    return Node("deconv", (x,), (x.shape[0], *sizes, len(weight)), attrs)


def linear(x: Node, weight: np.ndarray, bias: np.ndarray | None = None) -> Node:
    return Node("linear", (x,), (*x.shape[:-1], len(weight)), {"weight": _floats(weight), "bias": _floats(bias)})


def matmul(a: Node, b: Node) -> Node:
    a, b = _aligned(a, b)
    return Node("matmul", (a, b), (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


def pool(op: str, x: Node, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int] = NO_PADDING) -> Node:
    if tuple(kernel) == tuple(stride) == (1, 1):
        return x
    sizes = _windows(x.shape[1:3], kernel, stride, padding, (1, 1))
    attrs = {"kernel": tuple(kernel), "stride": tuple(stride), "padding": tuple(padding)}
    return Node(op, (x,), (x.shape[0], *sizes, x.shape[3]), attrs)


def resize(x: Node, size: Sequence[int], mode: str, align_corners: bool = False) -> Node:
    if tuple(size) == x.shape[1:3]:
        return x
    return Node("resize", (x,), (x.shape[0], *size, x.shape[3]), {"mode": mode, "align_corners": align_corners})


def unary(op: str, x: Node, **attrs: Any) -> Node:
    """Any operator that keeps its one input's shape."""
    return Node(op, (x,), x.shape, attrs, x.dtype)


def clamp(x: Node, low: float = -math.inf, high: float = math.inf) -> Node:
    return unary("clamp", x, low=float(low), high=float(high))


def affine(x: Node, scale: Any, shift: Any = 0.0) -> Node:
    scale, shift = (_floats(np.broadcast_to(values, x.shape[-1:])) for values in (scale, shift))
    return unary("affine", x, scale=scale, shift=shift)


def _aligned(*operands: Node) -> list[Node]:
    rank = max(operand.rank for operand in operands)
    return [reshape(operand, (1,) * (rank - operand.rank) + operand.shape) for operand in operands]


def binary(op: str, a: Node | Any, b: Node | Any) -> Node:
    left, right = _aligned(*(side if isinstance(side, Node) else const(side, np.float32) for side in (a, b)))
    shape = np.broadcast_shapes(left.shape, right.shape)
    return Node(op, (left, right), shape, {}, "bool" if op in COMPARISONS else left.dtype)


def where(condition: Node, a: Node, b: Node) -> Node:
    operands = _aligned(condition, a, b)
    return Node("where", tuple(operands), np.broadcast_shapes(*(operand.shape for operand in operands)), {}, a.dtype)


def reduce(op: str, x: Node, axes: Sequence[int]) -> Node:
    indexes = op in ("argmax", "argmin")
    kept = tuple(sorted(axis % x.rank for axis in axes if indexes or x.shape[axis] > 1))
    if not kept:
        return x
    shape = tuple(1 if axis in kept else size for axis, size in enumerate(x.shape))
    return Node(op, (x,), shape, {"axes": kept}, "int64" if indexes else x.dtype)


def reshape(x: Node, shape: Sequence[int]) -> Node:
    known = math.prod(size for size in shape if size != -1)
    full = tuple(x.size // known if size == -1 else int(size) for size in shape)
    if math.prod(full) != x.size:
        raise ValueError(f"cannot reshape {x} to {list(shape)}")
    if x.op == "const":
        return const(x["value"].reshape(full))
    if x.op == "reshape" and x.shape != full:
        x = x.inputs[0]
    return x if x.shape == full else Node("reshape", (x,), full, {}, x.dtype)


def permute(x: Node, order: Sequence[int]) -> Node:
    shape = tuple(x.shape[axis] for axis in order)
    if x.op == "const":
        return const(x["value"].transpose(order))
    if tuple(order) == tuple(range(x.rank)):
        return x
    return Node("permute", (x,), shape, {"order": tuple(int(axis) for axis in order)}, x.dtype)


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
    if x.op == "const":
        picks = (slice(a, a + (n - 1) * s + 1, s) for a, n, s in zip(starts, shape, strides, strict=True))
        return const(x["value"][tuple(picks)])
    if x.op == "slice":
        starts = [outer + inner * step for outer, inner, step in zip(x["starts"], starts, x["steps"], strict=True)]
        strides = [a * b if size > 1 else 1 for a, b, size in zip(x["steps"], strides, shape, strict=True)]
        x = x.inputs[0]
    return Node("slice", (x,), shape, {"starts": tuple(map(int, starts)), "steps": tuple(map(int, strides))}, x.dtype)


def narrow(x: Node, axis: int, start: int, size: int, step: int = 1) -> Node:
    starts, sizes, steps = [0] * x.rank, list(x.shape), [1] * x.rank
    starts[axis], sizes[axis], steps[axis] = start, size, step
    return window(x, starts, sizes, steps)


def pad(x: Node, pads: Sequence[Sequence[int]], mode: str = "constant", value: float = 0.0) -> Node:
    """Negative amounts crop."""
    cuts = [(max(-before, 0), max(-after, 0)) for before, after in pads]
    grown = tuple((int(max(before, 0)), int(max(after, 0))) for before, after in pads)
    if any(map(any, grown)):
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, grown, strict=True))
        x = Node("pad", (x,), shape, {"pads": grown, "mode": mode, "value": float(value)}, x.dtype)
    return window(x, [cut[0] for cut in cuts], [size - sum(cut) for size, cut in zip(x.shape, cuts, strict=True)])


def pad_image(x: Node, padding: Sequence[int], mode: str = "constant") -> Node:
    return pad(x, [(0, 0), padding[:2], padding[2:], (0, 0)], mode)


def concat(parts: Sequence[Node], axis: int) -> Node:
    if len(parts) == 1:
        return parts[0]
    first = parts[0]
    axis %= first.rank
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    return Node("concat", tuple(parts), shape, {"axis": axis}, first.dtype)


def flip(x: Node, axes: Sequence[int]) -> Node:
    kept = tuple(sorted(axis % x.rank for axis in axes if x.shape[axis] > 1))
    return unary("flip", x, axes=kept) if kept else x


def tile(x: Node, repeats: Sequence[int]) -> Node:
    shape = tuple(size * count for size, count in zip(x.shape, repeats, strict=True))
    return x if shape == x.shape else Node("tile", (x,), shape, {"repeats": tuple(repeats)}, x.dtype)
