"""Reflecting and replicating pads, flips, tiles and constant gathers, from what the NPU can move.

Identity: each of them picks fixed positions along an axis. Runs of positions are slices, joined by a concatenation,
and any choice at all is a product with a matrix of single ones. The axes before and after one axis can each be merged.

Cause: the partitioner takes few forms of these, and ExecuTorch builds the others from transposes and padded copies.
"""

import itertools
import math

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import around, copied, picked, runs_of
from difftest.passes.base import Decline, Kind, rewrite
from difftest.targets.legality import LANES, LONGEST_AXIS, is_primitive


@rewrite(Kind.LEGALISES, "moves data with slices and concatenations on the NPU")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.dtype != "float32" or not node.inputs:
        return []
    x = node.inputs[0]
    if isinstance(node, ops.Tile):
        return _tiled(node)
    if is_primitive(node):
        # Vela pads a batch slowly.
        if isinstance(node, ops.Pad) and math.prod(node.shape[:-3]) > 1:
            return [_at_low_rank(node), *_batch_last(node)]
        return []
    if isinstance(node, ops.Binary) and all(operand.shape != node.shape for operand in node.inputs):
        # The NPU broadcasts only one operand.
        grown = [_broadcast(operand, node.shape) for operand in node.inputs]
        return [node.on(grown[0], node.inputs[1]), node.on(x, grown[1])]
    match node:
        case ops.Pad() if node.mode != "constant":
            return _padded(node)
        case ops.Slice() | ops.Pad() | ops.Concat() if not isinstance(node, ops.Slice) or set(node.steps) == {1}:
            return [*_at_once(node), _at_low_rank(node)]
        case ops.Permute() if max(x.shape) > LONGEST_AXIS:
            axis = int(np.argmax(x.shape))
            half = x.shape[axis] // 2
            halves = build.narrow(x, axis, 0, half), build.narrow(x, axis, half, x.shape[axis] - half)
            return [build.concat([build.permute(part, node.order) for part in halves], node.order.index(axis))]
        case ops.Flip():
            axis, *others = node.axes
            flipped = build.reshape(build.flip(around(x, axis, axis), [2]), x.shape)
            return [
                build.flip(candidate, others)
                for candidate in [flipped, *picked(x, axis, np.arange(x.shape[axis])[::-1])]
            ]
        case ops.Gather() if isinstance(node.inputs[1], ops.Const):
            candidates = picked(x, node.axis, node.inputs[1].value.reshape(-1))
            if not candidates:
                raise Decline("the indices are too many to write as slices or as a matrix")
            return [build.reshape(candidate, node.shape) for candidate in candidates]
        case ops.Gather():
            raise Decline("the NPU cannot gather by these indices, which are not constant")
    return []


def _at_once(node: ops.Slice | ops.Pad | ops.Concat) -> list[Node]:
    """One pad or slice, if merging the axes that it leaves alone brings it down to rank 4."""
    x = node.inputs[0]
    changed = [node.shape[axis] != size for axis, size in enumerate(x.shape)]
    axes = [axis for axis, size in enumerate(x.shape) if changed[axis] or size > 1]
    runs = [list(run) for _, run in itertools.groupby(axes, lambda axis: axis if changed[axis] else -1)]
    if isinstance(node, ops.Concat) or len(runs) > 4:
        return []
    merged = build.reshape(x, [math.prod(x.shape[axis] for axis in run) for run in runs])
    if isinstance(node, ops.Pad):
        return [build.reshape(build.pad(merged, [node.pads[run[0]] for run in runs], value=node.value), node.shape)]
    sizes = [math.prod(node.shape[axis] for axis in run) for run in runs]
    return [build.reshape(build.window(merged, [node.starts[run[0]] for run in runs], sizes), node.shape)]


def _at_low_rank(node: ops.Slice | ops.Pad | ops.Concat) -> Node:
    x = node.inputs[0]
    if isinstance(node, ops.Concat):
        return build.reshape(build.concat([around(part, node.axis, node.axis) for part in node.inputs], 2), node.shape)
    for axis in range(node.rank):
        rows = around(x, axis, axis)
        if isinstance(node, ops.Slice):
            rows = build.narrow(rows, 2, node.starts[axis], node.shape[axis])
        else:
            rows = build.pad(rows, [(0, 0), (0, 0), node.pads[axis], (0, 0)], value=node.value)
        x = build.reshape(rows, (*node.shape[: axis + 1], *x.shape[axis + 1 :]))
    return x


def _batch_last(node: ops.Pad) -> list[Node]:
    """The samples that a pad adds are whole rows of a matrix."""
    first, *others = node.pads
    if not any(first) or not any(map(any, others)):
        return []
    images = build.pad(node.inputs[0], [(0, 0), *others], value=node.value)
    rows = build.reshape(images, (images.shape[0], -1))
    return [build.reshape(build.pad(rows, [first, (0, 0)], value=node.value), node.shape)]


def _broadcast(x: Node, shape: tuple[int, ...]) -> Node:
    if isinstance(x, ops.Const):
        return build.const(np.broadcast_to(x.value, shape))
    return build.tile(x, [after // before for after, before in zip(shape, x.shape, strict=True)])


def _padded(node: ops.Pad) -> list[Node]:
    def grown(x: Node, axis: int, place: int, width: int) -> Node:
        """In `x`, the padded axis is at `place`, and each of its positions is `width` values."""
        size, mode = node.inputs[0].shape[axis], "edge" if node.mode == "replicate" else "reflect"
        positions = np.pad(np.arange(size), node.pads[axis], mode)  # type: ignore[call-overload]
        return build.concat(runs_of(x, place, (positions[:, None] * width + np.arange(width)).reshape(-1)), place)

    axes = [axis for axis, pair in enumerate(node.pads) if any(pair)]
    candidates = []
    for order in dict.fromkeys([tuple(axes), tuple(axes[::-1])]):
        x = node.inputs[0]
        for axis in order:
            x = grown(x, axis, axis, 1)
        candidates.append(x)
    if node.rank == 4 and set(axes) <= {1, 2} and node.shape[3] % LANES:
        # Vela rounds a few channels up to 16 in memory, but not if they are stored as whole rows.
        x = node.inputs[0]
        rows = build.reshape(x, (1, x.shape[0], x.shape[1], -1))
        as_rows = build.reshape(grown(grown(rows, 2, 3, x.shape[3]), 1, 2, 1), node.shape)
        return [as_rows, *candidates] if node.shape[3] < LANES else [*candidates, as_rows]
    return candidates


def _tiled(node: Node) -> list[Node]:
    """Vela copies a tile row by row; doubling takes few, large copies."""
    x = node.inputs[0]
    for axis in reversed(range(node.rank)):
        while x.shape[axis] < node.shape[axis]:
            whole, rest = divmod(min(node.shape[axis], 4 * x.shape[axis]), x.shape[axis])
            parts = [x] * whole + ([build.narrow(x, axis, 0, rest)] if rest else [])
            x = build.concat([copied(part) for part in parts], axis)
    candidates = [x]
    if all(before in (1, after) for before, after in zip(node.inputs[0].shape, node.shape, strict=True)):
        candidates.append(build.binary(ops.Maximum, node.inputs[0], np.full(node.shape, -np.inf)))
    return candidates
