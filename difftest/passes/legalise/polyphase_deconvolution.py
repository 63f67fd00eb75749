"""A transposed convolution as ordinary convolutions, one for each row phase.

Identity: the outputs whose row is p modulo the stride use only the taps whose row is p modulo the stride, and likewise
for columns. With column phases along the channels and row phases side by side, a reshape interleaves them for free.
With a stride of 2, it is also one convolution of the input with zeros between its pixels, which the NPU puts in as it
reads. That takes four times the MACs, but needs no copy to crop a result of odd size.

Cause: Vela does not fuse the rescale after ExecuTorch's transposed convolution, so it writes 32-bit results and scales
them one channel at a time. Strides above 2, groups, dilation and one dimension all stay on the CPU.
"""

from functools import partial

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._parts import conv_at, dense_weight, in_bands, interleave, like, spread
from difftest.passes.base import Kind, rewrite
from difftest.targets.legality import is_primitive

_MOST_SAMPLES = 4


@rewrite(Kind.LEGALISES, "runs a transposed convolution as ordinary ones")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Deconv):
        return []
    height, (step, column_step) = node.shape[1], node.stride
    candidates = [_rows(node, 0, height, dense=True)]
    if node.is_depthwise and node.shape[3] == node.groups:
        candidates.append(_rows(node, 0, height, dense=False))
    if height % step or node.shape[2] % column_step:
        # Cropping to an odd size needs the result twice in memory, unless it is made in bands.
        bands = [count for count in (2, 4, 8, 16) if count * step <= height]
        candidates += [in_bands(height, count, step, partial(_rows, node, dense=True)) for count in bands]
        candidates += [_sample_by_sample(node, count) for count in bands[-2:] if 1 < node.shape[0] <= _MOST_SAMPLES]
        candidates += _with_zeros_between(node)
    if node.shape[0] > 1 and node.reach[0] <= step and min(node.padding[:2]) >= 0:
        candidates.append(_as_one_image(node))
    return candidates


def _with_zeros_between(node: ops.Deconv) -> list[Node]:
    x, (top, bottom, left, right) = node.inputs[0], node.padding
    if x.shape[0] > 1 or any(step != 2 and size > 1 for step, size in zip(node.stride, x.shape[1:3], strict=True)):
        return []
    # Zero taps reach the results that lie beyond the kernel.
    beyond = [(0, 0), (0, max(-bottom, 0)), (0, max(-right, 0)), (0, 0)]
    weight = np.pad(spread(dense_weight(node), node.dilation), beyond)[:, ::-1, ::-1]
    crops = top, max(bottom, 0), left, max(right, 0)
    padding = [weight.shape[1 + side // 2] - 1 - crop for side, crop in enumerate(crops)]
    if min(padding) < 0:
        return []
    conv = build.conv(ops.Spread((x,), request=Request(narrow=True)), weight, node.bias, padding=padding)
    return [like(node, conv)] if is_primitive(conv) else []


def _sample_by_sample(node: ops.Deconv, count: int) -> Node:
    """A band of one sample is smaller still."""
    x, (batch, *image) = node.inputs[0], node.shape
    singles = [node.resized((1, *image), build.narrow(x, 0, sample, 1)) for sample in range(batch)]
    banded = [in_bands(image[0], count, node.stride[0], partial(_rows, each, dense=True)) for each in singles]
    return build.reshape(build.concat([band for each in banded for band in each.inputs], 1), node.shape)


def _as_one_image(node: ops.Deconv) -> Node:
    """Where no two rows overlap, the batch can stand in one column, and Vela then joins the phases without copies."""
    x, step = node.inputs[0], node.stride[0]
    geometry = node.stride, (0, node.reach[0] - step, *node.padding[2:]), node.dilation, node.groups
    tall = build.deconv(build.reshape(x, (1, -1, *x.shape[2:])), node.weight, node.bias, *geometry)
    images = build.reshape(_rows(tall, 0, tall.shape[1], dense=True), (x.shape[0], -1, *node.shape[2:]))
    return build.narrow(images, 1, node.padding[0], node.shape[1])


def _taps(size: int, step: int, phases: list[int]) -> tuple[int, np.ndarray]:
    """The first input offset that the phases read, and for each phase and offset its tap, or `size` for none."""
    offsets = [(phase - tap) // step for phase in phases for tap in range(phase % step, size, step)]
    span = range(min(offsets), max(offsets) + 1) if offsets else range(1)
    taps = np.array([[phase - offset * step for offset in span] for phase in phases])
    return span[0], np.where((taps >= 0) & (taps < size), taps, size)


def _rows(node: ops.Deconv, top: int, height: int, dense: bool) -> Node:
    x, (row_step, column_step), width = node.inputs[0], node.stride, node.shape[2]
    weight = spread(dense_weight(node) if dense else node.weight, node.dilation)
    padded = np.pad(weight, [(0, 0), (0, 1), (0, 1), (0, 0)])
    across = min(column_step, width)
    left, columns = _taps(weight.shape[2], column_step, [node.padding[2] + phase for phase in range(across)])
    size = -(-height // row_step), -(-width // column_step)
    bias = None if node.bias is None else np.tile(node.bias, across)
    source = x if dense else build.concat([x] * across, 3)
    phases = []
    for phase in range(min(row_step, height)):
        first, [rows] = _taps(weight.shape[1], row_step, [node.padding[0] + top + phase])
        filters = np.concatenate([padded[:, rows][:, :, taps] for taps in columns])
        phases.append(conv_at(source, filters, bias, (first, left), size, groups=1 if dense else len(filters)))
    return build.window(interleave(phases, across), [0] * 4, (x.shape[0], height, width, node.shape[3]))
