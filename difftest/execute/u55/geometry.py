"""What one operation's registers say of its shapes and its work. This touches no memory."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from difftest.formats.commands import Command, bits
from difftest.targets.npu import LARGEST_SUB_KERNEL, TABLE_SLOT

Shape = tuple[int, int, int]
Kind = Literal["convolution", "depthwise", "pool", "sum", "elementwise"]
_KINDS: dict[str, Kind] = {"NPU_OP_CONV": "convolution", "NPU_OP_DEPTHWISE": "depthwise", "NPU_OP_POOL": "pool"}
_REDUCE_SUM = 2
_UNARY_MODES = (5, 6, 7)
_FIRST_TABLE = 16
_FORCED_BYTES = {2: 1, 3: 1, 5: 2}  # of a table's index, by the clip type


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def pieces(whole: int, part: int) -> list[tuple[int, int]]:
    """The sizes into which `whole` is cut, each with how often it comes."""
    count, rest = divmod(whole, part)
    return [(length, times) for length, times in ((part, count), (rest, 1)) if length and times]


class Geometry:
    """Pairs are (rows, columns), and shapes (rows, columns, channels)."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self.kind: Kind = _KINDS.get(command.name, "elementwise")
        if self.kind == "pool" and command.parameter == _REDUCE_SUM:
            self.kind = "sum"
        self.ofm: Shape = (command["OFM_HEIGHT_M1"] + 1, command["OFM_WIDTH_M1"] + 1, command["OFM_DEPTH_M1"] + 1)
        self.block: Shape = (
            command["OFM_BLK_HEIGHT_M1"] + 1,
            command["OFM_BLK_WIDTH_M1"] + 1,
            command["OFM_BLK_DEPTH_M1"] + 1,
        )
        # An elementwise operation ignores what earlier ones left in the window's registers.
        window = command if self.kind != "elementwise" else Command(command.name, 0, 0, {})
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

    @cached_property
    def inputs(self) -> dict[str, Shape]:
        """The feature maps that are read from memory, by their registers' name."""
        rows, columns = (
            -(-((self.ofm[a] - 1) * self.stride[a] + self.reach[a] - sum(self.padding[a::2])) // self.upscale)
            for a in (0, 1)
        )
        found = {"IFM": (rows, columns, self.command["IFM_DEPTH_M1"] + 1 if self.mixes_channels else self.ofm[2])}
        broadcast = self.command["IFM2_BROADCAST"]
        if self.is_binary and not bits(broadcast, 7):
            rows, columns, depth = (1 if bits(broadcast, axis) else size for axis, size in enumerate(self.ofm))
            found["IFM2"] = (rows, columns, depth)
        return found

    @property
    def table(self) -> range:
        """The slots that its table fills, if it has one. A 16-bit table is 512 pairs of a base and a slope."""
        word, output_bytes = self.command["ACTIVATION"], self.item_bytes("OFM")
        if (first := bits(word, 0, 5) - _FIRST_TABLE) < 0:
            return range(0)
        size = 256 * output_bytes if _FORCED_BYTES.get(bits(word, 12, 3), output_bytes) == 1 else 2048
        return range(first, first + size // TABLE_SLOT)

    def shape_of(self, name: str) -> Shape:
        return self.ofm if name == "OFM" else self.inputs[name]

    def tiles_of(self, name: str) -> list[int]:
        """Those of the four that hold a part of a feature map."""
        (rows, columns, _), command = self.shape_of(name), self.command
        sides = (0, 1) if command[f"{name}_WIDTH0_M1"] + 1 < columns else (0,)
        return [*sides, *(2 + side for side in sides if command[f"{name}_HEIGHT{side}_M1"] + 1 < rows)]

    def constants(self, cores: int) -> list[str]:
        """The streams of weights and scales, by their registers' name. Each core has its own."""
        return [name + core for core in ("", "1")[:cores] for name in ("WEIGHT", "SCALE") if self.has_weights]

    @property
    def is_binary(self) -> bool:
        return self.kind == "elementwise" and self.command.parameter not in _UNARY_MODES

    @property
    def blocks(self) -> int:
        rows, columns, depths = (-(-size // part) for size, part in zip(self.ofm, self.block, strict=True))
        return rows * columns * depths

    @property
    def input_group(self) -> int:
        """How many input channels a convolution holds in the shared buffer at once."""
        return 16 if self.part_kernel_first or self.item_bytes("IFM") > 1 else 32

    def sub_kernels(self) -> Iterator[tuple[int, int, int]]:
        """The rows and columns of taps in each pass, and how many such passes there are."""
        rows, columns = (pieces(self.kernel[a], LARGEST_SUB_KERNEL // self.dilation[a]) for a in (0, 1))
        return ((height, width, across * down) for height, down in rows for width, across in columns)

    def input_extent(self, axis: int, outputs: int, taps: int) -> int:
        """The rows or columns that so many outputs read with so many taps."""
        return -(-((outputs - 1) * self.stride[axis] + (taps - 1) * self.dilation[axis] + 1) // self.upscale)
