"""An operation as the Ethos-U55's registers give it."""

from difftest.execute.npu.operation import Operation, Shape
from difftest.formats.commands import bits
from difftest.targets.npu import TABLE_SLOT

_UNARY_MODES = (5, 6, 7)
_FIRST_TABLE = 16
_FORCED_BYTES = {2: 1, 3: 1, 5: 2}  # of a table's index, by the clip type


class Geometry(Operation):
    @property
    def is_binary(self) -> bool:
        return self.kind == "elementwise" and self.command.parameter not in _UNARY_MODES

    def _inputs(self) -> dict[str, Shape]:
        if self.is_binary and not bits(self.command["IFM2_BROADCAST"], 7):
            return {"IFM": self.window_input, "IFM2": self.broadcast_input("IFM2")}
        return {"IFM": self.window_input}

    @property
    def table(self) -> range:
        """A 16-bit table is 512 pairs of a base and a slope."""
        word, output_bytes = self.command["ACTIVATION"], self.item_bytes("OFM")
        if (first := bits(word, 0, 5) - _FIRST_TABLE) < 0:
            return range(0)
        size = 256 * output_bytes if _FORCED_BYTES.get(bits(word, 12, 3), output_bytes) == 1 else 2048
        return range(first, first + size // TABLE_SLOT)

    def constants(self, cores: int) -> list[str]:
        """Each core has its own."""
        return [name + core for core in ("", "1")[:cores] for name in ("WEIGHT", "SCALE") if self.has_weights]

    @property
    def input_group(self) -> int:
        return 16 if self.part_kernel_first or self.item_bytes("IFM") > 1 else 32
