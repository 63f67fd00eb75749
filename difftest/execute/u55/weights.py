"""Weight streams and the bias and scale records beside them."""

from itertools import product
from typing import NamedTuple

import numpy as np

from difftest.errors import InputError
from difftest.execute.npu.kernel import decoded
from difftest.execute.npu.operation import round_up

_INPUT_GROUP = 8
_SUB_KERNEL = 8


class WeightLayout(NamedTuple):
    """All that decides the order of a stream's weights."""

    kernel: tuple[int, int]
    dilation: tuple[int, int]
    inputs: int  # 1 for depthwise
    outputs: int
    block_depth: int
    lanes: int  # output channels in a micro-block
    wide_input: bool
    depthwise: bool
    part_kernel_first: bool


def _unpack_block(stream: np.ndarray, layout: WeightLayout, taps: int, inputs: int, outputs: int) -> np.ndarray:
    """The block at the head of `stream` as [tap, input, output], with its padding."""
    lanes = layout.lanes
    groups = round_up(outputs, lanes) // lanes
    shape: tuple[int, ...]
    if layout.depthwise:
        taps = round_up(taps, 4)
        shape, order = (1, groups, taps, lanes, 1), (2, 0, 4, 1, 3)
    elif layout.part_kernel_first:
        taps = round_up(taps, 2 if layout.wide_input else 4)
        shape = (round_up(inputs, _INPUT_GROUP) // _INPUT_GROUP, groups, taps, lanes, _INPUT_GROUP)
        order = (2, 0, 4, 1, 3)
    else:
        shape, order = (groups, taps, 2 if layout.wide_input else 4, lanes, _INPUT_GROUP), (1, 2, 4, 0, 3)
    size = int(np.prod(shape))
    if stream.size < size:
        raise InputError("a weight stream is damaged: it holds fewer weights than its operation needs")
    return stream[:size].reshape(shape).transpose(order).reshape(taps, -1, groups * lanes)


def decode_weights(streams: tuple[bytes, ...], layout: WeightLayout) -> np.ndarray:
    """Weights as [row, column, input, output], from one stream for each core. The cores take channels in turn."""
    weights, cores = np.zeros((*layout.kernel, layout.inputs, layout.outputs), np.int16), len(streams)
    for core, encoded in enumerate(streams[: layout.outputs]):
        outputs, block_depth = (len(range(core, count, cores)) for count in (layout.outputs, layout.block_depth))
        weights[..., core::cores] = _decode(encoded, layout._replace(outputs=outputs, block_depth=block_depth))
    return weights


def _decode(encoded: bytes, layout: WeightLayout) -> np.ndarray:
    stream = decoded(encoded)
    weights = np.zeros((*layout.kernel, layout.inputs, layout.outputs), np.int16)
    input_block = 16 if layout.wide_input or layout.part_kernel_first else 32
    rows, columns = (_SUB_KERNEL // dilation for dilation in layout.dilation)
    for o, i, y, x in product(
        range(0, layout.outputs, layout.block_depth),
        range(0, layout.inputs, input_block),
        range(0, layout.kernel[0], rows),
        range(0, layout.kernel[1], columns),
    ):
        part = weights[y : y + rows, x : x + columns, i : i + input_block, o : o + layout.block_depth]
        height, width, inputs, outputs = part.shape
        block = _unpack_block(stream, layout, height * width, inputs, outputs)
        part[...] = block[: height * width, :inputs, :outputs].reshape(part.shape)
        stream = stream[block.size :]
    return weights


def decode_records(encoded: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each output channel's bias, multiplier and shift."""
    records = np.frombuffer(encoded, [("low", "<u4"), ("high", "i1"), ("multiplier", "<u4"), ("shift", "u1")])
    bias = (records["high"].astype(np.int64) << 32) + records["low"]
    return bias, records["multiplier"].astype(np.int64), records["shift"].astype(np.int64) & 63
