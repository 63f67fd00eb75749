"""What every operation of an Ethos-U85 does last: add the zero point, clamp, and look up a table."""

import numpy as np

from difftest.execute.npu.feature_map import Format
from difftest.execute.npu.kernel import Function
from difftest.execute.npu.memory import SHRAM, Memory
from difftest.execute.npu.output import clamp_between, interpolated, limits_of, to_16_bits, within_32_bits
from difftest.execute.u85.geometry import U85Geometry
from difftest.formats.commands import bits
from difftest.formats.errors import Illegal
from difftest.targets.npu import TABLE_SLOT

_TANH, _SIGMOID = 10, 11
# The types of each table's index and of its result.
_TYPES = {1: "u1 u1", 4: "i1 i1", 5: "i1 i2", 7: "i1 i4", 8: "i2 i2", 9: "i2 i4", _TANH: "i2 i2", _SIGMOID: "i2 i2"}


def _curve(table: bytes, function: int) -> Function:
    """These two have more bits between their entries. The table holds the sigmoid less a half, and ties go outwards."""
    fraction_bits = 8 if function == _TANH else 9
    points = interpolated(table, fraction_bits).astype(np.int64)
    middle = len(points) // 2
    points[:middle] -= 1
    results = (points + 128) >> 8 if function == _TANH else (points + (1 << 24) + 512) >> 10
    return lambda values: results[np.clip(values, 1 - middle, middle - 1) + middle]


def output_stage(operation: U85Geometry, memory: Memory) -> Function:
    """From scaled int64 values, which it may overwrite, to the values stored."""
    command, slots = operation.command, operation.table
    output_type, zero_point = Format.of(command, "OFM")
    is_clamped = not bits(command["ACTIVATION"], 12)
    if not slots:
        if is_clamped:
            return clamp_between(*limits_of(command, output_type), zero_point)
        if output_type.itemsize == 4:
            return lambda values: within_32_bits(values + zero_point)
        return lambda values: (values + zero_point).astype(output_type)  # Unclamped, it keeps the low bits.

    function = bits(command["ACTIVATION"], 0, 5)
    index_type, result_type = map(np.dtype, _TYPES[function].split())
    if result_type != output_type:
        raise Illegal(f"ACTIVATION asks for a table that gives {result_type}, and the OFM is {output_type}")
    stored = memory[SHRAM].constant(slots.start * TABLE_SLOT, len(slots) * TABLE_SLOT, "its table")
    least, most = np.iinfo(index_type).min, np.iinfo(index_type).max
    clamp = clamp_between(*(limits_of(command, index_type) if is_clamped else (least, most)), zero_point)
    if function in (_TANH, _SIGMOID):
        curve = _curve(stored, function)
        return lambda values: clamp(curve(values))
    if index_type.itemsize == 1:
        table = np.frombuffer(stored, result_type)
    else:
        table = interpolated(stored, 7) if result_type.itemsize == 4 else to_16_bits(interpolated(stored, 7))
    return lambda values: table[clamp(values) - least]
