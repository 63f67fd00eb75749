"""Letting layers of a quantised file merge across a tensor whose range is never the limit.

The file's float model clips every tensor, so no two of its layers are linear together. An opened tensor keeps its
encoding, and so saturates as before, wherever it is still stored.
"""

from collections.abc import Sequence

import numpy as np
import torch

from difftest.ir import ops
from difftest.ir.evaluate import apply_to_each, run
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.quantise.groups import given_encoding

_MERGEABLE = ops.Conv | ops.Linear | ops.Add | ops.Pad | ops.Softmax


def with_open_ranges(graph: Graph, inputs: Sequence[np.ndarray]) -> Graph:
    """A range is opened if it clips less from the samples than the rounding to its steps adds."""
    steps = {node: step for node in graph.nodes if (step := _step_of_plain_range(node, graph))}
    if not steps or graph.keeps_roundings:
        return graph
    clipped = dict.fromkeys(steps, 0.0)

    def observe(node: Node, operands: Sequence[torch.Tensor]) -> torch.Tensor:
        value = apply_to_each(node, operands)
        if node in steps:
            clipped[node] += float((value - operands[0]).square().sum())
        return value

    run(graph, inputs, observe)
    opened = {x.identity for x, step in steps.items() if clipped[x] <= len(inputs[0]) * x.size * step**2 / 12}
    before_layers = {x.identity for x in steps if all(isinstance(user, ops.Weighted) for user in graph.users[x])}

    def without_ends(node: Node) -> Node:
        if not isinstance(node, ops.Clamp) or node.identity not in opened:
            return node
        [x] = node.inputs
        if node.identity in before_layers and _bits(x) == _bits(node):
            return x  # It only changed the scale, which a layer's multipliers take up.
        return node.having(low=-np.inf, high=np.inf)

    return graph.rebuilt(without_ends)


def _bits(node: Node) -> int | None:
    return encoding.bits if (encoding := given_encoding(node)) else None


def _step_of_plain_range(node: Node, graph: Graph) -> float | None:
    """For a clamp that only brings an encoding, before what may merge. One that ends at zero stands for a ReLU."""
    encoding = node.request.encoding
    if not isinstance(node, ops.Clamp) or encoding is None or node.rounds:
        return None
    low, high = encoding.span
    is_plain = node.low <= low < 0 < high <= node.high
    may_merge = node not in graph.outputs and all(isinstance(user, _MERGEABLE) for user in graph.users[node])
    return encoding.scale if is_plain and may_merge else None
