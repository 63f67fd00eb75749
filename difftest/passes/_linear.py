"""Layers with nothing between them but a rounding, which are linear together."""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._parts import dense_weight


def unrounded(x: Node, graph: Graph) -> Node:
    """What lies before a clamp that has no ends and one reader, and so only brings an encoding."""
    is_open = isinstance(x, ops.Clamp) and (x.low, x.high) == (-np.inf, np.inf) and not x.rounds
    return unrounded(x.inputs[0], graph) if is_open and graph.only_user(x) else x


def is_pointwise(conv: ops.Conv) -> bool:
    return max(*conv.taps, *conv.stride, conv.groups) == 1 and not any(conv.padding) and not conv.request.selects


def followed_by(first: ops.Conv, matrix: np.ndarray, shift: np.ndarray) -> ops.Conv:
    """One dense convolution for `first` and a pointwise layer after it."""
    weight = np.tensordot(matrix, dense_weight(first), 1)
    bias = shift if first.bias is None else matrix @ first.bias + shift
    return build.reconv(first.having(request=Request(), folded=False), weight=weight, bias=bias, groups=1)
