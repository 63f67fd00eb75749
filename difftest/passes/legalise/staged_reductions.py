"""Means and sums of any size as convolutions, and maxima and minima as pools, in stages where that is cheaper.

Identity: a sum is a convolution with equal weights, and a reduction over n = f * m values is one over m, then one
over f. A sum is that of its even and its odd terms. A stretch of a folded row is a run of rows in each column.
min(x) = -max(-x), and either is that of the elementwise extreme of x's parts.

Cause: ExecuTorch averages with a pool, whose output keeps the input's scale and so only a few levels. A reduction over
one channel uses one lane of the NPU. Vela 5.2.0 also drops a slice that feeds one of its own reductions, in both
flows, but reads it correctly for a convolution or a pool.
"""

import itertools
import math
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._parts import around, divisors, like, total
from difftest.passes.base import Kind, rewrite
from difftest.quantise.widths import wide
from difftest.targets.legality import LANES, LARGEST_KERNEL, LONGEST_AXIS, LONGEST_POOL, TALLEST_KERNEL, WIDEST_DILATION

_MOST_PARTS = 32
_DEEPEST_DENSE = 64


@rewrite(Kind.LEGALISES, "reduces with a convolution or a pool, in a scale of its own")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Summation | ops.ExtremeValue):
        return []
    x, axes = node.inputs[0], node.axes
    layer = x.inputs[0] if isinstance(x, ops.Clamp | ops.Lookup) else x
    if isinstance(layer, ops.Conv) and max(layer.dilation) > WIDEST_DILATION and layer.shape[:2] == (1, 1):
        return []  # How to read it is known only once `fold_dilation` has chosen its shape.
    splits = (2, _MOST_PARTS) if x.shape[axes[0]] >= 2 * _MOST_PARTS else (2,)
    by_parts = [_by_parts(node, parts) for parts in splits if isinstance(node, ops.ExtremeValue)]
    if isinstance(node, ops.Amin):
        return [_negated(build.reduce(ops.Amax, _negated(x), axes)), *by_parts]
    first = axes[-1]
    while first > axes[0] and (first - 1 in axes or x.shape[first - 1] == 1):
        first -= 1
    if first > axes[0]:
        runs = [[a for a in axes if a < first], [a for a in axes if a >= first]]
        return [_then(node, build.reduce(type(node), x, one), other) for one, other in (runs, runs[::-1])] + by_parts
    candidates = [
        build.reshape(candidate, node.shape) for candidate in _candidates(node, around(x, first, axes[-1]))
    ] + by_parts
    candidates = _by_columns(node, graph) + candidates
    # As the default, so that the search sees the memory of one slice while another is still undecided.
    is_long_slice = (
        not isinstance(node, ops.Amax)
        and isinstance(x, ops.Slice)
        and 1 < x.shape[axes[0]] / LARGEST_KERNEL <= _MOST_PARTS
    )
    return [_summed_by_parts(node), *candidates] if is_long_slice else candidates


def _by_parts(node: ops.Reduction, parts: int) -> Node:
    """Parts of a length that does not divide overlap, which changes no maximum. More parts need less memory."""
    x, pick = node.inputs[0], partial(build.binary, ops.Maximum if isinstance(node, ops.Amax) else ops.Minimum)
    for axis in node.axes:
        rows = x if x.rank <= 4 else around(x, axis, axis)
        place = axis if rows is x else 2
        while (count := rows.shape[place]) > 1:
            size = -(-count // parts)
            rows = reduce(
                pick, [build.narrow(rows, place, min(at, count - size), size) for at in range(0, count, size)]
            )
            parts = 2
        x = build.reshape(rows, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return x


def _summed_by_parts(node: ops.Reduction) -> Node:
    """A slice is copied before it is reshaped, and a part of it takes less memory."""
    x, axis = node.inputs[0], node.axes[0]
    starts = range(0, x.shape[axis], LARGEST_KERNEL)
    parts = [build.narrow(x, axis, at, min(LARGEST_KERNEL, x.shape[axis] - at)) for at in starts]
    summed = total([build.reduce(ops.Sum, part, node.axes) for part in parts])
    return like(node, summed if isinstance(node, ops.Sum) else build.affine(wide(summed), node.size / x.size))


def _by_columns(node: ops.Reduction, graph: Graph) -> list[Node]:
    """A stretch of a row that is stored as an image, read where it lies. A slice would be copied to be reshaped."""
    x = node.inputs[0]
    part = x.inputs[0] if isinstance(x, ops.Clamp | ops.Lookup) and graph.only_user(x) else x
    if not isinstance(node, ops.Summation) or not isinstance(part, ops.Slice) or max(part.steps) > 1:
        return []
    row, count, depth = part.inputs[0], x.size // node.size, node.size
    if not isinstance(row, ops.Reshape) or not x.shape[-2:] == (count, depth) == (count, row.shape[-1]):
        return []
    image, start = row.inputs[0], part.starts[-2]
    if image.rank != 4 or image.shape[0] > 1 or row.shape[-2:] != (image.shape[1] * image.shape[2], image.shape[3]):
        return []
    width = image.shape[2]
    if not width <= count <= TALLEST_KERNEL * width:
        return []
    image = image if part is x else x.resized(image.shape, image)
    sums = []
    for left, right in itertools.pairwise(sorted({0, start % width, (start + count) % width, width})):
        top, bottom = (-((left - end) // width) for end in (start, start + count))
        columns = build.window(image, (0, top, left, 0), (1, bottom - top, right - left, depth))
        sums.append(wide(build.conv(columns, np.full((depth, bottom - top, 1, 1), width / count), groups=depth)))
    share = 1 / width if isinstance(node, ops.Mean) else count / width
    whole = build.conv(build.concat(sums, 2), np.full((depth, 1, width, 1), share), groups=depth)
    return [build.reshape(like(node, whole), node.shape)]


def _in_pairs(node: ops.Reduction, rows: Node) -> Node:
    """The array works on two neighbouring results at once, so one alone leaves half of it idle."""
    count, depth = rows.shape[2:]
    taps = -(-count // 2)
    weight = np.full((depth, 1, taps, 1), 1 / taps)
    pair = build.conv(rows, weight, padding=(0, 0, 0, count % 2), dilation=(1, 2), groups=depth)
    share = taps / count if isinstance(node, ops.Mean) else taps
    return like(node, build.conv(wide(pair), np.full((depth, 1, 2, 1), share), groups=depth))


def _negated(x: Node) -> Node:
    """In the mirror image of the scale, so that nothing is rounded twice."""
    return build.binary(ops.Mul, x, -1.0).asking(Request(mirrors=True))


def _then(node: ops.Reduction, staged: Node, axes: list[int]) -> Node:
    return like(node, build.reduce(type(node), staged if isinstance(node, ops.Amax) else wide(staged), axes))


def _window(node: Node, x: Node, kernel: tuple[int, int], count: int | None = None) -> Node:
    if isinstance(node, ops.Amax):
        return build.pool(ops.MaxPool, x, kernel, (1, 1))
    share = 1 / (count or math.prod(kernel)) if isinstance(node, ops.Mean) else 1.0
    return like(node, build.conv(x, np.full((x.shape[3], *kernel, 1), share), groups=x.shape[3]))


def _candidates(node: ops.Reduction, rows: Node) -> Iterator[Node]:
    """`rows` is [1, before, along, after]."""
    x, (_, before, count, depth) = node.inputs[0], rows.shape
    tallest, longest = (LONGEST_POOL, LONGEST_POOL) if isinstance(node, ops.Amax) else (TALLEST_KERNEL, LARGEST_KERNEL)
    kernels: dict[tuple[int, ...], tuple[int, int]] = {}
    if x.rank == 4 and set(node.axes) <= {1, 2}:
        kernels[x.shape] = (x.shape[1] // node.shape[1], x.shape[2] // node.shape[2])
    if before == 1:
        height = max(d for d in divisors(count) if d * d <= count and d <= tallest)
        kernels.setdefault((1, height, count // height, depth), (height, count // height))
    kernels.setdefault(rows.shape, (1, count))
    direct = [
        _window(node, build.reshape(x, shape), kernel)
        for shape, kernel in kernels.items()
        if kernel[0] <= tallest
        and kernel[1] <= longest
        and (isinstance(node, ops.Amax) or math.prod(kernel) <= LARGEST_KERNEL)
    ]
    if not isinstance(node, ops.Amax) and depth < LANES and count * depth <= LONGEST_AXIS:
        weight = np.tile(np.eye(depth), count) / (count if isinstance(node, ops.Mean) else 1)
        flat = x if depth == 1 and len(node.axes) == 1 and x.shape[-1] > 1 else build.reshape(x, (before, -1))
        direct.insert(0, like(node, build.linear(flat, weight)))
    yield from direct
    if isinstance(node, ops.Summation) and TALLEST_KERNEL < count <= LARGEST_KERNEL:
        yield _in_pairs(node, rows)
    for shape, (height, width) in kernels.items():
        if direct and min(height, width) > 2:
            for one, other in ((1, 2), (2, 1))[: 1 + (height != width)]:
                yield _then(node, build.reduce(type(node), build.reshape(x, shape), [one]), [other])

    if not isinstance(node, ops.Amax) and depth <= _DEEPEST_DENSE:
        # A large window is read several times over, and a row of a linear layer only once.
        spans = divisors(count)[1:-1]
        for span in dict.fromkeys(min(spans, key=lambda f: abs(math.log(f * depth / n))) for n in (128, 512) if spans):
            weight = np.tile(np.eye(depth), span) / (span if isinstance(node, ops.Mean) else 1)
            staged = wide(build.linear(build.reshape(x, (-1, span * depth)), weight))
            yield like(node, build.reduce(type(node), build.reshape(staged, (1, before, -1, depth)), [2]))
    folds = [f for f in divisors(count)[1:-1] if depth < LANES or not direct]
    for lanes in dict.fromkeys(min(folds, key=lambda f: abs(math.log(f * depth / n))) for n in (16, 64) if folds):
        staged = build.reduce(type(node), build.reshape(x, (1, before, count // lanes, lanes * depth)), [2])
        if lanes * depth >= 4 or not direct:
            yield _then(
                node,
                build.reshape(staged if isinstance(node, ops.Amax) else wide(staged), (1, before, lanes, depth)),
                [2],
            )
    if not direct:
        yield _in_two_parts(node, rows)


def _in_two_parts(node: Node, rows: Node) -> Node:
    """For a length with no useful factor: a head that has one, and the rest."""
    count = rows.shape[2]
    head = (count - 1) // TALLEST_KERNEL * TALLEST_KERNEL
    parts = [build.narrow(rows, 2, 0, head), build.narrow(rows, 2, head, count - head)]
    if isinstance(node, ops.Amax):
        return build.binary(ops.Maximum, *(build.reduce(ops.Amax, part, [2]) for part in parts))
    sums = [wide(build.reduce(ops.Sum, part, [2])) if part.shape[2] > 1 else part for part in parts]
    summed = build.binary(ops.Add, *sums)
    return like(node, summed if isinstance(node, ops.Sum) else build.affine(wide(summed), 1 / count))
