"""The Ethos-U85's two formats of weights, their order, and the records of biases and scales."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from difftest.errors import InputError
from difftest.execute.npu.kernel import RECORD_BYTES, decoded
from difftest.execute.npu.operation import round_up
from difftest.execute.u85.geometry import U85Geometry
from difftest.formats.commands import bits, sign_extend
from difftest.targets.npu import DOT_PRODUCT, LARGEST_SUB_KERNEL, U85

DEPTHWISE_TAPS = 10  # A depthwise kernel comes in groups of so many.
_TURN = 4  # output channels, after which the next core takes over
_HEADER_BYTES = 32
_RUNS_OUT = "a weight stream is damaged: it holds fewer weights than its operation needs"


class WeightLayout(NamedTuple):
    """All that decides the order of the weights."""

    kernel: tuple[int, int]
    dilation: tuple[int, int]
    phases: tuple[int, int]  # Taps that the stride makes read the same pixels come together.
    inputs: int  # 1 for depthwise
    outputs: int
    block_depth: int
    lanes: int  # output channels in a micro-block
    cores: int
    input_block: int
    input_group: int  # the channels of an input block that come with each tap
    input_step: int  # those of a group that come with each output
    tap_group: int
    tap_gap: int  # empty taps after each group
    is_fast: bool

    @staticmethod
    def of(operation: U85Geometry, npu: U85) -> "WeightLayout":
        is_wide, is_sparse = operation.item_bytes("IFM") == 2, operation.is_sparse
        block = group = operation.input_group
        phases, step, taps, gap = operation.stride, 2 * DOT_PRODUCT if is_sparse else DOT_PRODUCT, 1, 0
        if operation.kind == "depthwise":
            block = group = step = 1
            taps, gap = DEPTHWISE_TAPS, 6 if npu.macs > 512 else 2 if is_wide or npu.macs == 512 else 0
        elif operation.part_kernel_first:
            taps, group = 10 if is_wide or is_sparse else 5, 8 if is_wide and not is_sparse else block
        else:
            phases = 1, 1
        inputs = operation.window_input[2] if operation.mixes_channels else 1
        sizes = inputs, operation.ofm[2], operation.block[2], operation.micro_block[2], npu.cores
        return WeightLayout(
            operation.kernel, operation.dilation, phases, *sizes, block, group, step, taps, gap, operation.is_fast
        )


def decode_weights(streams: tuple[bytes, ...], layout: WeightLayout) -> np.ndarray:
    """Weights as [row, column, input, output], from one stream for each core, or from one fast stream."""
    if layout.is_fast:
        share = layout.lanes * layout.input_group * layout.tap_group // layout.cores
        values = decode_fast(streams[0])
        turns = values[: len(values) - len(values) % (share * layout.cores)].reshape(-1, layout.cores, share)
        own = [turns[:, core].ravel() for core in range(layout.cores)]
    else:
        own = [decoded(each) if each else np.zeros(0, np.int16) for each in streams]
    sizes = round_up(layout.inputs, layout.input_group), round_up(layout.outputs, layout.block_depth) + layout.lanes
    weights = np.zeros((*layout.kernel, *sizes), np.int16)
    for core, stream in enumerate(own[: -(-layout.outputs // _TURN)]):
        _place(stream, layout, core, weights)
    return weights[:, :, : layout.inputs, : layout.outputs]


def decode_fast(encoded: bytes) -> np.ndarray:
    """After a header come bytes less an offset, or indices of 4 or 2 bits into the header's table."""
    header, body = int.from_bytes(encoded[:_HEADER_BYTES], "little"), np.frombuffer(encoded[_HEADER_BYTES:], np.uint8)
    if bits(header, 0):
        return body.view(np.int8).astype(np.int16) - sign_extend(bits(header, 104, 8), 8)
    entries = np.array([bits(header, 112 + 9 * index, 9) for index in range(16)], np.int16)
    table, width = np.where(entries & 1, -(entries >> 1), entries >> 1), 2 if bits(header, 1) else 4
    return table[(body[:, None] >> np.arange(0, 8, width, dtype=np.uint8)) & ((1 << width) - 1)].ravel()


def _place(stream: np.ndarray, layout: WeightLayout, core: int, weights: np.ndarray) -> None:
    group, step, lanes = layout.input_group, layout.input_step, layout.lanes // layout.cores
    own = np.flatnonzero(np.arange(layout.lanes) // _TURN % layout.cores == core)
    for first_output, first_input, (rows, columns) in _blocks(layout):
        groups = -(-min(layout.input_block, layout.inputs - first_input) // group)
        micro_blocks = -(-min(layout.block_depth, layout.outputs - first_output) // layout.lanes)
        taps = np.arange(len(rows))
        slots = -(-len(taps) // layout.tap_group) * (layout.tap_group + layout.tap_gap)
        shape = groups, micro_blocks, slots, group // step, lanes, step
        if stream.size < (size := int(np.prod(shape))):
            raise InputError(_RUNS_OUT)
        block = stream[:size].reshape(shape)[:, :, taps + taps // layout.tap_group * layout.tap_gap]
        inputs = first_input + np.arange(groups * group)
        outputs = (first_output + layout.lanes * np.arange(micro_blocks)[:, None] + own).ravel()
        where = rows[:, None, None], columns[:, None, None], inputs[:, None], outputs
        weights[where] = block.transpose(2, 0, 3, 5, 1, 4).reshape(len(taps), len(inputs), len(outputs))
        stream = stream[size:]


def _blocks(layout: WeightLayout) -> Iterator[tuple[int, int, np.ndarray]]:
    """The first output, the first input, and the rows and columns of the taps. Inputs go forth and then back."""
    high, wide = (LARGEST_SUB_KERNEL // step for step in layout.dilation)
    corners = product(range(0, layout.kernel[1], wide), range(0, layout.kernel[0], high))
    sub_kernels = [
        _taps(range(layout.kernel[0])[y : y + high], range(layout.kernel[1])[x : x + wide], layout.phases)
        for x, y in corners
    ]
    for turn, first_output in enumerate(range(0, layout.outputs, layout.block_depth)):
        inputs = range(0, layout.inputs, layout.input_block)[:: -1 if turn % 2 else 1]
        yield from product([first_output], inputs, sub_kernels)


def _taps(rows: range, columns: range, phases: tuple[int, int]) -> np.ndarray:
    """Within each phase they go to the right along one row, and back along the next."""
    taps = [
        (y, x)
        for down, across in product(*map(range, phases))
        for turn, y in enumerate(rows[down :: phases[0]])
        for x in columns[across :: phases[1]][:: -1 if turn % 2 else 1]
    ]
    return np.array(taps).T


def decode_records(encoded: bytes, sum_bits: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each output channel's bias, multiplier and shift. A wider bias leaves less for the multiplier."""
    records = np.frombuffer(encoded, np.uint8).reshape(-1, RECORD_BYTES)
    both = np.ascontiguousarray(records[:, :8]).view("<i8")[:, 0]
    rest = 64 - sum_bits
    return both << rest >> rest, both >> sum_bits & ((1 << rest - 1) - 1), records[:, 8].astype(np.int64) & 63
