"""What one operation's registers say of its shapes and its work. This touches no memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import numpy as np

from difftest.formats.commands import Command, bits
from difftest.targets.npu import LARGEST_SUB_KERNEL

Shape = tuple[int, int, int]
Kind = Literal["convolution", "depthwise", "pool", "sum", "elementwise", "resize"]
Box = tuple[range, range, range]
_KINDS: dict[str, Kind] = {
    "NPU_OP_CONV": "convolution",
    "NPU_OP_DEPTHWISE": "depthwise",
    "NPU_OP_POOL": "pool",
    "NPU_OP_ELEMENTWISE": "elementwise",
    "NPU_OP_RESIZE": "resize",
}
_REDUCE_SUM = 2


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def pieces(whole: int, part: int) -> list[tuple[int, int]]:
    """The sizes into which `whole` is cut, each with how often it comes."""
    count, rest = divmod(whole, part)
    return [(length, times) for length, times in ((part, count), (rest, 1)) if length and times]


class Operation(ABC):
    """Pairs are (rows, columns), and shapes (rows, columns, channels)."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self.kind: Kind = _KINDS[command.name]
        if self.kind == "pool" and command.parameter == _REDUCE_SUM:
            self.kind = "sum"
        self.ofm: Shape = (command["OFM_HEIGHT_M1"] + 1, command["OFM_WIDTH_M1"] + 1, command["OFM_DEPTH_M1"] + 1)
        self.block: Shape = (
            command["OFM_BLK_HEIGHT_M1"] + 1,
            command["OFM_BLK_WIDTH_M1"] + 1,
            command["OFM_BLK_DEPTH_M1"] + 1,
        )
        self.uses_array = self.kind not in ("elementwise", "resize")
        # Any other operation ignores what earlier ones left in the window's registers.
        window = command if self.uses_array else Command(command.name, 0, 0, {})
        word = window["KERNEL_STRIDE"]
        self.stride = (1 + bits(word, 1) + 2 * bits(word, 9, 3), 1 + bits(word, 0) + 2 * bits(word, 6, 3))
        self.dilation = (1 + bits(word, 4), 1 + bits(word, 3))
        self.reach = (window["KERNEL_HEIGHT_M1"] + 1, window["KERNEL_WIDTH_M1"] + 1)
        self.kernel = (-(-self.reach[0] // self.dilation[0]), -(-self.reach[1] // self.dilation[1]))
        self.padding = tuple(window[f"IFM_PAD_{side}"] for side in ("TOP", "LEFT", "BOTTOM", "RIGHT"))
        self.upscale = 2 if window["IFM_UPSCALE"] else 1
        self.part_kernel_first = self.kind == "convolution" and bool(bits(word, 2))
        self.mixes_channels = self.kind in ("convolution", "sum")
        self.has_weights = self.kind in ("convolution", "depthwise")

    def item_bytes(self, name: str) -> int:
        return 1 << bits(self.command[f"{name}_PRECISION"], 1 if name == "OFM" else 2, 2)

    def is_bricked(self, name: str) -> bool:
        return bool(bits(self.command[f"{name}_PRECISION"], 6, 2))

    @property
    def window_input(self) -> Shape:
        """The part of the IFM that its windows reach."""
        rows, columns = (
            -(-((self.ofm[a] - 1) * self.stride[a] + self.reach[a] - sum(self.padding[a::2])) // self.upscale)
            for a in (0, 1)
        )
        return rows, columns, self.command["IFM_DEPTH_M1"] + 1 if self.mixes_channels else self.ofm[2]

    def broadcast_input(self, name: str) -> Shape:
        broadcast = self.command[f"{name}_BROADCAST"]
        rows, columns, depth = (1 if bits(broadcast, axis) else size for axis, size in enumerate(self.ofm))
        return rows, columns, depth

    @cached_property
    def inputs(self) -> dict[str, Shape]:
        """The feature maps that are read from memory, by their registers' name."""
        return self._inputs()

    @abstractmethod
    def _inputs(self) -> dict[str, Shape]: ...

    @property
    @abstractmethod
    def table(self) -> range:
        """The slots that its table fills, if it has one."""

    @abstractmethod
    def constants(self, cores: int) -> list[str]:
        """The streams of weights and scales, by their registers' name."""

    @property
    @abstractmethod
    def input_group(self) -> int:
        """How many input channels a convolution holds at once."""

    @property
    def is_stored(self) -> bool:
        """Whether its result goes to memory."""
        return True

    @property
    def is_chained(self) -> bool:
        """Whether the next operation takes its result block by block, so that the two are one job."""
        return False

    def as_stored(self, box: Box) -> Box:
        """Where a part of the result lies in the OFM."""
        return box

    def block_at(self, index: int) -> Box:
        """Blocks are made channels first, then across and then down."""
        counts = [-(-size // part) for size, part in zip(self.ofm, self.block, strict=True)]
        rows, columns, depth = (
            range(size)[at * part : (at + 1) * part]
            for size, part, at in zip(self.ofm, self.block, np.unravel_index(index, counts), strict=True)
        )
        return rows, columns, depth

    def read_first(self, name: str) -> Box:
        """For the first block, with the first sub-kernel and the first group of channels."""
        block, shape = self.block_at(0), self.inputs[name]

        def window(axis: int) -> range:
            last_tap = range(0, min(self.reach[axis], LARGEST_SUB_KERNEL), self.dilation[axis])[-1]
            last = block[axis][-1] * self.stride[axis] + last_tap - self.padding[axis]
            return range(min(last // self.upscale + 1, shape[axis]))

        depth = self.input_group if self.mixes_channels else len(block[2])
        return window(0), window(1), range(min(depth, shape[2]))

    def read_for(self, name: str, block: Shape) -> Iterator[tuple[Shape, int]]:
        """What one block of the result reads, with the margin that its neighbours read too, and how often."""
        whole = self.inputs[name]
        groups = pieces(whole[2], self.input_group) if self.mixes_channels else [(min(block[2], whole[2]), 1)]
        for *taps, passes in self.sub_kernels():
            rows, columns = (min(self.input_extent(axis, block[axis], taps[axis]), whole[axis]) for axis in (0, 1))
            yield from (((rows, columns, size), passes * count) for size, count in groups)

    def shape_of(self, name: str) -> Shape:
        if name != "OFM":
            return self.inputs[name]
        rows, columns, depth = map(len, self.as_stored((range(self.ofm[0]), range(self.ofm[1]), range(self.ofm[2]))))
        return rows, columns, depth

    def tiles_of(self, name: str) -> list[int]:
        """Those of the four that hold a part of a feature map."""
        (rows, columns, _), command = self.shape_of(name), self.command
        sides = (0, 1) if command[f"{name}_WIDTH0_M1"] + 1 < columns else (0,)
        return [*sides, *(2 + side for side in sides if command[f"{name}_HEIGHT{side}_M1"] + 1 < rows)]

    @property
    def blocks(self) -> int:
        rows, columns, depths = (-(-size // part) for size, part in zip(self.ofm, self.block, strict=True))
        return rows * columns * depths

    def sub_kernels(self) -> Iterator[tuple[int, int, int]]:
        """The rows and columns of taps in each pass, and how many such passes there are."""
        rows, columns = (pieces(self.kernel[a], LARGEST_SUB_KERNEL // self.dilation[a]) for a in (0, 1))
        return ((height, width, across * down) for height, down in rows for width, across in columns)

    def input_extent(self, axis: int, outputs: int, taps: int) -> int:
        """The rows or columns that so many outputs read with so many taps."""
        return -(-((outputs - 1) * self.stride[axis] + (taps - 1) * self.dilation[axis] + 1) // self.upscale)


def region_of(name: str) -> str:
    """The register that names the region of a feature map, or of weights or scales. The cores' streams share one."""
    return f"{name if name == 'IFM2' else name.rstrip('123')}_REGION"
