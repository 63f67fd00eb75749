"""How long each unit of an Ethos-U85 is busy with one operation. `docs/timing.md` has the constants' sources."""

import math

from difftest.execute.npu.operation import round_up
from difftest.execute.npu.work import Work, micro_blocks, needed_macs, positions_of, traffic
from difftest.execute.u85.elementwise import DIVIDE
from difftest.execute.u85.geometry import U85Geometry
from difftest.targets.npu import DOT_PRODUCT, U85

# Weights a cycle: for each core from a standard stream, and in all from the fast decoder's bytes and tables.
_STANDARD, _FAST_BYTES, _FAST_TABLE = 8, 32, 64
_TAPS_AT_ONCE = 4  # in a depthwise convolution or a pool
_DIVIDE_CYCLES = 33


def work_of(operation: U85Geometry, npu: U85) -> Work:
    array = decoder = 0.0
    if operation.has_window:
        array = math.prod(micro_blocks(operation, operation.micro_block)) * _steps(operation)
    if operation.has_weights:
        depth = operation.window_input[2] if operation.mixes_channels else 1
        weights = math.prod(operation.kernel) * depth * operation.ofm[2]
        is_table = operation.command["WEIGHT_LENGTH"] < weights
        rate = (_FAST_TABLE if is_table else _FAST_BYTES) if operation.is_fast else _STANDARD * npu.cores
        decoder = positions_of(operation) * weights / rate
    output = math.prod(operation.ofm) * _output_cycles(operation, npu) if operation.has_output else 0.0
    return Work(array, decoder, output, *traffic(operation, npu), needed_macs(operation) >> operation.is_sparse)


def _steps(operation: U85Geometry) -> float:
    """The cycles of the array for one micro-block. With 2:4 sparsity it skips half the weights."""
    depth, steps = operation.window_input[2], 0.0
    for height, width, passes in operation.sub_kernels():
        taps = height * width
        if not operation.mixes_channels:
            steps += passes * round_up(taps, _TAPS_AT_ONCE)
            continue
        if operation.part_kernel_first:
            group, fewest = (10, 4) if operation.is_sparse else (5, 2)
            taps += max(fewest - taps % group, 0) if taps % group else 0
        steps += passes * taps * round_up(depth, operation.input_group) / DOT_PRODUCT
    return steps * operation.item_bytes("IFM") / (2 if operation.is_sparse else 1)


def _output_cycles(operation: U85Geometry, npu: U85) -> float:
    """For one value."""
    rates, source, result = npu.output_rates, operation.item_bytes("IFM"), operation.item_bytes("OFM")
    if operation.kind == "elementwise" and operation.command.parameter == DIVIDE:
        return _DIVIDE_CYCLES
    if operation.kind == "resize":
        return source / rates.narrow
    if operation.is_binary and source == result == 4 and not operation.is_chained:
        rate = rates.all_words
    elif (operation.is_binary and source == 4) or (operation.is_chained and 4 in (source, result)):
        rate = rates.from_words
    else:
        rate = {1: rates.narrow, 2: rates.wide, 4: rates.words, 8: rates.long_words}[result]
    swaps_rows = operation.order.index(0) > operation.order.index(1) or operation.reversed_axis == 1
    return max(1 / rate, 2 / rates.narrow if swaps_rows else 0)
