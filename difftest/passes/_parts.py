"""Pieces that several passes build with."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request, Shape
from difftest.quantise.widths import rescaled, wide
from difftest.targets.legality import MOST_PADDING

N = TypeVar("N", bound=Node)
_MOST_RUNS = 24
_LARGEST_MATRIX = 1 << 18


def divisors(number: int) -> list[int]:
    small = [factor for factor in range(1, math.isqrt(number) + 1) if number % factor == 0]
    return sorted({*small, *(number // factor for factor in small)})


def grid(count: int) -> tuple[int, int]:
    """A height and width for `count` pixels, near to square, with an even width if there is one."""
    height = max(d for d in divisors(count) if d * d <= count and (count % 2 or count // d % 2 == 0))
    return height, count // height


def as_image(x: Node) -> Node:
    """The same rows of channels, at rank 4 with a batch of 1."""
    if x.rank >= 3 and math.prod(x.shape[:-3]) == 1:
        return build.reshape(x, (1, *x.shape[-3:]))
    channels = x.shape[-1] if x.rank else 1
    return build.reshape(x, (1, *grid(x.size // channels), channels))


def around(x: Node, first: int, last: int) -> Node:
    """[1, before, along, after], where the axes from `first` to `last` make the one in the middle."""
    return build.reshape(x, (1, math.prod(x.shape[:first]), math.prod(x.shape[first : last + 1]), -1))


def operand_shapes(node: Node, shape: Shape) -> list[Shape] | None:
    """Those with which an elementwise operator gives its result in `shape`, if its broadcasts allow that."""
    shapes = []
    for operand in node.inputs:
        try:
            view = np.reshape(np.broadcast_to(np.empty(operand.shape, np.int8), node.shape), shape, copy=False)
        except ValueError:
            return None
        shapes.append(tuple(size if stride else 1 for size, stride in zip(shape, view.strides, strict=True)))
    return shapes


def like(original: Node, made: N) -> N:
    """`made` with the request of the node whose values it computes."""
    if isinstance(original, ops.Conv) and isinstance(made, ops.Conv) and original.folded:
        made = made.having(folded=True)
    return made.asking(original.request) if original.request else made


def before_clamps(x: Node, graph: Graph) -> Node | None:
    """None if a tensor on the way has a second reader."""
    if graph.only_user(x) is None:
        return None
    return before_clamps(x.inputs[0], graph) if isinstance(x, ops.Clamp) else x


def clamped_like(x: Node, part: Node) -> Node:
    """`part`, with the clamps that `x` ends in."""
    return x.resized(part.shape, clamped_like(x.inputs[0], part)) if isinstance(x, ops.Clamp) else part


def rows_of(rows: slice | np.ndarray, **arrays: np.ndarray | None) -> dict[str, Any]:
    """Some output channels of a layer's attributes."""
    return {name: None if array is None else array[rows] for name, array in arrays.items()}


def copied(x: Node) -> Node:
    """The same values in the same scale, through the elementwise unit."""
    return build.binary(ops.Maximum, x, -np.inf)


def is_copy(x: Node) -> bool:
    return isinstance(x, ops.Maximum) and isinstance(x.inputs[1], ops.Const) and x.inputs[1].value.max() == -np.inf


def least_after(x: Node, bits: int = 8) -> Node:
    """Minus infinity, as a value that the compilers cannot have without reading a corner of `x`."""
    return build.binary(ops.Minimum, rescaled(build.window(x, [0] * x.rank, [1] * x.rank), bits), -np.inf)


def moving(conv: Node) -> Node:
    """Mark a convolution whose weights are a single 1 for each output, so that it keeps its input's scale."""
    return conv.asking(Request(selects=True))


def through_the_array(image: Node, stride: Sequence[int] = (1, 1)) -> Node:
    """The same values in the same scale, or every few of them, through the MAC array."""
    depth = image.shape[3]
    return moving(build.conv(image, np.ones((depth, 1, 1, 1)), stride=stride, groups=depth))


def total(terms: Sequence[Node]) -> Node:
    """A sum whose parts keep 16 bits."""
    return reduce(lambda a, b: build.binary(ops.Add, wide(a), wide(b)), terms)


def dense_weight(node: ops.Convolution) -> np.ndarray:
    """A grouped filter as an ordinary one, with zeros between the groups."""
    weight, groups = node.weight, node.groups
    grouped = weight.reshape(groups, -1, *weight.shape[1:])
    return np.einsum("go...i,gh->go...hi", grouped, np.eye(groups, dtype=np.float32)).reshape(*weight.shape[:-1], -1)


def spread(weight: np.ndarray, gaps: Sequence[int]) -> np.ndarray:
    """A filter whose taps lie `gaps` apart, with zeros between them."""
    height, width = ((size - 1) * gap + 1 for size, gap in zip(weight.shape[1:3], gaps, strict=True))
    result = np.zeros((len(weight), height, width, weight.shape[3]), np.float32)
    result[:, :: gaps[0], :: gaps[1]] = weight
    return result


def conv_at(
    x: Node,
    weight: np.ndarray,
    bias: np.ndarray | None,
    corner: Sequence[int],
    size: Sequence[int],
    stride: Sequence[int] = (1, 1),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
) -> ops.Conv:
    """A convolution with `size` outputs whose first window starts at `corner`. Beyond `x` lie zeros."""
    padding: list[int] = []
    outside = [(0, 0)] * 4
    for axis in range(2):
        reach = (weight.shape[1 + axis] - 1) * dilation[axis] + 1
        sides = -corner[axis], corner[axis] + (size[axis] - 1) * stride[axis] + reach - x.shape[1 + axis]
        # A window of padding alone is beyond the NPU. A zero tap or two mend that; more padding is made apart.
        if 0 < (zeros := -(-(max(sides) + 1 - reach) // dilation[axis])) <= 2 and min(sides) < reach:
            before, after = (zeros * (side == min(sides)) for side in sides)
            weight = np.pad(weight, [(before, after) if a == 1 + axis else (0, 0) for a in range(4)])
            reach += zeros * dilation[axis]
            sides = sides[0] + before * dilation[axis], sides[1] + after * dilation[axis]
        # Both compilers take a pad into a convolution that has none of its own, however wide it is.
        own = [
            min(side, most) if side > 0 and max(sides) < reach else 0
            for side, most in zip(sides, MOST_PADDING, strict=True)
        ]
        padding += own
        outside[1 + axis] = (sides[0] - own[0], sides[1] - own[1])
    stride = [step if count > 1 else 1 for step, count in zip(stride, size, strict=True)]
    dilation = [step if taps > 1 else 1 for step, taps in zip(dilation, weight.shape[1:3], strict=True)]
    return build.conv(build.pad(x, outside), weight, bias, stride, padding, dilation, groups)


def corner_of(node: ops.Windowed) -> tuple[int, int]:
    return -node.padding[0], -node.padding[2]


def along(x: Node, axis: int, apply: Callable[[Node], Node]) -> Node:
    """Apply an operator for the last axis to another one."""
    order = [*range(axis), *range(axis + 1, x.rank), axis]
    return build.transpose(apply(build.transpose(x, order)), build.inverse(order))


def interleave(rows: Sequence[Node], columns: int) -> Node:
    """One image from its row phases, each of which has its column phases along its channels."""
    batch, height, width, channels = rows[0].shape
    return build.reshape(build.concat(rows, 2), (batch, height * len(rows), width * columns, channels // columns))


def in_bands(length: int, count: int, step: int, band: Callable[[int, int], Node], axis: int = 1) -> Node:
    """An image made band by band, so that what one band needs on the way is small. `band` takes a start and a size."""
    size = -(-length // (count * step)) * step
    return build.concat([copied(band(start, min(size, length - start))) for start in range(0, length, size)], axis)


def runs_of(x: Node, axis: int, positions: np.ndarray) -> list[Node]:
    """The slices that, joined, hold `positions` along an axis."""
    breaks = [0, *(np.flatnonzero(np.diff(positions) != 1) + 1), len(positions)]
    return [build.narrow(x, axis, positions[start], stop - start) for start, stop in itertools.pairwise(breaks)]


def picked(x: Node, axis: int, positions: np.ndarray) -> list[Node]:
    """Ways to take `positions` along an axis; none if there are too many."""
    runs = runs_of(x, axis, positions)
    candidates = [build.concat(runs, axis)] if len(runs) <= _MOST_RUNS else []
    if len(runs) > 1 and len(positions) * x.shape[axis] <= _LARGEST_MATRIX:
        matrix = positions[:, None] == np.arange(x.shape[axis])
        candidates.append(along(x, axis, lambda last: moving(build.linear(last, matrix))))
    return candidates
