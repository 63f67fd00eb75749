"""The parts of the output unit that all the NPUs have: the clamp, and tables with lines between their entries."""

import numpy as np

from difftest.execute.npu.kernel import Function
from difftest.formats.commands import Command, sign_extend
from difftest.formats.errors import Unsupported


def within_32_bits(values: np.ndarray) -> np.ndarray:
    if values.min() < -(2**31) or values.max() >= 2**31:
        raise Unsupported("overflow of a 32-bit output is not modelled")
    return values


def limits_of(command: Command, dtype: np.dtype) -> tuple[int, int]:
    low, high = command["ACTIVATION_MIN"], command["ACTIVATION_MAX"]
    if dtype.kind == "i":
        low, high = sign_extend(low, 16), sign_extend(high, 16)
    return max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)


def clamp_between(low: int, high: int, zero_point: int) -> Function:
    """It adds the zero point first, and overwrites its argument."""

    def clamp(values: np.ndarray) -> np.ndarray:
        if zero_point:
            values += zero_point
        np.maximum(values, low, out=values)
        return np.minimum(values, high, out=values)

    return clamp


def interpolated(table: bytes, fraction_bits: int) -> np.ndarray:
    """Every point of a table of 512 bases and slopes, with its fraction bits kept."""
    pairs = np.frombuffer(table, "<i2").astype(np.int32)
    return ((pairs[0::2, None] << fraction_bits) + pairs[1::2, None] * np.arange(1 << fraction_bits)).ravel()


def to_16_bits(points: np.ndarray) -> np.ndarray:
    return np.clip((points + 64) >> 7, -32768, 32767).astype(np.int16)
