"""An operation as the Ethos-U85's registers give it."""

from collections.abc import Iterator
from typing import NamedTuple

from difftest.execute.npu.operation import Box, Operation, Shape, pieces
from difftest.formats.commands import Command, bits, sign_extend
from difftest.formats.errors import Illegal, Unsupported
from difftest.targets.npu import TABLE_SLOT, U85

IN_MEMORY, CHAINED, NOWHERE = 0, 2, 3  # where a feature map is kept
FROM_ZERO, FROM_PREVIOUS, FROM_IFM2 = 0, 1, 2  # where the accumulators start
AS_IT_IS = (0, 1, 2)
_ORDERS = {0: AS_IT_IS, 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}
_MICRO_BLOCKS = {0: (1, 1), 1: (1, 2), 2: (1, 4), 3: (2, 2), 4: (2, 4), 5: (4, 4)}
_TABLE_BYTES = {0: 0, 1: 256, 4: 256, 5: 512, 7: 1024, 8: 2048, 9: 2048, 10: 2048, 11: 2048}  # by function
_UNARY_MODES = (5, 6, 7, 36)
_NO_POOL, _SCALAR = 4, 8


class Steps(NamedTuple):
    """Along one axis of a resize, output `i` lies at `(i * step + offset) / unit` in an input of `size`."""

    unit: int
    step: int
    offset: int
    size: int

    def reach(self, outputs: int) -> int:
        """How many pixels so many outputs read, from the first."""
        return min(max((outputs - 1) * self.step + self.offset, 0) // self.unit + 2, self.size)


class U85Geometry(Operation):
    def __init__(self, command: Command, npu: U85) -> None:
        super().__init__(command)
        self._npu = npu
        self.is_product = self.kind == "convolution" and bool(command.parameter)  # IFM2 holds its weights.
        self.has_weights = self.has_weights and not self.is_product
        self.has_window = self.uses_array and not (self.kind == "pool" and command.parameter == _NO_POOL)
        self.is_binary = self.kind == "elementwise" and command.parameter not in _UNARY_MODES
        self.is_fast = self.has_weights and bool(bits(command["WEIGHT_FORMAT"], 0))
        self.is_sparse = self.has_weights and bool(bits(command["WEIGHT_FORMAT"], 4))
        accumulators = command["ACC_FORMAT"] if self.uses_array else 0
        self.sum_bits, self.sums_start = 48 if bits(accumulators, 0, 2) else 32, bits(accumulators, 4, 2)
        self.has_output = not bits(accumulators, 6)
        self.has_channel_scales = self.has_output and not bits(command["OFM_PRECISION"], 8)
        self.reversed_axis = bits(command["OFM_PRECISION"], 9, 2) - 1  # or -1
        if (order := _ORDERS.get(number := bits(command["OFM_PRECISION"], 11, 3))) is None:
            raise Illegal(f"OFM_PRECISION asks for transpose {number}, which is none of the six")
        self.order = order

    def storage(self, name: str) -> int:
        if (storage := bits(self.command[f"{name}_PRECISION"], 14, 2)) not in (IN_MEMORY, CHAINED, NOWHERE):
            raise Unsupported(f"an {name} in three rows of tiles is not modelled")
        return storage

    def is_scalar(self, name: str) -> bool:
        return self.kind == "elementwise" and self.command[f"{name}_BROADCAST"] == _SCALAR

    @property
    def is_stored(self) -> bool:
        return self.has_output and self.storage("OFM") == IN_MEMORY

    @property
    def is_chained(self) -> bool:
        return self.has_output and self.storage("OFM") == CHAINED

    @property
    def micro_block(self) -> Shape:
        area = _MICRO_BLOCKS.get(bits(self.command["ACC_FORMAT"], 8, 3))
        if (found := next((each for each in self._npu.micro_blocks if each[:2] == area), None)) is None:
            raise Illegal(f"ACC_FORMAT asks for a micro-block that the {self._npu.name} does not have")
        return found

    def steps(self, axis: int) -> Steps:
        """A resize has its input's size in the kernel's registers."""
        command, name = self.command, f"RESIZE_{'YX'[axis]}"
        unit, size = command[f"{name}_SCALE_N_M1"] + 1, command[f"KERNEL_{('HEIGHT', 'WIDTH')[axis]}_M1"] + 1
        step = bits(command[f"{name}_FIELDS"], 0, 4) * unit + bits(command[name], 0, 11)
        return Steps(unit, step, sign_extend(bits(command[f"{name}_OFFSET"], 0, 12), 12), size)

    def _inputs(self) -> dict[str, Shape]:
        if self.kind == "resize":
            return {"IFM": (self.steps(0).reach(self.ofm[0]), self.steps(1).reach(self.ofm[1]), self.ofm[2])}
        if self.kind == "elementwise":
            names = [name for name in ("IFM", "IFM2")[: 1 + self.is_binary] if not self.is_scalar(name)]
            return {name: self.broadcast_input(name) for name in names if self.storage(name) == IN_MEMORY}
        found = {"IFM": self.window_input} if self.has_window else {}
        if self.is_product:
            found["IFM2"] = 1, self.ofm[2], self.window_input[2]
        elif self.sums_start == FROM_IFM2:
            found["IFM2"] = self.ofm
        return found

    @property
    def table(self) -> range:
        """A table's number counts in units of its own size."""
        word = self.command["ACTIVATION"] if self.has_output else 0
        if (size := _TABLE_BYTES.get(function := bits(word, 0, 5))) is None:
            raise Unsupported(f"activation function {function} is not modelled")
        first, count = bits(word, 5, 3), size // TABLE_SLOT
        return range(first * count, (first + 1) * count)

    def weight_streams(self, cores: int) -> list[str]:
        """The fast decoder reads one stream for all the cores."""
        return [f"WEIGHT{core or ''}" for core in range(1 if self.is_fast else cores) if self.has_weights]

    def constants(self, cores: int) -> list[str]:
        weights = [name for name in self.weight_streams(cores) if self.command[f"{name}_LENGTH"]]
        return [*weights, "SCALE"] if self.has_channel_scales else weights

    @property
    def input_group(self) -> int:
        """It is in no register, but follows from them."""
        if self.part_kernel_first:
            return 16
        if self.is_sparse:
            return 128 if self.item_bytes("IFM") == 1 else 64
        is_deep = self._npu.macs <= 256 and self.micro_block[2] == 16
        return 32 if is_deep or self.item_bytes("IFM") == 4 else 64

    def as_stored(self, box: Box) -> Box:
        ranges = list(box)
        if (axis := self.reversed_axis) >= 0:
            ranges[axis] = range(self.ofm[axis] - box[axis].stop, self.ofm[axis] - box[axis].start)
        rows, columns, depth = (ranges[each] for each in self.order)
        return rows, columns, depth

    def read_first(self, name: str) -> Box:
        if self.kind != "resize" and (name == "IFM" or self.kind == "elementwise"):
            return super().read_first(name)
        rows, columns, depth = map(len, self.block_at(0))
        (rows, columns, depth), _ = next(self.read_for(name, (rows, columns, depth)))
        return range(rows), range(columns), range(depth)

    def read_for(self, name: str, block: Shape) -> Iterator[tuple[Shape, int]]:
        if self.kind == "resize":
            yield (self.steps(0).reach(block[0]), self.steps(1).reach(block[1]), block[2]), 1
        elif name == "IFM" or self.kind == "elementwise":
            yield from super().read_for(name, block)
        elif self.is_product:
            yield from (((1, block[2], size), count) for size, count in pieces(self.inputs[name][2], self.input_group))
        else:
            yield block, 1
