"""Average pools as depthwise convolutions, and large pools as several small ones.

Identity: an average is a convolution with equal weights. A pool of kernel g k and stride g s is a pool of kernel and
stride g, then one of kernel k and stride s. Any pool is one along the rows, then one along the columns.
Windows that do not overlap are a reduction over an axis of their own. Bands of rows can be pooled apart.

Cause: the partitioner refuses strides above 3, Vela unrolls them into one operation for each output pixel, and the
pooling unit reads a quarter as fast as a convolution. A pooled average also keeps its input's scale.
"""

import math

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.ir.windows import real_share
from difftest.passes._parts import around, conv_at, corner_of, divisors, in_bands
from difftest.passes.base import Kind, rewrite
from difftest.passes.optimise import fold_width
from difftest.quantise.widths import wide
from difftest.targets.legality import LONGEST_POOL, LONGEST_STRIDE, TALLEST_KERNEL, is_primitive

_MOST_LINES = 16
_MOST_FOLDS = 2
_BANDS = 12
_TALLEST_CONVOLUTION = 16 * TALLEST_KERNEL  # A taller one is so many parts that even pricing it takes long.
_LARGE_INPUT = 1 << 15  # values, from which many small operations are worth the memory that they save


@rewrite(Kind.LEGALISES, "moves a large pool to the NPU")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Pool):
        return []
    x, kernel, stride, padding = node.inputs[0], node.kernel, node.stride, node.padding
    candidates = []
    if node.shape[1:3] == (1, 1):
        seen = [min(kernel[a] - padding[2 * a], x.shape[1 + a]) for a in range(2)]
        window = build.window(x, [0] * 4, (x.shape[0], *seen, x.shape[3]))
        return (
            [build.reduce(ops.Mean, window, [1, 2])] if isinstance(node, ops.AvgPool) else _whole_maximum(node, window)
        )
    by_windows = [] if any(padding) else _as_reduction(node) + _line_by_line(node)
    if isinstance(node, ops.AvgPool):
        if kernel[0] <= _TALLEST_CONVOLUTION or not by_windows:
            candidates.append(_as_convolution(node))
    elif any(padding) and not is_primitive(node):
        candidates.append(
            build.pool(
                type(node), build.pad(x, [(0, 0), padding[:2], padding[2:], (0, 0)], value=-np.inf), kernel, stride
            )
        )
        candidates += _evenly_padded(node)
    elif max(kernel) > LONGEST_POOL:
        near = [min(size, LONGEST_POOL) for size in kernel]
        rest = [size - part + 1 for size, part in zip(kernel, near, strict=True)]
        candidates.append(build.pool(type(node), build.pool(type(node), x, near, (1, 1)), rest, stride))
    if isinstance(node, ops.MaxPool):
        candidates += _one_line(node)
    if not any(padding):
        candidates += _in_blocks(node) + by_windows + _window_by_window(node)
        if isinstance(node, ops.MaxPool) and max(stride) > LONGEST_STRIDE and not is_primitive(node):
            candidates.append(_subsampled(node))
        if stride[1] > LONGEST_STRIDE and not is_primitive(node):
            candidates += _folded(node, graph) + _in_bands(node)
    if isinstance(node, ops.MaxPool) and min(kernel) > 2:
        rows = build.pool(type(node), x, (kernel[0], 1), (stride[0], 1), (*padding[:2], 0, 0))
        candidates.append(build.pool(type(node), rows, (1, kernel[1]), (1, stride[1]), (0, 0, *padding[2:])))
    return candidates


def _whole_maximum(node: ops.Pool, window: Node) -> list[Node]:
    # A reduction comes back as a pool of stride 1, which must not match again.
    return [] if is_primitive(node) and node.stride == (1, 1) else [build.reduce(ops.Amax, window, [1, 2])]


def _evenly_padded(node: ops.Pool) -> list[Node]:
    """PyTorch's pool pads both sides alike. One more row of results costs less than a padded copy of the input."""
    margins = [max(node.padding[:2]), max(node.padding[2:])]
    wider = build.pool(type(node), node.inputs[0], node.kernel, (1, 1), np.repeat(margins, 2).tolist())
    if node.stride != (1, 1) or not is_primitive(wider):
        return []
    return [build.window(wider, [0, margins[0] - node.padding[0], margins[1] - node.padding[2], 0], node.shape)]


def _one_line(node: ops.Pool) -> list[Node]:
    """Along an axis with one result, the stride and the padding do nothing."""
    x, kernel, stride, padding = node.inputs[0], list(node.kernel), list(node.stride), list(node.padding)
    for axis in range(2):
        if node.shape[1 + axis] == 1 and stride[axis] > LONGEST_STRIDE:
            kernel[axis] = min(kernel[axis] - padding[2 * axis], x.shape[1 + axis])
            stride[axis], padding[2 * axis : 2 * axis + 2] = 1, (0, 0)
            return [build.pool(type(node), build.narrow(x, 1 + axis, 0, kernel[axis]), kernel, stride, padding)]
    return []


def _as_convolution(node: ops.Pool) -> Node:
    x, kernel = node.inputs[0], node.kernel
    weight = np.full((x.shape[3], *kernel, 1), 1 / math.prod(kernel))
    averaged = conv_at(x, weight, None, corner_of(node), node.shape[1:3], node.stride, groups=x.shape[3])
    share = real_share(node)
    return averaged if share.min() == 1 else build.binary(ops.Mul, wide(averaged), 1 / share[None, :, :, None])


def _folded(node: ops.Pool, graph: Graph) -> list[Node]:
    """The columns that no window reads are left in, since a cropped input would be copied to be folded."""
    if not isinstance(node, ops.AvgPool):
        return []
    x = node.inputs[0]
    weight = np.full((x.shape[3], *node.kernel, 1), 1 / math.prod(node.kernel))
    folds = fold_width.PASS.rule(build.conv(x, weight, stride=node.stride, groups=x.shape[3]), graph)
    return [fold for fold in folds[:_MOST_FOLDS] if isinstance(fold, Node)]


def _in_bands(node: ops.Pool) -> list[Node]:
    """A long stride takes several steps, and what lies between them is then only a band."""
    x, height, step = node.inputs[0], node.shape[1], node.stride[0]

    def band(top: int, count: int) -> Node:
        rows = build.narrow(x, 1, top * step, (count - 1) * step + node.kernel[0])
        return node.resized((node.shape[0], count, *node.shape[2:]), rows)

    return [in_bands(height, _BANDS, 1, band)] if x.size >= _LARGE_INPUT and height >= _BANDS else []


def _as_reduction(node: ops.Pool) -> list[Node]:
    """Windows that do not overlap along an axis are an axis of their own."""
    x, kernel, stride = node.inputs[0], list(node.kernel), list(node.stride)
    for axis in range(2):
        count, step = node.shape[1 + axis], stride[axis]
        if count == 1 and kernel[axis] > _TALLEST_CONVOLUTION:
            step = kernel[axis]
        if step > LONGEST_STRIDE and kernel[axis] <= step and count * step <= x.shape[1 + axis]:
            windows = around(build.narrow(x, 1 + axis, 0, count * step), 1 + axis, 1 + axis)
            windows = build.narrow(build.reshape(windows, (1, -1, step, windows.shape[3])), 2, 0, kernel[axis])
            reduced = build.reduce(ops.Amax if isinstance(node, ops.MaxPool) else ops.Mean, windows, [2])
            x = build.reshape(reduced, (*x.shape[: 1 + axis], count, *x.shape[2 + axis :]))
            kernel[axis] = stride[axis] = 1
    return [] if x is node.inputs[0] else [build.pool(type(node), x, kernel, stride)]


def _subsampled(node: ops.Pool) -> Node:
    short = [max(d for d in divisors(step) if d <= LONGEST_STRIDE) for step in node.stride]
    rest = [step // part for step, part in zip(node.stride, short, strict=True)]
    return build.window(build.pool(type(node), node.inputs[0], node.kernel, short), [0] * 4, node.shape, [1, *rest, 1])


def _line_by_line(node: ops.Pool) -> list[Node]:
    """Before a long stride, Vela copies the input to crop it; one pool for each line reads its slice directly."""
    candidates, most = [], _MOST_LINES * (4 if node.inputs[0].size >= _LARGE_INPUT else 1)
    for axis, other in ((0, 1), (1, 0)):
        count, step, size = node.shape[1 + axis], node.stride[axis], node.kernel[axis]
        across = 1 if node.shape[1 + other] == 1 else node.stride[other]
        if step > LONGEST_STRIDE >= across and count <= most:
            stride = (across, 1) if axis else (1, across)
            lines = [build.narrow(node.inputs[0], 1 + axis, line * step, size) for line in range(count)]
            if node.shape[1 + other] == 1:
                lines = [build.narrow(line, 1 + other, 0, node.kernel[other]) for line in lines]
            candidates.append(
                build.concat([build.pool(type(node), line, node.kernel, stride) for line in lines], 1 + axis)
            )
            if axis == 0 and count < count * node.shape[0] <= _MOST_LINES:
                # Nor does a pool on a batch write straight into the result.
                singles = [build.narrow(line, 0, sample, 1) for sample in range(node.shape[0]) for line in lines]
                pools = [build.pool(type(node), single, node.kernel, stride) for single in singles]
                candidates.append(build.reshape(build.concat(pools, 1), node.shape))
    return candidates


def _window_by_window(node: ops.Pool) -> list[Node]:
    """The same where both strides are long."""
    x, (height, width) = node.inputs[0], node.kernel
    if min(node.stride) <= LONGEST_STRIDE or math.prod(node.shape[:3]) > _MOST_LINES:
        return []
    corners = np.indices(node.shape[:3]).reshape(3, -1).T * [1, *node.stride]
    windows = [build.window(x, [*corner, 0], (1, height, width, x.shape[3])) for corner in corners.tolist()]
    pools = [build.pool(type(node), window, node.kernel, (1, 1)) for window in windows]
    return [build.reshape(build.concat(pools, 2), node.shape)]


def _in_blocks(node: ops.Pool) -> list[Node]:
    x, kernel, stride = node.inputs[0], node.kernel, node.stride
    common = [math.gcd(size, step) for size, step in zip(kernel, stride, strict=True)]
    block = [next((factor for factor in (3, 2) if shared % factor == 0), 1) for shared in common]
    if max(stride) <= LONGEST_STRIDE or block == [1, 1]:
        return []
    rest = [[size // part for size, part in zip(sizes, block, strict=True)] for sizes in (kernel, stride)]
    return [build.pool(type(node), build.pool(type(node), x, block, block), *rest)]
