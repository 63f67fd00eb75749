"""Fold neighbouring pixels, and with them the stride, into the channels.

Identity: in channels-last order, f pixels of C channels are one pixel of f C channels, so the reshape is free. The
convolution on the folded image has each tap in the lane and block where its pixel now lies.

Cause: the MAC array takes eight input and eight output channels at a time, so a stem with one or three uses a fraction
of it. Vela also unrolls a stride above 3 into one operation for each output pixel.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import conv_at, dense_weight, divisors, like
from difftest.passes.base import Kind, rewrite
from difftest.passes.optimise.fold_rows import without_row_stride
from difftest.targets.legality import LONGEST_STRIDE

_FULL_DEPTH = 32
_DEEPEST = 128
_MOST_CANDIDATES = 6


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Conv) or node.folded:
        return []
    inputs, step = node.inputs[0].shape[3], node.stride[1]
    narrow = inputs < _FULL_DEPTH if node.groups == 1 else inputs < 8
    if not narrow and (step <= LONGEST_STRIDE or node.groups > _DEEPEST // 2):
        return []
    convs = _folds(node)
    if not convs and node.weight.shape[1:3] == node.stride == (1, 1) and not any(node.padding):
        # To a 1x1 convolution all the rows are one, whose length may have a factor.
        convs = _folds(build.reconv(node, build.reshape(node.inputs[0], (1, 1, -1, inputs))))
    convs = sorted(convs, key=_array_steps)[:_MOST_CANDIDATES]
    return [build.reshape(candidate, node.shape) for conv in convs for candidate in (conv, *without_row_stride(conv))]


def _folds(node: ops.Conv) -> list[ops.Conv]:
    (_, _, width, inputs), (_, _, count, outputs) = node.inputs[0].shape, node.shape
    step = node.stride[1]
    return [
        _folded(node, lanes, pixels)
        for pixels in (range(1, 16, 2) if count % 2 else (1, 2, 4, 8))
        for lanes in divisors(pixels * step)
        if count % pixels == 0
        and lanes * pixels > 1
        and pixels * step // lanes <= LONGEST_STRIDE
        and (pixels == 1 or max(lanes * inputs, pixels * outputs) <= _DEEPEST)
        and (width % lanes == 0 or pixels == 1)
    ]


def _array_steps(conv: ops.Conv) -> float:
    """A rough count, to pick the few folds that are worth asking Vela about."""
    outputs, height, width, inputs = conv.weight.shape
    part_kernel, depth_first = -(-height * width // 4) * -(-inputs // 8), height * width * -(-inputs // 32)
    return min(part_kernel, depth_first) * -(-outputs // 8) * conv.size / outputs


def _folded(node: ops.Conv, lanes: int, pixels: int) -> ops.Conv:
    """`lanes` input pixels become one, and so do `pixels` output pixels."""
    x, weight, step = node.inputs[0], dense_weight(node), node.stride[1]
    columns = np.arange(pixels)[:, None] * step - node.padding[2] + np.arange(weight.shape[2]) * node.dilation[1]
    first, blocks = columns.min() // lanes, columns.max() // lanes - columns.min() // lanes + 1
    folded = np.zeros((pixels, *weight.shape[:2], blocks * lanes, weight.shape[3]), np.float32)
    for pixel in range(pixels):
        folded[pixel][:, :, columns[pixel] - first * lanes] = weight
    # Columns that no window reads need not be padded up to a whole block.
    read = (node.shape[2] - pixels) * step + columns.max() + 1
    spare = x.shape[2] % lanes
    x = build.pad_image(x, (0, 0, 0, -spare if 0 < read <= x.shape[2] - spare else -spare % lanes))
    conv = conv_at(
        build.reshape(x, (*x.shape[:2], -1, lanes * x.shape[3])),
        folded.reshape(-1, weight.shape[1], blocks, lanes * weight.shape[3]),
        None if node.bias is None else np.tile(node.bias, pixels),
        (-node.padding[0], first),
        (node.shape[1], node.shape[2] // pixels),
        (node.stride[0], pixels * step // lanes),
        (node.dilation[0], 1),
    )
    return like(node, conv).having(folded=True)
