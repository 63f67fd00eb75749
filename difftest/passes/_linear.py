"""Layers with nothing between them but a rounding, which are linear together."""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._parts import dense_weight


def is_open(x: Node) -> bool:
    """A clamp with no ends only brings an encoding."""
    return isinstance(x, ops.Clamp) and (x.low, x.high) == (-np.inf, np.inf) and not x.rounds


def unrounded(x: Node, graph: Graph) -> Node:
    """What lies before an open clamp that has one reader."""
    return unrounded(x.inputs[0], graph) if is_open(x) and graph.only_user(x) else x


def bias_of(layer: ops.Weighted) -> np.ndarray:
    return np.zeros(len(layer.weight), np.float32) if layer.bias is None else layer.bias


def is_pointwise(conv: ops.Conv) -> bool:
    return max(*conv.taps, *conv.stride, conv.groups) == 1 and not any(conv.padding) and not conv.request.selects


def followed_by(first: ops.Conv, matrix: np.ndarray, shift: np.ndarray) -> ops.Conv:
    """One dense convolution for `first` and a pointwise layer after it."""
    weight = np.tensordot(matrix, dense_weight(first), 1)
    bias = matrix @ bias_of(first) + shift
    return build.reconv(first.having(request=Request(), folded=False), weight=weight, bias=bias, groups=1)
