"""What the Ethos-U85's MAC array does: convolutions, matrix products and pools, up to and including their scaling."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from difftest.execute.npu.feature_map import Format
from difftest.execute.npu.kernel import RECORD_BYTES, Compute, Function, Kernel
from difftest.execute.npu.memory import Memory
from difftest.execute.npu.scaling import Scale, magnitude
from difftest.execute.npu.window import Window
from difftest.execute.u85.geometry import FROM_IFM2, FROM_PREVIOUS, FROM_ZERO, U85Geometry
from difftest.execute.u85.scales import rounding_of, scale_of
from difftest.execute.u85.state import Accumulators, Chain
from difftest.execute.u85.weights import WeightLayout, decode_records
from difftest.formats.errors import Illegal, Unsupported
from difftest.targets.npu import U85

KernelDecoder = Callable[[tuple[bytes, ...], WeightLayout, int], Kernel]
_MAX, _AVERAGE, _REDUCE_SUM, _SUM, _MIN, _ARGMAX_X, _ARGMAX_Y = 0, 1, 2, 3, 5, 6, 7
_BEYOND_ANY_INPUT = 2**40


class Sums(NamedTuple):
    compute: Compute
    peak: int


def convolution(operation: U85Geometry, chain: Chain, memory: Memory, npu: U85, decode: KernelDecoder) -> Sums:
    command, window = operation.command, chain.window(operation)
    if window.ifm.format.dtype.itemsize > 2:
        raise Unsupported("a convolution of input wider than 16 bits is not modelled")
    if operation.is_product:
        return _product(operation, chain, window)
    places = [(command[f"{name}_BASE"], command[f"{name}_LENGTH"]) for name in operation.weight_streams(npu.cores)]
    streams = tuple(memory[command["WEIGHT_REGION"]].constant(*x, "its weights") if x[1] else b"" for x in places)
    kernel = decode(streams, WeightLayout.of(operation, npu), window.ifm.format.peak)
    return Sums(kernel.sums(window, operation.kind == "depthwise"), kernel.peak)


def _product(operation: U85Geometry, chain: Chain, window: Window) -> Sums:
    if operation.kernel != (1, 1):
        raise Illegal(f"its weights are in IFM2, and its kernel is {operation.kernel[0]} x {operation.kernel[1]}")
    rows, columns = window.reader(np.float64), chain.reader(operation, "IFM2", in_place=False)
    peak = window.ifm.shape[2] * window.ifm.format.peak * Format.of(operation.command, "IFM2").peak
    return Sums(lambda: (rows()[:, :, 0, 0] @ columns()[0].T.astype(np.float64)).astype(np.int64), peak)


def pool(operation: U85Geometry, chain: Chain) -> Sums:
    if not operation.has_window:  # It only passes the accumulators on.
        return Sums(lambda: np.zeros(operation.ofm, np.int64), 0)
    mode, window = operation.command.parameter, chain.window(operation)
    peak = window.ifm.format.peak
    if mode == _AVERAGE:
        return Sums(window.averager(), peak)
    if mode in (_SUM, _REDUCE_SUM):
        read, peak = window.reader(np.int64), peak * math.prod(window.kernel)
        if mode == _SUM:
            return Sums(lambda: read().sum(axis=(2, 3)), peak)
        if operation.ofm[2] != 1:
            raise Unsupported(f"a sum over channels with OFM depth {operation.ofm[2]} is not modelled")
        return Sums(lambda: read().sum(axis=(2, 3, 4))[..., None], peak * window.ifm.shape[2])
    read = window.reader(np.int64, _BEYOND_ANY_INPUT if mode == _MIN else -_BEYOND_ANY_INPUT)
    if mode in (_MAX, _MIN):
        return Sums(lambda: (np.max if mode == _MAX else np.min)(read(), axis=(2, 3)), peak)
    if mode not in (_ARGMAX_X, _ARGMAX_Y) or window.kernel[mode == _ARGMAX_Y] != 1:
        raise Unsupported(f"pool mode {mode} with a kernel of {window.kernel[0]} x {window.kernel[1]} is not modelled")

    def index_and_value() -> np.ndarray:
        line = read().squeeze(3 if mode == _ARGMAX_Y else 2)
        return line.argmax(2) << 16 | line.max(2) & 0xFFFF

    return Sums(index_and_value, 2**31 - 1)


def accumulated(operation: U85Geometry, own: Sums, chain: Chain, accumulators: Accumulators) -> Sums:
    """On top of what the accumulators start from, and left in them for the next operation."""
    start = _start(operation, chain, accumulators)
    peak, limit = own.peak + (start.peak if start else 0), 1 << operation.sum_bits - 1
    accumulators.left_by, accumulators.peak = operation, min(peak, limit)

    def compute() -> np.ndarray:
        sums = own.compute() + start.compute() if start else own.compute()
        if peak >= limit and (sums.min() < -limit or sums.max() >= limit):
            raise Unsupported(f"overflow of the {operation.sum_bits}-bit accumulator is not modelled")
        accumulators.sums = sums
        return sums

    return Sums(compute, accumulators.peak)


def _start(operation: U85Geometry, chain: Chain, accumulators: Accumulators) -> Sums | None:
    if operation.sums_start == FROM_ZERO:
        return None
    adds = operation.kind != "pool" or not operation.has_window or operation.command.parameter == _SUM
    if (
        not adds
        or operation.sums_start not in (FROM_PREVIOUS, FROM_IFM2)
        or (operation.is_product and operation.sums_start == FROM_IFM2)
    ):
        raise Unsupported(f"accumulators that start from source {operation.sums_start} are not modelled for it")
    if operation.sums_start == FROM_IFM2:
        return Sums(chain.reader(operation, "IFM2"), Format.of(operation.command, "IFM2").peak)
    previous = accumulators.left_by
    if previous is None or (previous.ofm, previous.sum_bits) != (operation.ofm, operation.sum_bits):
        raise Illegal(
            "ACC_FORMAT keeps the accumulators, and the operation before it left none of that shape and width"
        )
    if max(previous.blocks, operation.blocks) > 1:
        raise Illegal("ACC_FORMAT keeps the accumulators, which hold only one block, and the OFM has more")
    return Sums(lambda: accumulators.sums, accumulators.peak)


def scaling(operation: U85Geometry, memory: Memory, peak: int) -> Function:
    """It gives a new array, so the accumulators stay as they are."""
    command = operation.command
    if not operation.has_channel_scales:
        scale = scale_of(command, "OFM", peak)
        return lambda sums: scale(sums.copy())
    size = operation.ofm[2] * RECORD_BYTES
    records = memory[command["SCALE_REGION"]].constant(command["SCALE_BASE"], size, "its scales")
    bias, multiplier, shift = decode_records(records, operation.sum_bits)
    scale = Scale(multiplier, shift, rounding_of(command), peak + magnitude(bias))
    return lambda sums: scale(sums + bias)
