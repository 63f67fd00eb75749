"""A feature map as strided views of its region, worked out once and used on every run."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from difftest.execute.npu.memory import COMPUTED, UNWRITTEN, Memory
from difftest.execute.npu.operation import Box, Shape
from difftest.formats.commands import Command, bits, sign_extend
from difftest.formats.errors import Illegal, Unsupported

Bytes = tuple[int, tuple[int, ...], tuple[int, ...]]  # the first, then the shape and the strides of them all
BRICK = 16
MAX_ELEMENTS = 1 << 27


class Format(NamedTuple):
    """How the registers type the elements of IFM, IFM2 or OFM."""

    dtype: np.dtype
    zero_point: int

    @classmethod
    def of(cls, command: Command, name: str) -> "Format":
        precision = command[f"{name}_PRECISION"]
        signed, size = bits(precision, 0), 1 << bits(precision, 1 if name == "OFM" else 2, 2)
        zero_point = command[f"{name}_ZERO_POINT"]
        if size >= 4 and name != "OFM":
            zero_point = 0
        return cls(np.dtype(f"<{'i' if signed else 'u'}{size}"), sign_extend(zero_point, 16) if signed else zero_point)

    @property
    def peak(self) -> int:
        """The largest magnitude once the zero point is subtracted."""
        limits = np.iinfo(self.dtype)
        return max(limits.max - self.zero_point, self.zero_point - limits.min)


class _Piece(NamedTuple):
    """A part of the map with regular strides. Whole bricks have a fourth axis."""

    where: tuple[slice, slice, slice]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int

    def extent(self, itemsize: int) -> tuple[int, int]:
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.start + sum(min(r, 0) for r in reach), self.start + sum(max(r, 0) for r in reach) + itemsize


def _pieces(command: Command, name: str, shape: Shape, itemsize: int) -> Iterator[_Piece]:
    height, width, depth = shape
    stride_y, stride_x, stride_c = (sign_extend(command[f"{name}_STRIDE_{axis}"], 32) for axis in "YXC")
    layout = bits(command[f"{name}_PRECISION"], 6, 2)
    if layout > 1:
        raise Unsupported(f"{name} layout {layout} is not modelled")
    split_x = min(command[f"{name}_WIDTH0_M1"] + 1, width)
    for tile in range(4):
        right, lower = tile & 1, tile >> 1
        split_y = min(command[f"{name}_HEIGHT{right}_M1"] + 1, height)
        rows = slice(split_y, height) if lower else slice(0, split_y)
        columns = slice(split_x, width) if right else slice(0, split_x)
        area = (rows.stop - rows.start, columns.stop - columns.start)
        if 0 in area:
            continue
        base = command[f"{name}_BASE{tile}"]
        if layout == 0:
            yield _Piece((rows, columns, slice(None)), (*area, depth), (stride_y, stride_x, itemsize), base)
            continue
        bricks, rest = divmod(depth, BRICK)
        plane = (stride_y, BRICK * itemsize)
        if bricks:
            where = (rows, columns, slice(0, bricks * BRICK))
            yield _Piece(where, (*area, bricks, BRICK), (*plane, stride_c, itemsize), base)
        if rest:
            where = (rows, columns, slice(bricks * BRICK, depth))
            yield _Piece(where, (*area, rest), (*plane, itemsize), base + bricks * stride_c)


def spans(command: Command, name: str, shape: Shape, itemsize: int) -> list[tuple[int, int]]:
    """From the first byte of each regular part of a map to its last."""
    return [piece.extent(itemsize) for piece in _pieces(command, name, shape, itemsize)]


def regular_parts(command: Command, name: str, shape: Shape, itemsize: int) -> list[Bytes]:
    return [(x.start, (*x.shape, itemsize), (*x.strides, 1)) for x in _pieces(command, name, shape, itemsize)]


def addresses(command: Command, name: str, box: Box, itemsize: int) -> np.ndarray:
    """Of every byte in a part of a map."""
    y, x, c = np.ix_(*(np.arange(axis.start, axis.stop) for axis in box))
    stride_y, stride_x, stride_c = (sign_extend(command[f"{name}_STRIDE_{axis}"], 32) for axis in "YXC")
    width = command[f"{name}_WIDTH0_M1"] + 1
    right = x >= width
    height = np.where(right, command[f"{name}_HEIGHT1_M1"], command[f"{name}_HEIGHT0_M1"]) + 1
    lower = y >= height
    bases = np.array([command[f"{name}_BASE{tile}"] for tile in range(4)])
    along = c * itemsize
    if bits(command[f"{name}_PRECISION"], 6, 2):
        stride_x, along = BRICK * itemsize, c // BRICK * stride_c + c % BRICK * itemsize
    pixels = bases[right + 2 * lower] + (y - lower * height) * stride_y + (x - right * width) * stride_x
    return (pixels + along)[..., None] + np.arange(itemsize)


class FeatureMap:
    def __init__(self, command: Command, memory: Memory, name: str, shape: Shape) -> None:
        if min(shape) < 1 or shape[0] * shape[1] * shape[2] > MAX_ELEMENTS:
            raise Unsupported(f"an {name} of shape {list(shape)} is not modelled")
        self.name, self.shape, self.format = name, shape, Format.of(command, name)
        self._command, number = command, command[f"{name}_REGION"]
        self.region = memory.writable(number) if name == "OFM" else memory[number]
        dtype = self.format.dtype
        self._pieces = list(_pieces(command, name, shape, dtype.itemsize))
        starts, ends = zip(*(piece.extent(dtype.itemsize) for piece in self._pieces), strict=True)
        self._span = self.region.span(min(starts), max(ends) - min(starts))
        self._views: list[tuple[tuple[slice, ...], np.ndarray]] = [
            (piece.where, np.ndarray(piece.shape, dtype, self.region.data, piece.start, piece.strides))
            for piece in self._pieces
        ]

    def read_into(self, target: np.ndarray) -> None:
        """Fill `target` with the elements less the zero point."""
        for where, view in self._views:
            target[where].reshape(view.shape)[...] = view  # splitting the last axis never copies
        if self.format.zero_point:
            target -= self.format.zero_point

    def read(self) -> np.ndarray:
        values = np.empty(self.shape, np.int64)
        self.read_into(values)
        return values

    def write(self, values: np.ndarray) -> None:
        for where, view in self._views:
            view[...] = values[where].reshape(view.shape)

    def mark_written(self) -> None:
        for state in self._states():
            state[...] = COMPUTED

    def require_written(self, used: np.ndarray | None = None) -> None:
        """Check the pixels in the mask `used`, or all of them."""
        if all(state.all() for state in self._states()):
            return
        read = self._byte_addresses()
        if used is not None:
            read = read[used]
        missing = read[self.region.state[read] == UNWRITTEN]
        if missing.size:
            raise self.region.unwritten(f"its {self.name}", missing.size, read.size, int(missing[0]))

    def require_no_hazard(self, ofm: "FeatureMap", in_place: bool = True) -> None:
        """The hardware works block by block, so an OFM may at most replace its input in place, not straddle it."""
        if self.region is not ofm.region or self._span.stop <= ofm._span.start or ofm._span.stop <= self._span.start:
            return
        if self._pieces != ofm._pieces:
            read, written = self._byte_addresses(), ofm._byte_addresses()
            if not np.array_equal(read, written):
                if not np.isin(read, written, kind="table").any():
                    return
                if self.shape == ofm.shape and in_place and self._is_overrun(read, written):
                    raise Illegal(f"its OFM lies over rows of its {self.name} that only a later block reads")
                raise Unsupported(f"an OFM that partly overlaps its {self.name} is not modelled")
        if not in_place:
            raise Illegal(f"it writes over its {self.name} in place, which its later blocks still read")

    def _is_overrun(self, read: np.ndarray, written: np.ndarray) -> bool:
        """Rows of blocks run from the top down."""
        height = self._command["OFM_BLK_HEIGHT_M1"] + 1
        tops = range(height, len(read), height)
        return any(np.isin(read[top:], written[:top], kind="table").any() for top in tops)

    def _states(self) -> Iterator[np.ndarray]:
        size = self.format.dtype.itemsize
        for piece in self._pieces:
            yield np.ndarray((*piece.shape, size), np.uint8, self.region.state, piece.start, (*piece.strides, 1))

    def _byte_addresses(self) -> np.ndarray:
        rows, columns, depth = map(range, self.shape)
        return addresses(self._command, self.name, (rows, columns, depth), self.format.dtype.itemsize)
