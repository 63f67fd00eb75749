"""Fold batch norms and constant scales and shifts into the layers beside them.

Identity: a * (W x + b) + c = (a W) x + (a b + c), and W (a x + c) + b = (W a) x + (W c + b). A scale and shift for
each channel also passes through slices, averages and, where the scale is positive, maxima.

Cause: ExecuTorch folds a batch norm only straight after a convolution. Anywhere else it becomes several elementwise
operators, each with its own rounding.
"""

from dataclasses import replace

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import like
from difftest.passes.base import Decline, Kind, rewrite


@rewrite(Kind.FOLDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if isinstance(node, ops.Conv | ops.Linear):
        return _into_next(node, graph)
    if (form := as_affine(node)) is None:
        return []
    folded = _into_previous(*form, graph)
    return [] if folded is None else [like(node, folded)]


def as_affine(node: Node) -> tuple[Node, np.ndarray, np.ndarray] | None:
    """The operand, scale and shift of anything that is one for each channel."""
    if isinstance(node, ops.Affine):
        return node.inputs[0], node.scale, node.shift
    if not isinstance(node, ops.Neg | ops.Arithmetic | ops.Div) or node.dtype != "float32" or not node.rank:
        return None
    ones = np.ones(node.shape[-1], np.float32)
    if isinstance(node, ops.Neg):
        return node.inputs[0], -ones, 0 * ones
    first = isinstance(node.inputs[0], ops.Const)
    x, constant = node.inputs[::-1] if first else node.inputs
    if (
        not isinstance(constant, ops.Const)
        or x.shape != node.shape
        or constant.size != constant.shape[-1]
        or node.request
    ):
        return None
    value = constant.value.reshape(-1) * ones
    if not np.isfinite(value).all() or (isinstance(node, ops.Div) and (first or not value.all())):
        return None
    if isinstance(node, ops.Mul | ops.Div):
        return x, value if isinstance(node, ops.Mul) else 1 / value, 0 * ones
    return (x, ones, value) if isinstance(node, ops.Add) else (x, -ones, value) if first else (x, ones, -value)


def _into_previous(x: Node, scale: np.ndarray, shift: np.ndarray, graph: Graph) -> Node | None:
    if graph.only_user(x) is None:
        return None
    if isinstance(x, ops.Weighted):
        weight = x.weight * scale.reshape(-1, *[1] * (x.weight.ndim - 1))
        # A convolution that only moved values now computes new ones, in a scale of their own.
        request = replace(x.request, selects=False)
        return x.having(weight=weight, request=request, bias=shift if x.bias is None else x.bias * scale + shift)
    if (inner := as_affine(x)) is not None:
        return build.affine(inner[0], inner[1] * scale, inner[2] * scale + shift)
    if not x.inputs or not x.inputs[0].rank:
        return None
    source = x.inputs[0]
    uniform = np.ptp(scale) == np.ptp(shift) == 0
    if isinstance(x, ops.Reshape | ops.Permute | ops.Slice | ops.Mean | ops.Amax) and uniform:
        scale, shift = (np.full(source.shape[-1], values[0]) for values in (scale, shift))
    elif source.shape[-1] != x.shape[-1] or (isinstance(x, ops.Permute) and x.order[-1] != x.rank - 1):
        return None
    rising = bool((scale > 0).all())
    if isinstance(x, ops.Reshape | ops.Permute | ops.Slice | ops.Mean | ops.AvgPool | ops.Resize) or (
        rising and isinstance(x, ops.MaxPool | ops.Amax)
    ):
        folded = _into_previous(source, scale, shift, graph)
        return None if folded is None else x.on(folded)
    if isinstance(x, ops.Clamp) and rising and not shift.any() and (x.low, x.high) == (0, np.inf):
        folded = _into_previous(source, scale, shift, graph)
        return None if folded is None else x.on(folded)
    return None


def _into_next(node: ops.Weighted, graph: Graph) -> list[Node]:
    between = node.inputs[0] if isinstance(node.inputs[0], ops.Reshape) and graph.only_user(node.inputs[0]) else None
    before = (between or node).inputs[0]
    if (form := as_affine(before)) is None or node.request.selects:
        return []
    x, scale, shift = form
    channels = node.inputs[0].shape[-1]
    if channels % len(scale):
        return []
    if shift.any() and isinstance(node, ops.Conv) and any(node.padding):
        raise Decline("the convolution pads with zeros, which the shift would change")
    # Each filter has one scale, so input channels of very different gains would round each other away. That
    # is no loss under a plain product, such as with a window, whose small gains are on values that matter little.
    is_uneven = np.abs(scale).max() > 16 * np.abs(scale).min() and node.weight.shape[-1] > 1
    if is_uneven and not isinstance(before, ops.Mul) and not _evens(node, scale):
        raise Decline("the scales differ more than 16-fold, which int8 weights cannot hold")
    groups, weight = node.groups if isinstance(node, ops.Conv) else 1, node.weight
    grouped = weight.reshape(groups, len(weight) // groups, -1, weight.shape[-1])
    scale, shift = (np.tile(values, channels // len(values)).reshape(groups, 1, 1, -1) for values in (scale, shift))
    bias = (grouped * shift).sum((2, 3)).reshape(-1) + (0 if node.bias is None else node.bias)
    moved = node.on(build.reshape(x, node.inputs[0].shape))
    return [moved.having(weight=(grouped * scale).reshape(weight.shape), bias=bias)]


def _evens(node: ops.Weighted, scale: np.ndarray) -> bool:
    """Whether the scales bring the filter's columns closer together than they are."""
    columns = np.abs(node.weight).reshape(-1, node.weight.shape[-1]).max(0)
    if len(columns) != len(scale):
        return False
    return bool(np.log(columns * np.abs(scale) + 1e-30).std() < np.log(columns + 1e-30).std())
