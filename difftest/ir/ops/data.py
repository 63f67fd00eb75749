"""Operators that bring values in or move them about."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from difftest.ir.node import Node, operator
from difftest.ir.ops.traits import Movement, Selecting, Shuffle


@operator
class Input(Node):
    op = "input"
    unsigned: bool = False  # it arrives as uint8, which the NPU turns into int8
    is_converted_apart: bool = False  # by an operation of its own, even where its reader could take the bytes
    arity: ClassVar[int | None] = 0

    def shape_rule(self) -> Sequence[int]:
        return self.shape


@operator
class Const(Node):
    op = "const"
    arity: ClassVar[int | None] = 0
    value: np.ndarray

    def shape_rule(self) -> Sequence[int]:
        return self.value.shape

    def dtype_rule(self) -> str:
        return self.value.dtype.name


class Unsigned(Selecting):
    """An output's values, which the NPU turns from int8 into uint8."""

    op = "unsigned"


class FloatEnd(Node):
    """The values of an input or an output that stays in float, so that the CPU converts them."""

    op = "float_end"


class Reshape(Movement, Selecting):
    """To the node's own shape."""

    op = "reshape"

    def shape_rule(self) -> Sequence[int]:
        self.require(math.prod(self.shape) == self.inputs[0].size, "as many values as it has")
        return self.shape


@operator
class Permute(Movement, Selecting):
    op = "permute"
    order: tuple[int, ...]

    def shape_rule(self) -> Sequence[int]:
        self.require(sorted(self.order) == list(range(self.inputs[0].rank)), "each axis once")
        return [self.inputs[0].shape[axis] for axis in self.order]


@operator
class Slice(Movement, Selecting):
    """The sizes are the node's own shape."""

    op = "slice"
    starts: tuple[int, ...]
    steps: tuple[int, ...]

    def shape_rule(self) -> Sequence[int]:
        axes = zip(self.starts, self.steps, self.shape, self.inputs[0].shape, strict=True)
        self.require(all(0 <= at <= at + (count - 1) * step < size for at, step, count, size in axes), "to lie inside")
        return self.shape


@operator
class Pad(Selecting):
    op = "pad"
    pads: tuple[tuple[int, int], ...]  # before and after, for every axis
    mode: str  # "constant", "reflect" or "replicate"
    value: float

    def shape_rule(self) -> Sequence[int]:
        return [size + sum(pair) for size, pair in zip(self.inputs[0].shape, self.pads, strict=True)]


@operator
class Concat(Selecting):
    op = "concat"
    arity: ClassVar[int | None] = None
    axis: int

    def shape_rule(self) -> Sequence[int]:
        others = {(part.shape[: self.axis], part.shape[self.axis + 1 :], part.dtype) for part in self.inputs}
        self.require(len(others) == 1, "parts that differ only along its axis")
        [(before, after, _)] = others
        return *before, sum(part.shape[self.axis] for part in self.inputs), *after


@operator
class Flip(Movement, Selecting):
    op = "flip"
    axes: tuple[int, ...]


@operator
class Tile(Movement, Selecting):
    op = "tile"
    repeats: tuple[int, ...]

    def shape_rule(self) -> Sequence[int]:
        return [size * count for size, count in zip(self.inputs[0].shape, self.repeats, strict=True)]


@operator
class Resize(Selecting):
    """NHWC, to the node's own shape."""

    op = "resize"
    mode: str  # "nearest", which rounds down, or "bilinear"
    align_corners: bool

    def shape_rule(self) -> Sequence[int]:
        return self.inputs[0].shape[0], *self.shape[1:3], self.inputs[0].shape[3]


class Spread(Selecting):
    """An image with zeros between its rows and between its columns."""

    op = "spread"

    def shape_rule(self) -> Sequence[int]:
        batch, height, width, channels = self.inputs[0].shape
        return batch, 2 * height - 1, 2 * width - 1, channels


class DepthToSpace(Shuffle):
    op = "depth_to_space"

    def shape_rule(self) -> Sequence[int]:
        batch, height, width, channels = self.inputs[0].shape
        return batch, height * self.block, width * self.block, channels // self.block**2


class SpaceToDepth(Shuffle):
    op = "space_to_depth"

    def shape_rule(self) -> Sequence[int]:
        batch, height, width, channels = self.inputs[0].shape
        return batch, height // self.block, width // self.block, channels * self.block**2


@operator
class Gather(Node):
    """Takes values and indices, as numpy.take does."""

    op = "gather"
    arity: ClassVar[int | None] = 2
    axis: int

    def shape_rule(self) -> Sequence[int]:
        x, indices = self.inputs
        return *x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]


@dataclass(frozen=True)
class Operand:
    """The place of an input among an opaque operator's arguments."""

    index: int


@operator
class Opaque(Node):
    """A PyTorch operator that has no plain form."""

    op = "opaque"
    arity: ClassVar[int | None] = None
    name: str
    call: bytes  # its pickled arguments, and which of its results this is

    def shape_rule(self) -> Sequence[int]:
        return self.shape
