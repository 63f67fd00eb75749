"""What every operation does last: add the zero point, clamp, and apply a table or a built-in function."""

import numpy as np

from difftest.execute.npu.feature_map import Format
from difftest.execute.npu.kernel import Function
from difftest.execute.npu.memory import SHRAM, Memory
from difftest.execute.npu.output import clamp_between, interpolated, limits_of, to_16_bits, within_32_bits
from difftest.formats.commands import Command, bits
from difftest.formats.errors import Unsupported

_NONE, _TANH, _SIGMOID, _FIRST_TABLE = 0, 3, 4, 16
_FORCED_CLIP: dict[int, np.dtype] = {2: np.dtype(np.uint8), 3: np.dtype(np.int8), 5: np.dtype(np.int16)}
_TABLE_AREA, _TABLE_SLOT = 2048, 256

# 65536 * sigmoid(i / 24), rounded. TFLite's int16 kernels, which the hardware follows, are one higher at these points.
_CURVE = np.rint(65536 / (1 + np.exp(-np.arange(256) / 24))).astype(np.int64)
_CURVE[[4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41]] += 1
_CURVE[[43, 44, 45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255]] += 1


def _interpolate(values: np.ndarray, fraction_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """The curve at |values| with the fraction bits kept, and where that lies past its end."""
    point, fraction = np.divmod(np.abs(values), 1 << fraction_bits)
    inside = np.minimum(point, 254)
    return (_CURVE[inside] << fraction_bits) + fraction * (_CURVE[inside + 1] - _CURVE[inside]), point > 254


def _sigmoid(values: np.ndarray) -> np.ndarray:
    curve, saturated = _interpolate(values, 9)
    upper = np.where(saturated, 32767, (curve + 512) >> 10)
    return np.where(values < 0, 32768 - upper, upper)


def _tanh(values: np.ndarray) -> np.ndarray:
    curve, saturated = _interpolate(values, 8)
    upper = np.where(saturated, 32767, (curve - (1 << 23) + 128) >> 8)
    return np.where(values < 0, -upper, upper)


def _table(memory: Memory, slot: int, index_type: np.dtype, output_type: np.dtype) -> np.ndarray:
    """The result for each value of `index_type`, from its least."""
    shram = memory[SHRAM]
    start = shram.data.size - _TABLE_AREA + slot * _TABLE_SLOT
    if index_type.itemsize == 1 and output_type.itemsize != 2:
        return np.frombuffer(shram.constant(start, 256 * output_type.itemsize, "its table"), output_type)
    if index_type.itemsize == output_type.itemsize == 2:
        return to_16_bits(interpolated(shram.constant(start, _TABLE_AREA, "its table"), 7))
    raise Unsupported(f"a table from {index_type} to {output_type} is not modelled")


def output_stage(command: Command, memory: Memory) -> Function:
    """From scaled int64 values, which it may overwrite, to the values stored."""
    output_type, zero_point = Format.of(command, "OFM")
    function, clip = bits(command["ACTIVATION"], 0, 5), bits(command["ACTIVATION"], 12, 3)
    if clip and clip not in _FORCED_CLIP:
        raise Unsupported(f"clip type {clip} is not modelled")
    clip_type = _FORCED_CLIP.get(clip, output_type)
    if clip_type.itemsize == 4:
        if function != _NONE:
            raise Unsupported(f"activation function {function} on unclipped 32-bit values is not modelled")
        return within_32_bits

    least, clamp = np.iinfo(clip_type).min, clamp_between(*limits_of(command, clip_type), zero_point)
    if function == _NONE:
        return clamp
    if function >= _FIRST_TABLE:
        table = _table(memory, function - _FIRST_TABLE, clip_type, output_type)
        return lambda values: table[clamp(values) - least]
    if function in (_TANH, _SIGMOID) and output_type == np.int16:
        curve = _tanh if function == _TANH else _sigmoid
        return lambda values: clamp(curve(values))
    raise Unsupported(f"activation function {function} with {output_type} output is not modelled")
