"""A dilated convolution of stride 1 as plain ones on its phases."""

import math
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from difftest.ir import build, ops
from difftest.ir.node import Node, Request
from difftest.passes._parts import conv_at, copied, like, spread
from difftest.targets.legality import WIDEST_DILATION

_MOST_CONVOLUTIONS = 16


class _Axis(NamedTuple):
    """One axis, cut into `phases`. `lead` zeros go before the input, and the other figures are for one phase."""

    phases: int
    lead: int
    inputs: int
    outputs: int
    corner: int
    dilation: int

    @staticmethod
    def of(node: ops.Conv, axis: int, phases: int) -> "_Axis":
        whole, lead = divmod(node.padding[2 * axis], phases)
        inputs, outputs = -(-(node.inputs[0].shape[1 + axis] + lead) // phases), -(-node.shape[1 + axis] // phases)
        return _Axis(phases, lead, inputs, outputs, -whole, node.dilation[axis] // phases)


def in_phases(node: ops.Conv) -> list[Node]:
    counts = list(dict.fromkeys(tuple(_phases(step, kept) for step in node.dilation) for kept in (1, WIDEST_DILATION)))
    if node.inputs[0].shape[1] == node.shape[1] == node.taps[0] == 1:
        return [_one_row(node, _Axis.of(node, 1, across)) for _, across in counts]
    candidates = []
    for down, across in counts:
        rows, columns = _Axis.of(node, 0, down), _Axis.of(node, 1, across)
        gathered = across > 1 and not node.is_depthwise
        candidates.append(_image(node, rows, columns, gathered=gathered))
        if 1 < down <= _MOST_CONVOLUTIONS and node.taps[1] > 1:
            # This needs no more memory than the layer itself. A dense kernel then has zeros between its columns.
            candidates.append(_image(node, rows, _Axis.of(node, 1, 1) if gathered else columns, apart=True))
    return candidates


def _phases(dilation: int, kept: int) -> int:
    """The NPU's own dilation halves their number."""
    return 1 if dilation <= WIDEST_DILATION else dilation // math.gcd(dilation, kept)


def _one_row(node: ops.Conv, axis: _Axis) -> Node:
    """Folded to the width of its phases, the row has its kernel down the columns."""
    x, phases = node.inputs[0], axis.phases
    x = build.pad_image(x, (0, 0, axis.lead, axis.inputs * phases - axis.lead - x.shape[2]))
    rows, weight = build.reshape(x, (x.shape[0], -1, phases, x.shape[3])), node.weight.swapaxes(1, 2)
    size, dilation = (axis.outputs, phases), (axis.dilation, 1)
    conv = conv_at(rows, weight, node.bias, (axis.corner, 0), size, dilation=dilation, groups=node.groups)
    return build.narrow(build.reshape(like(node, conv), (x.shape[0], 1, -1, node.shape[3])), 2, 0, node.shape[2])


def _image(node: ops.Conv, rows: _Axis, columns: _Axis, apart: bool = False, gathered: bool = False) -> Node:
    """Each phase of the rows has a convolution of its own if they are `apart`.

    The phases of the columns are groups of one convolution, unless they are `gathered` side by side with copies.
    """
    x, (batch, height, width, channels) = node.inputs[0], node.shape
    pitch, kept = columns.inputs, columns.outputs
    if gathered or (rows.phases > 1 and not apart):
        # Phases that lie side by side need zeros between them, where a window would reach into the next.
        last = columns.outputs + columns.corner + (node.taps[1] - 1) * columns.dilation
        pitch = kept = max(columns.inputs - columns.corner, last, columns.outputs)
    below = rows.inputs * rows.phases - rows.lead - x.shape[1]
    x = build.pad_image(x, (rows.lead, below, columns.lead, pitch * columns.phases - columns.lead - x.shape[2]))
    x = build.reshape(x, (batch, x.shape[1], pitch, -1))
    if gathered:
        x = build.concat(_parts(x, 3, columns.phases, copied), 2)
    x = build.reshape(x, (batch, rows.inputs, -1, x.shape[3]))
    groups, own = 1 if gathered else columns.phases, 2 - columns.dilation % 2
    weight = np.tile(spread(node.weight, (1, columns.dilation // own)), (groups, 1, 1, 1))
    bias = None if node.bias is None else np.tile(node.bias, groups)
    # Copies of a layer that share their scale also share their integer weights, which are then stored once.
    shared = Request(scale=("phases", zlib.crc32(weight.tobytes()), node.shape) if apart else None)

    def convolved(part: Node) -> Node:
        corner, size = (rows.corner, columns.corner), (rows.outputs, part.shape[2] // pitch * kept)
        conv = conv_at(part, weight, bias, corner, size, dilation=(rows.dilation, own), groups=node.groups * groups)
        return like(node, conv.asking(shared))

    y = build.concat(_parts(x, 2, rows.phases if apart else 1, convolved), 2)
    y = build.reshape(y, (batch, rows.outputs * rows.phases, -1, y.shape[3]))
    if gathered:
        size = batch, height, columns.outputs, channels
        y = build.concat(_parts(y, 2, columns.phases, lambda part: copied(build.window(part, [0] * 4, size))), 3)
    return build.window(build.reshape(y, (*y.shape[:2], -1, channels)), [0] * 4, (batch, height, width, channels))


def _parts(x: Node, axis: int, count: int, apply: Callable[[Node], Node]) -> list[Node]:
    size = x.shape[axis] // count
    return [apply(build.narrow(x, axis, index * size, size)) for index in range(count)]
