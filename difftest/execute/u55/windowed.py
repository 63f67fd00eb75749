"""Convolution, depthwise convolution and the pools, up to and including their scaling."""

from collections.abc import Callable

import numpy as np

from difftest.execute.npu.feature_map import FeatureMap
from difftest.execute.npu.kernel import RECORD_BYTES, Compute, Function, Kernel
from difftest.execute.npu.memory import Memory
from difftest.execute.npu.scaling import Scale, magnitude
from difftest.execute.npu.window import Window
from difftest.execute.u55.geometry import Geometry
from difftest.execute.u55.weights import WeightLayout, decode_records
from difftest.formats.commands import Command, bits
from difftest.formats.errors import Unsupported
from difftest.targets.npu import U55

_MAX, _AVERAGE, _REDUCE_SUM = 0, 1, 2
_ACCUMULATOR_BITS = {0: 32, 1: 40}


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


def _window(operation: Geometry, memory: Memory, ofm: FeatureMap) -> Window:
    window = Window(operation, memory)
    window.ifm.require_no_hazard(ofm, window.allows_in_place)
    return window


def convolution(operation: Geometry, memory: Memory, ofm: FeatureMap, npu: U55, decode: KernelDecoder) -> Compute:
    command, depthwise, depth = operation.command, operation.kind == "depthwise", ofm.shape[2]
    window = _window(operation, memory, ofm)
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
    sums = kernel.sums(window, depthwise)
    finish = _accumulator_scaling(command, memory, depth, kernel.peak, per_channel=True)
    return lambda: finish(sums())


def pool(operation: Geometry, memory: Memory, ofm: FeatureMap) -> Compute:
    command, mode, depth = operation.command, operation.command.parameter, ofm.shape[2]
    if mode > _REDUCE_SUM or (mode == _REDUCE_SUM and depth != 1):
        raise Unsupported(f"pool mode {mode} with OFM depth {depth} is not modelled")
    window = _window(operation, memory, ofm)
    if mode == _MAX:
        read = window.reader(np.int64, padding=-(2**40))
        return lambda: read().max(axis=(2, 3))

    if mode == _AVERAGE and window.padded:
        return window.averager()

    read = window.reader(np.int64)
    terms = window.kernel[0] * window.kernel[1] * (window.ifm.shape[2] if mode == _REDUCE_SUM else 1)
    per_channel = not bits(command["OFM_PRECISION"], 8)
    finish = _accumulator_scaling(command, memory, depth, terms * window.ifm.format.peak, per_channel)
    if mode == _REDUCE_SUM:
        return lambda: finish(read().sum(axis=(2, 3, 4))[..., None])
    if terms == 1:  # how Vela copies, transposes and rescales
        return lambda: finish(read()[:, :, 0, 0].copy())
    return lambda: finish(read().sum(axis=(2, 3)))
