"""The Ethos-U85's elementwise operations, up to and including their scaling."""

from collections.abc import Callable

import numpy as np

from difftest.execute.npu.feature_map import Format
from difftest.execute.npu.kernel import Compute, Function
from difftest.execute.npu.scaling import Scale, leading_zeros, saturated, shift_amounts
from difftest.execute.u85.geometry import U85Geometry
from difftest.execute.u85.scales import rounding_of, scale_of
from difftest.execute.u85.state import Chain
from difftest.formats.commands import Command, sign_extend
from difftest.formats.errors import Unsupported

Binary = Callable[[np.ndarray, np.ndarray], np.ndarray]
MUL, DIVIDE = 0, 11
_LEAKY_RELU, _SHIFT_RIGHT, _SHIFT_LEFT, _LOGICAL_RIGHT = 5, 8, 9, 10
_ANY_SIZE = 2**62  # of a value that has been scaled


def _compared(comparison: Binary) -> Binary:
    """True has all its bits set."""
    return lambda a, b: -comparison(a, b).astype(np.int64)


def _divided(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not b.all():
        raise Unsupported("a division by zero is not modelled")
    return np.abs(a) // np.abs(b) * np.sign(a) * np.sign(b)


_UNARY: dict[int, Function] = {6: np.abs, 7: leading_zeros, 36: np.invert}
_BINARY: dict[int, Binary] = {
    1: np.add,
    2: np.subtract,
    3: np.minimum,
    4: np.maximum,
    16: _compared(np.equal),
    17: _compared(np.not_equal),
    18: _compared(np.greater_equal),
    19: _compared(np.greater),
    33: np.bitwise_and,
    34: np.bitwise_or,
    35: np.bitwise_xor,
    42: lambda a, b: a & ~b,
}


def _operand(operation: U85Geometry, chain: Chain, name: str) -> Compute:
    command = operation.command
    if not operation.is_scalar(name):
        return chain.reader(operation, name)
    dtype, zero_point = Format.of(command, name)
    value = sign_extend(command["OP_SCALAR"], 32) if dtype.kind == "i" else command["OP_SCALAR"]
    return lambda: np.full((1, 1, 1), value - zero_point, np.int64)


def _input_scale(command: Command, name: str) -> Function:
    """A wider operand passes by it."""
    source = Format.of(command, name)
    return scale_of(command, name, source.peak) if source.dtype.itemsize <= 2 else lambda values: values


def _binary(command: Command) -> Binary:
    mode, (first, second) = command.parameter, (Format.of(command, name) for name in ("IFM", "IFM2"))
    if mode == MUL:
        multiplier = 1 if first.dtype.itemsize == 4 else command["OFM_SCALE"]
        scale = Scale(multiplier, command["OFM_SCALE_SHIFT"], rounding_of(command), first.peak * second.peak)
        return lambda a, b: saturated(scale(a * b))
    if mode == DIVIDE:
        return _divided
    if mode == _SHIFT_RIGHT:
        rounding = rounding_of(command)
        return lambda a, b: Scale(1, shift_amounts(b, 63), rounding, first.peak)(a + np.zeros_like(b))
    if mode == _SHIFT_LEFT:
        return lambda a, b: (a << shift_amounts(b, 31)).astype(np.int32).astype(np.int64)
    if mode == _LOGICAL_RIGHT:
        mask = (1 << 8 * first.dtype.itemsize) - 1
        return lambda a, b: ((a & mask) >> shift_amounts(b, 31)).astype(np.int32).astype(np.int64)
    if (combine := _BINARY.get(mode)) is None:
        raise Unsupported(f"elementwise mode {mode} is not modelled")
    scale_a, scale_b = _input_scale(command, "IFM"), _input_scale(command, "IFM2")
    scale = scale_of(command, "OFM", _ANY_SIZE)
    return lambda a, b: scale(combine(scale_a(a), scale_b(b)))


def _unary(command: Command) -> Function:
    before, after = _input_scale(command, "IFM"), scale_of(command, "OFM", _ANY_SIZE)
    if command.parameter != _LEAKY_RELU:
        return lambda a: after(_UNARY[command.parameter](before(a)))
    slope = scale_of(command, "IFM2", Format.of(command, "IFM").peak)
    return lambda a: after(np.where(a < 0, slope(a), before(a)))


def elementwise(operation: U85Geometry, chain: Chain) -> Compute:
    command = operation.command
    if command["IFM_UPSCALE"] or operation.item_bytes("IFM") > 4:
        raise Unsupported("upscaling or 64-bit input in an elementwise operation is not modelled")
    a = _operand(operation, chain, "IFM")
    if not operation.is_binary:
        unary = _unary(command)
        return lambda: _filling(unary(a()), operation)
    b, binary = _operand(operation, chain, "IFM2"), _binary(command)
    return lambda: _filling(binary(a(), b()), operation)


def _filling(values: np.ndarray, operation: U85Geometry) -> np.ndarray:
    """Both operands may be broadcast along one axis."""
    return values if values.shape == operation.ofm else np.broadcast_to(values, operation.ofm).copy()
