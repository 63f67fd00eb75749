"""The operators that ExecuTorch and Vela put on the NPU, correctly, as they stand. Passes rewrite the rest.

These are the same for every NPU. Where a target's capabilities reach further, a pass marks the operator as native.
"""

import math
from collections.abc import Sequence

import numpy as np

from difftest.ir import ops
from difftest.ir.node import Node
from difftest.ir.resize_steps import fits_tosa
from difftest.ir.windows import pool_padding
from difftest.targets.capabilities import COMMON

LANES = 16  # The NPU computes and stores channels in blocks of so many.
LONGEST_AXIS = 65536
TALLEST_KERNEL = 64
LARGEST_KERNEL = 4096
MOST_PADDING = (127, 255)  # before and after: the registers have 7 and 8 bits, and Vela masks a larger value
HEAVIEST_FILTER = 127 * 65536  # the sum of one output's absolute weights
LONGEST_POOL = 256
LONGEST_PADDED_AVERAGE = 8
LONGEST_STRIDE = 3
WIDEST_DILATION = 2
HIGHEST_RANK = 6
# Vela makes one operation for each output pixel of a long stride, and takes minutes to compile thousands.
MOST_UNROLLED = 256
_MOST_REPEATS = 64  # It copies a tile once for each, and takes minutes to compile a thousand.

_ELEMENTWISE = ops.Arithmetic | ops.Lookup | ops.Abs | ops.Clamp | ops.Extremum
# The Cortex-M can do these on the integers themselves, with no conversion on either side.
_ON_CODES = ops.Gather | ops.Where | ops.ExtremeIndex


def works_on_codes(node: Node) -> bool:
    """Whether a node reads quantised tensors, on the NPU or off it."""
    return bool(node.inputs) and (isinstance(node, _ON_CODES) or _picks(node) or is_primitive(node))


def _picks(node: Node) -> bool:
    return isinstance(node, ops.Opaque) and node.name in ("aten.topk.default", "aten.gather.default")


def is_primitive(node: Node) -> bool:
    if isinstance(node, ops.Input | ops.Const):
        return True
    if isinstance(node, ops.Gather):
        return node.request.native and _is_primitive_gather(node)
    if (
        any(each.dtype != "float32" for each in node.inputs)
        or max(each.rank for each in (node, *node.inputs)) > HIGHEST_RANK
    ):
        return False
    x = node.inputs[0]
    match node:
        case ops.Conv():
            return _is_primitive_conv(node)
        case ops.Pool():
            return _is_primitive_pool(node)
        case ops.Resize() if node.request.native:
            return fits_tosa(node)
        case ops.Resize():
            factors = {node.shape[axis] / x.shape[axis] for axis in (1, 2)}
            return node.mode == "nearest" and x.shape[0] == 1 and factors in ({2}, {4}, {8}) and x.size > x.shape[3]
        case ops.Matmul():
            return x.rank == 3 and x.shape[0] == node.inputs[1].shape[0]
        case ops.Argmax():
            is_common = node.axes == (2,) and x.shape[-1] <= COMMON.most_argmax_classes
            return x.rank == 3 and x.shape[node.axes[0]] > 1 and (is_common or node.request.native)
        case ops.Slice():
            return set(node.steps) == {1} and x.rank <= 4
        case ops.Pad():  # Vela dies on a higher rank.
            return node.mode == "constant" and x.rank <= 4
        case ops.Concat():
            return x.rank <= 4
        case ops.Permute():
            return max(x.shape) <= LONGEST_AXIS
        case ops.Tile():
            return math.prod(node.repeats) <= _MOST_REPEATS
        case ops.Standardise():
            return True
        case ops.Flip():
            return x.rank == 4 and x.shape[0] == 1 and node.axes in ((1,), (2,))
    if not isinstance(node, _ELEMENTWISE):
        return isinstance(node, ops.Selecting)
    whole = [operand.shape == node.shape for operand in node.inputs]
    if node.rank > 4:  # Here Vela may write the result over a broadcast operand, and past its end.
        fixed = [isinstance(operand, ops.Const) and operand.size == 1 for operand in node.inputs]
        # It also steps through a slice of a lower rank by the wrong axis.
        is_sliced = any(isinstance(x, ops.Reshape) and isinstance(x.inputs[0], ops.Slice) for x in node.inputs)
        return node.rank == 5 and any(whole) and all(map(max, whole, fixed)) and not is_sliced
    return any(whole)


def selects(node: Node) -> bool:
    """A convolution that only moves values says so in its request."""
    if averages(node):
        return False
    is_picked = _picks(node) and node.dtype == "float32"
    return isinstance(node, ops.Selecting | ops.Gather | ops.Where) or is_picked or node.request.selects


def averages(node: Node) -> bool:
    """It keeps its input's encoding, but computes with every value, so none of them may saturate."""
    return isinstance(node, ops.AvgPool) or (
        isinstance(node, ops.Resize) and node.request.native and node.mode != "nearest"
    )


def fits_padding(padding: Sequence[int]) -> bool:
    """For (before, after) pairs in a row."""
    return all(side <= MOST_PADDING[index % 2] for index, side in enumerate(padding))


def is_too_heavy(conv: ops.Conv) -> bool:
    rows = conv.weight.reshape(len(conv.weight), -1)
    if rows.shape[1] * 127 <= HEAVIEST_FILTER:
        return False
    # Rounding can add half a step to each weight.
    steps = np.abs(rows).sum(1) * 127 / np.maximum(np.abs(rows).max(1), 1e-20) + rows.shape[1] / 2
    return bool(steps.max() > HEAVIEST_FILTER)


def _unrolls_too_far(node: ops.Windowed) -> bool:
    return max(node.stride) > LONGEST_STRIDE and math.prod(node.shape[:3]) > MOST_UNROLLED


def _is_primitive_gather(node: ops.Gather) -> bool:
    """Rows of a matrix, by 32-bit indices that firmware supplies."""
    x, indices = node.inputs
    is_given = isinstance(indices, ops.Input) and indices.dtype == "int32"
    fits = max(*x.shape, indices.size) <= LONGEST_AXIS and node.rank <= HIGHEST_RANK
    return is_given and fits and x.dtype == "float32" and x.rank == 2 and node.axis == 0


def _is_primitive_conv(node: ops.Conv) -> bool:
    x, reach, strided = node.inputs[0], node.reach, max(node.stride) > LONGEST_STRIDE
    if reach[0] > TALLEST_KERNEL or math.prod(reach) > LARGEST_KERNEL or max(node.dilation) > WIDEST_DILATION:
        return False
    if any(side >= reach[index // 2] for index, side in enumerate(node.padding)) or x.shape[3] > LONGEST_AXIS:
        return False
    if _unrolls_too_far(node) or not fits_padding(node.padding) or is_too_heavy(node):
        return False
    if node.is_depthwise or x.shape[3] == node.shape[3] == 1:
        return not strided  # Vela dies on it.
    return node.groups == 1 and not (strided and (any(node.padding) or node.dilation != (1, 1)))


def _is_primitive_pool(node: ops.Pool) -> bool:
    kernel = node.kernel
    if max(kernel) > LONGEST_POOL or pool_padding(node) is None or _unrolls_too_far(node):
        return False
    if not any(node.padding):
        return True
    if not fits_padding(node.padding):
        return False
    return max(node.stride) <= LONGEST_STRIDE and (
        isinstance(node, ops.MaxPool) or max(kernel) <= LONGEST_PADDED_AVERAGE
    )
