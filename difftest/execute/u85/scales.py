"""The Ethos-U85's scale registers, each of which has its own rounding."""

from difftest.execute.npu.scaling import DOUBLE, DOUBLE_UP, FLOOR, NATURAL, SYMMETRIC, TRUNCATE, Scale
from difftest.formats.commands import Command, bits
from difftest.formats.errors import Unsupported

_ROUNDINGS = (DOUBLE, NATURAL, DOUBLE_UP, SYMMETRIC, TRUNCATE, FLOOR)


def rounding_of(command: Command, name: str = "OFM") -> int:
    if (mode := bits(command[f"{name}_SCALE_FIELDS"], 13, 3)) >= len(_ROUNDINGS):
        raise Unsupported(f"rounding mode {mode} is not modelled")
    return _ROUNDINGS[mode]


def scale_of(command: Command, name: str, peak: int) -> Scale:
    earlier = bits(command[f"{name}_SCALE_FIELDS"], 6, 5)
    return Scale(command[f"{name}_SCALE"], command[f"{name}_SCALE_SHIFT"], rounding_of(command, name), peak, earlier)
