"""The NPU's own transposed convolution, which puts zeros between the pixels as it reads them."""

from typing import NamedTuple

import numpy as np

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.quantise.calibrate import Quantised
from difftest.quantise.weights import Filter


class Transposed(NamedTuple):
    """Its stride is 2, and its taps are in TOSA's order. `crops` are of the top, bottom, left and right."""

    source: Node
    filter: Filter
    crops: tuple[int, ...]


def as_transposed(model: Quantised, node: Node) -> Transposed | None:
    """A convolution of a spread image is one, and so is the spreading alone."""
    if isinstance(node, ops.Spread):
        depth = node.shape[3]
        ones = Filter(
            np.eye(depth, dtype=np.int8)[:, None, None], np.ones(depth, np.float32), np.zeros(depth, np.int32)
        )
        return Transposed(node.inputs[0], ones, (0, 0, 0, 0))
    if not isinstance(node, ops.Conv) or (crops := _crops(node)) is None:
        return None
    stored = model.filters[node]
    flipped = Filter(stored.weight[:, ::-1, ::-1], stored.scale, stored.bias, stored.zero_point)
    return Transposed(node.inputs[0].inputs[0], flipped, crops)


def is_never_stored(graph: Graph, node: Node) -> bool:
    """Whether it is a spread image whose readers all spread its source by themselves."""
    if not isinstance(node, ops.Spread) or node in graph.outputs:
        return False
    return all(isinstance(user, ops.Conv) and _crops(user) for user in graph.users[node])


def _crops(conv: ops.Conv) -> tuple[int, ...] | None:
    if not isinstance(conv.inputs[0], ops.Spread) or max(conv.groups, *conv.stride, *conv.dilation) > 1:
        return None
    if conv.shape[3] == 1:  # Its rescale cannot be fused.
        return None
    top, bottom, left, right = crops = tuple(conv.taps[side // 2] - 1 - conv.padding[side] for side in range(4))
    return crops if min(crops) >= 0 and {top - bottom, left - right} <= {0, 1} else None  # as PyTorch's can be
