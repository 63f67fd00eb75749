"""Convolution, depthwise convolution and the pools, up to and including their scaling."""

from collections.abc import Callable

import numpy as np

from difftest.execute.u55.activation import Function
from difftest.execute.u55.feature_map import FeatureMap
from difftest.execute.u55.memory import Memory
from difftest.execute.u55.scaling import Scale, magnitude
from difftest.execute.u55.weights import RECORD_BYTES, WeightLayout, decode_records
from difftest.execute.u55.window import Window
from difftest.formats.commands import Command, bits
from difftest.formats.errors import Unsupported
from difftest.targets.npu import Npu

Compute = Callable[[], np.ndarray]
_MAX, _AVERAGE, _REDUCE_SUM = 0, 1, 2
_ACCUMULATOR_BITS = {0: 32, 1: 40}


class Kernel:
    """Decoded weights, in the narrowest float type whose sums are exact, so that BLAS can do the work."""

    def __init__(self, weights: np.ndarray, input_peak: int) -> None:
        self.peak = input_peak * int(np.abs(weights).sum(axis=(0, 1, 2), dtype=np.int64).max())
        self.dtype = np.float32 if self.peak < 2**24 else np.float64
        self.weights: np.ndarray = weights.astype(self.dtype)


KernelDecoder = Callable[[tuple[bytes, ...], WeightLayout, int], Kernel]


def _cores(command: Command) -> tuple[str, ...]:
    """What each core adds to the names of its registers."""
    return ("", "1") if command["PARALLEL_MODE"] else ("",)


def _accumulator_scaling(command: Command, memory: Memory, depth: int, peak: int, per_channel: bool) -> Function:
    """From int64 sums of magnitude at most `peak` to scaled values."""
    width = _ACCUMULATOR_BITS.get(command["ACC_FORMAT"])
    if width is None:
        raise Unsupported(f"accumulator format {command['ACC_FORMAT']} is not modelled")
    limit, rounding = 1 << (width - 1), bits(command["OFM_PRECISION"], 14, 2)
    bias = None
    if per_channel:
        records, cores = np.zeros((depth, RECORD_BYTES), np.uint8), _cores(command)
        for core, suffix in enumerate(cores[:depth]):
            own = records[core :: len(cores)]
            stored = memory[command["SCALE_REGION"]].constant(command[f"SCALE{suffix}_BASE"], own.size, "its scales")
            own[:] = np.frombuffer(stored, np.uint8).reshape(own.shape)
        bias, multiplier, shift = decode_records(records.tobytes())
        scale = Scale(multiplier, shift, rounding, peak + magnitude(bias))
    else:
        scale = Scale(command["OFM_SCALE"], command["OFM_SCALE_SHIFT"], rounding, peak)

    def finish(sums: np.ndarray) -> np.ndarray:
        if peak >= limit and (sums.min() < -limit or sums.max() >= limit):
            raise Unsupported(f"overflow of the {width}-bit accumulator is not modelled")
        if bias is not None:
            sums += bias
        return scale(sums)

    return finish


def convolution(command: Command, memory: Memory, ofm: FeatureMap, npu: Npu, decode: KernelDecoder) -> Compute:
    depthwise, depth = command.name == "NPU_OP_DEPTHWISE", ofm.shape[2]
    window = Window(command, memory, ofm, depth if depthwise else command["IFM_DEPTH_M1"] + 1)
    source = window.ifm.format
    if source.dtype.itemsize == 4:
        raise Unsupported("a convolution of 32-bit input is not modelled")
    layout = WeightLayout(
        kernel=window.kernel,
        dilation=window.dilation,
        inputs=1 if depthwise else window.ifm.shape[2],
        outputs=depth,
        block_depth=command["OFM_BLK_DEPTH_M1"] + 1,
        lanes=npu.micro_block[2],
        wide_input=source.dtype.itemsize == 2,
        depthwise=depthwise,
        part_kernel_first=bool(bits(command["KERNEL_STRIDE"], 2)),
    )
    places = [(command[f"WEIGHT{core}_BASE"], command[f"WEIGHT{core}_LENGTH"]) for core in _cores(command)[:depth]]
    kernel = decode(
        tuple(memory[command["WEIGHT_REGION"]].constant(*each, "its weights") for each in places), layout, source.peak
    )
    read = window.reader(kernel.dtype)
    finish = _accumulator_scaling(command, memory, depth, kernel.peak, per_channel=True)
    if depthwise:
        taps = kernel.weights[:, :, 0]
        return lambda: finish(np.einsum("yxijc,ijc->yxc", read(), taps).astype(np.int64))
    matrix = kernel.weights.reshape(-1, depth)
    return lambda: finish((read().reshape(-1, len(matrix)) @ matrix).astype(np.int64).reshape(ofm.shape))


def pool(command: Command, memory: Memory, ofm: FeatureMap) -> Compute:
    mode, depth = command.parameter, ofm.shape[2]
    if mode > _REDUCE_SUM or (mode == _REDUCE_SUM and depth != 1):
        raise Unsupported(f"pool mode {mode} with OFM depth {depth} is not modelled")
    window = Window(command, memory, ofm, command["IFM_DEPTH_M1"] + 1 if mode == _REDUCE_SUM else depth)
    if mode == _MAX:
        read = window.reader(np.int64, padding=-(2**40))
        return lambda: read().max(axis=(2, 3))

    read = window.reader(np.int64)
    if mode == _AVERAGE and window.padded:
        count = np.maximum(window.real_pixels(), 1)

        def average() -> np.ndarray:
            sums = read().sum(axis=(2, 3))
            return np.sign(sums) * ((np.abs(sums) + count // 2) // count)

        return average

    terms = window.kernel[0] * window.kernel[1] * (window.ifm.shape[2] if mode == _REDUCE_SUM else 1)
    per_channel = not bits(command["OFM_PRECISION"], 8)
    finish = _accumulator_scaling(command, memory, depth, terms * window.ifm.format.peak, per_channel)
    if mode == _REDUCE_SUM:
        return lambda: finish(read().sum(axis=(2, 3, 4))[..., None])
    if terms == 1:  # how Vela copies, transposes and rescales
        return lambda: finish(read()[:, :, 0, 0].copy())
    return lambda: finish(read().sum(axis=(2, 3)))
