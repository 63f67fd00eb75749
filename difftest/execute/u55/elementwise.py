"""Elementwise operations, up to and including their scaling."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from difftest.execute.npu.feature_map import FeatureMap, Format
from difftest.execute.npu.kernel import Function
from difftest.execute.npu.memory import Memory
from difftest.execute.npu.scaling import Scale, leading_zeros, saturated, shift_amounts
from difftest.formats.commands import Command, bits, sign_extend
from difftest.formats.errors import Unsupported

_MODES = ("mul", "add", "sub", "min", "max", "leaky_relu", "abs", "clz", "shr", "shl")
_UNARY = ("leaky_relu", "abs", "clz")


class _Operand(NamedTuple):
    read: Callable[[], np.ndarray]
    peak: int


def _operand(command: Command, memory: Memory, ofm: FeatureMap, name: str) -> _Operand:
    broadcast = command["IFM2_BROADCAST"] if name == "IFM2" else 0
    if bits(broadcast, 7):
        dtype, zero_point = Format.of(command, name)
        scalar = command["IFM2_SCALAR"]
        value = (sign_extend(scalar, 16) if dtype.kind == "i" else scalar) - zero_point
        constant = np.full((1, 1, 1), value, np.int64)
        return _Operand(lambda: constant, abs(value))
    height, width, depth = (1 if bits(broadcast, axis) else size for axis, size in enumerate(ofm.shape))
    source = FeatureMap(command, memory, name, (height, width, depth))
    source.require_written()
    source.require_no_hazard(ofm)
    return _Operand(source.read, source.format.peak)


def _output_scale(command: Command, peak: int) -> Scale:
    wide_input = Format.of(command, "IFM").dtype.itemsize == 4
    multiplier = 1 if wide_input else command["OFM_SCALE"]
    if multiplier != 1 and Format.of(command, "OFM").dtype.itemsize == 4:
        raise Unsupported("an output multiplier with narrow input and 32-bit output is not modelled")
    return Scale(multiplier, command["OFM_SCALE_SHIFT"], bits(command["OFM_PRECISION"], 14, 2), peak)


def _addend_scales(command: Command, a_peak: int, b_peak: int) -> tuple[Function, Function, int]:
    """How add and sub bring A and B to one scale, and a bound on the result."""
    mode, a_scale = bits(command["IFM_PRECISION"], 8, 2), command["OPA_SCALE"]
    if mode == 0:
        a_factor, b_factor = bits(a_scale, 0, 16), bits(command["OPB_SCALE"], 0, 16)
        return (lambda a: a * a_factor), (lambda b: b * b_factor), a_peak * a_factor + b_peak * b_factor
    size = Format.of(command, "IFM").dtype.itemsize
    headroom = 20 if size == 1 else 15
    shift, peak = command["OPA_SCALE_SHIFT"] + headroom, max(a_peak, b_peak) << headroom
    if mode == 3 or size == 4 or shift > 63:
        raise Unsupported(f"operand scaling mode {mode} with shift {shift} on {8 * size}-bit input is not modelled")
    scale = Scale(a_scale, shift, bits(command["IFM_PRECISION"], 14, 2), peak)
    scaled, shifted = (lambda v: scale(v << headroom)), (lambda v: v << (headroom - 1))
    bound = (peak * a_scale >> shift) + 1 + peak
    return (scaled, shifted, bound) if mode == 1 else (shifted, scaled, bound)


def _unary(command: Command, mode: str, peak: int) -> Function:
    if mode == "clz":
        return leading_zeros
    scale = _output_scale(command, peak)
    if mode == "abs":
        return lambda a: scale(np.abs(a))
    return lambda a: np.where(a < 0, scale(a), a)


def _binary(command: Command, mode: str, a_peak: int, b_peak: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    if mode == "min":
        return np.minimum
    if mode == "max":
        return np.maximum
    if mode == "shl":
        return lambda a, b: a << shift_amounts(b, 31)
    if mode == "shr":
        rounding = bits(command["OFM_PRECISION"], 14, 2)
        return lambda a, b: Scale(1, shift_amounts(b, 63), rounding, a_peak)(a + np.zeros_like(b))
    if mode == "mul":
        scale = _output_scale(command, a_peak * b_peak)
        return lambda a, b: saturated(scale(a * b))
    scale_a, scale_b, peak = _addend_scales(command, a_peak, b_peak)
    scale, combine = _output_scale(command, peak), np.add if mode == "add" else np.subtract
    return lambda a, b: scale(combine(scale_a(a), scale_b(b)))


def elementwise(command: Command, memory: Memory, ofm: FeatureMap) -> Callable[[], np.ndarray]:
    if command.parameter >= len(_MODES):
        raise Unsupported(f"elementwise mode {command.parameter} is not modelled")
    if command["IFM_UPSCALE"]:
        raise Unsupported("upscaling in an elementwise operation is not modelled")
    mode = _MODES[command.parameter]
    a = _operand(command, memory, ofm, "IFM")
    if mode in _UNARY:
        unary = _unary(command, mode, a.peak)
        return lambda: unary(a.read())
    b = _operand(command, memory, ofm, "IFM2")
    if bits(command["IFM2_BROADCAST"], 6):
        a, b = b, a
    binary = _binary(command, mode, a.peak, b.peak)
    return lambda: binary(a.read(), b.read())
