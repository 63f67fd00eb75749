"""Reflecting and replicating pads, strided slices, flips, tiles and constant gathers, from what the NPU can move.

Identity: each of them picks fixed positions along an axis. Runs of positions are slices, joined by a concatenation; a
regular step is a strided 1x1 window; any choice at all is a product with a matrix of single ones.

Cause: the partitioner takes few forms of these, and ExecuTorch builds the others from transposes and padded copies.
"""

import itertools

import numpy as np

from difftest.graph import build
from difftest.graph.ir import BINARY, Graph, Node
from difftest.passes._parts import along, around, copied, moving
from difftest.passes.base import Decline, Kind, rewrite
from difftest.quantise.primitives import LONGEST_STRIDE, is_primitive

_MOST_RUNS = 24
_LARGEST_MATRIX = 1 << 18


@rewrite(Kind.LOWERS, "moves data with slices and concatenations on the NPU")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.dtype != "float32" or not node.inputs:
        return []
    x = node.inputs[0]
    if node.op == "tile":
        return _tiled(node)
    if is_primitive(node):
        return []
    if node.op in BINARY and all(operand.shape != node.shape for operand in node.inputs):
        # The NPU broadcasts only one operand.
        grown = [_broadcast(operand, node.shape) for operand in node.inputs]
        return [node.on(grown[0], node.inputs[1]), node.on(x, grown[1])]
    match node.op:
        case "pad" if node["mode"] != "constant":
            return _padded(node)
        case "slice" if set(node["steps"]) != {1}:
            return _strided(node)
        case "slice" | "pad" | "concat":
            return [_at_low_rank(node)]
        case "flip":
            axis, *others = node["axes"]
            flipped = build.reshape(build.flip(around(x, axis, axis), [2]), x.shape)
            return [build.flip(way, others) for way in [flipped, *_picked(x, axis, np.arange(x.shape[axis])[::-1])]]
        case "gather" if node.inputs[1].op == "const":
            ways = _picked(x, node["axis"], node.inputs[1]["value"].reshape(-1))
            if not ways:
                raise Decline("the indices are too many to write as slices or as a matrix")
            return [build.reshape(way, node.shape) for way in ways]
        case "gather":
            raise Decline("the U55 cannot gather by indices that it computes or is given")
    return []


def _at_low_rank(node: Node) -> Node:
    x = node.inputs[0]
    if node.op == "concat":
        return build.reshape(
            build.concat([around(part, node["axis"], node["axis"]) for part in node.inputs], 2), node.shape
        )
    for axis in range(node.rank):
        rows = around(x, axis, axis)
        if node.op == "slice":
            rows = build.narrow(rows, 2, node["starts"][axis], node.shape[axis])
        else:
            rows = build.pad(rows, [(0, 0), (0, 0), node["pads"][axis], (0, 0)], value=node["value"])
        x = build.reshape(rows, (*node.shape[: axis + 1], *x.shape[axis + 1 :]))
    return x


def _broadcast(x: Node, shape: tuple[int, ...]) -> Node:
    if x.op == "const":
        return build.const(np.broadcast_to(x["value"], shape))
    return build.tile(x, [after // before for after, before in zip(shape, x.shape, strict=True)])


def _runs(x: Node, axis: int, positions: np.ndarray) -> list[Node]:
    breaks = [0, *(np.flatnonzero(np.diff(positions) != 1) + 1), len(positions)]
    return [build.narrow(x, axis, positions[start], stop - start) for start, stop in itertools.pairwise(breaks)]


def _picked(x: Node, axis: int, positions: np.ndarray) -> list[Node]:
    runs = _runs(x, axis, positions)
    ways = [build.concat(runs, axis)] if len(runs) <= _MOST_RUNS else []
    if len(runs) > 1 and len(positions) * x.shape[axis] <= _LARGEST_MATRIX:
        matrix = positions[:, None] == np.arange(x.shape[axis])
        ways.append(along(x, axis, lambda last: moving(build.linear(last, matrix))))
    return ways


def _padded(node: Node) -> list[Node]:
    def grown(x: Node, axis: int) -> Node:
        mode = "edge" if node["mode"] == "replicate" else "reflect"
        return build.concat(_runs(x, axis, np.pad(np.arange(x.shape[axis]), node["pads"][axis], mode)), axis)  # type: ignore[call-overload]

    axes = [axis for axis, pair in enumerate(node["pads"]) if any(pair)]
    ways = []
    for order in dict.fromkeys([tuple(axes), tuple(axes[::-1])]):
        x = node.inputs[0]
        for axis in order:
            x = grown(x, axis)
        ways.append(x)
    return ways


def _strided(node: Node) -> list[Node]:
    x, starts, steps = node.inputs[0], node["starts"], node["steps"]
    span = build.window(x, starts, [(size - 1) * step + 1 for size, step in zip(node.shape, steps, strict=True)])
    axis = next(axis for axis, step in enumerate(steps) if step > 1)
    step, count = steps[axis], node.shape[axis]
    shape = (*span.shape[:axis], count, *span.shape[axis + 1 :])

    def finished(picked: Node) -> Node:
        return build.window(
            build.reshape(picked, shape), [0] * x.rank, node.shape, [*steps[:axis], 1, *steps[axis + 1 :]]
        )

    ways = []
    if x.rank == 4 and steps[0] == steps[3] == 1 and max(steps) <= LONGEST_STRIDE:
        depth = span.shape[3]
        ways.append(moving(build.conv(span, np.ones((depth, 1, 1, 1)), stride=steps[1:3], groups=depth)))
    # Whole blocks of `step` positions can be viewed as an axis of their own, if the tensor is long enough.
    first = min(starts[axis], x.shape[axis] - count * step)
    lengths = [count * step if a == axis else size for a, size in enumerate(span.shape)]
    if first >= 0:
        blocks, offset = build.window(x, [*starts[:axis], first, *starts[axis + 1 :]], lengths), starts[axis] - first
    else:
        blocks, offset = (
            build.pad(span, [(0, length - size) for length, size in zip(lengths, span.shape, strict=True)]),
            0,
        )
    rows = build.reshape(blocks, (1, -1, step, around(blocks, axis, axis).shape[3]))
    ways.append(finished(build.narrow(rows, 2, offset, 1)))
    if step <= LONGEST_STRIDE:
        ways.append(finished(build.pool("max_pool", around(span, axis, axis), (1, 1), (1, step))))
    return ways + [finished(way) for way in _picked(span, axis, np.arange(count) * step)]


def _tiled(node: Node) -> list[Node]:
    """Vela copies a tile row by row; doubling takes few, large copies."""
    x = node.inputs[0]
    for axis in reversed(range(node.rank)):
        while x.shape[axis] < node.shape[axis]:
            whole, rest = divmod(min(node.shape[axis], 4 * x.shape[axis]), x.shape[axis])
            parts = [x] * whole + ([build.narrow(x, axis, 0, rest)] if rest else [])
            x = build.concat([copied(part) for part in parts], axis)
    ways = [x]
    if all(before in (1, after) for before, after in zip(node.inputs[0].shape, node.shape, strict=True)):
        ways.append(build.binary("maximum", node.inputs[0], np.full(node.shape, -np.inf)))
    return ways
