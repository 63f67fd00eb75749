"""Remove the channels between two layers that are constant or unread.

Identity: a channel whose weights are zero, or whose ReLU no input can open, is a constant, and so a part of the next
layer's bias. Padding gives such a channel a border, and the few that span all those borders stay.

Cause: training with weight decay leaves many such channels, and both flows compute and store them all. Only the
weights decide this, since samples cannot show that a channel never fires.
"""

import numpy as np
from scipy import linalg

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._channels import chain_before, with_channels, with_rows
from difftest.passes.base import Kind, rewrite

_NEGLIGIBLE = 1e-7  # of the strongest channel: under float32's own rounding
_HUGE = 1e30


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Weighted) or (chain := chain_before(node, graph)) is None:
        return []
    first, steps = chain
    dead = _dead(first, steps, node)
    if not dead.any() or dead.all():
        return []
    kept, weight, bias = _folded(node, _constant_maps(first, steps), dead)
    if len(kept) == len(dead):
        return []
    narrowed = with_rows(first, kept)
    for step in steps:
        narrowed = with_channels(step, narrowed, kept, len(dead))
    return [node.on(narrowed).having(weight=weight, bias=bias)]


def _dead(first: ops.Weighted, steps: list[Node], last: ops.Weighted) -> np.ndarray:
    rows = first.weight.reshape(len(first.weight), -1).astype(np.float64)
    reach = np.abs(rows).max(1) * np.abs(last.weight).reshape(-1, len(rows)).max(0)
    for step in steps:
        if isinstance(step, ops.Conv | ops.Affine):
            reach *= np.abs(step.weight if isinstance(step, ops.Conv) else step.scale).reshape(len(rows), -1).max(1)
    return (reach <= _NEGLIGIBLE * np.quantile(reach, 0.99, method="higher")) | _never_open(first, steps)


def _never_open(first: ops.Weighted, steps: list[Node]) -> np.ndarray:
    """The channels that no input can lift above the floor of a clamp."""
    source, closed = first.inputs[0], np.zeros(len(first.weight), bool)
    given = source.request.encoding.span if source.request.encoding and not source.inputs else (-np.inf, np.inf)
    low, high = np.clip((source.low, source.high) if isinstance(source, ops.Clamp) else given, -_HUGE, _HUGE)
    for step in (first, *steps):
        if isinstance(step, ops.Clamp):
            closed |= high <= step.low
            low, high = np.clip([low, high], step.low, step.high)
        elif isinstance(step, ops.Weighted):
            rows = step.weight.reshape(len(closed), -1).astype(np.float64)
            rising, falling = np.maximum(rows, 0).sum(1), np.minimum(rows, 0).sum(1)
            low, high, bias = np.minimum(low, 0), np.maximum(high, 0), 0 if step.bias is None else step.bias
            low, high = rising * low + falling * high + bias, rising * high + falling * low + bias
        else:
            break
    return closed


def _constant_maps(first: ops.Weighted, steps: list[Node]) -> np.ndarray:
    """What the last layer reads where the first gives its bias alone."""
    x = start = ops.Input((), first.shape)
    made: Node = x
    for step in steps:
        made = step.on(made)
    bias = np.broadcast_to(np.float32(0) if first.bias is None else first.bias, first.shape)
    from difftest.ir.evaluate import evaluate  # The command lists the passes, and must not load PyTorch.

    return evaluate(Graph.of([start], [made]), [bias])[0]


def _folded(node: ops.Weighted, maps: np.ndarray, dead: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The channels that stay, and the last layer's weight and bias on those."""
    weight = node.weight.reshape(len(node.weight), -1, len(dead)).astype(np.float64)
    values = maps.reshape(-1, maps.shape[-1] // len(dead), len(dead))[..., dead].astype(np.float64)
    # A bias is also added where the layer reads its own padding, so there it cannot stand for a channel.
    level = values.mean(0) * (not isinstance(node, ops.Conv) or not any(node.padding))
    borders = (values - level).reshape(-1, dead.sum())
    triangle, order = linalg.qr(borders, mode="r", pivoting=True)
    count = int((np.abs(np.diag(triangle)) > 1e-6 * np.linalg.norm(values, axis=0).max()).sum())
    basis, rest = np.flatnonzero(dead)[order[:count]], np.flatnonzero(dead)[order[count:]]
    shares = linalg.solve_triangular(triangle[:count, :count], triangle[:count, count:])
    weight[..., basis] += weight[..., rest] @ shares.T
    shift = (weight[..., rest] * (level[:, order[count:]] - level[:, order[:count]] @ shares)).sum((1, 2))
    kept = np.setdiff1d(np.arange(len(dead)), rest)
    bias = shift if node.bias is None else node.bias + shift
    return kept, weight[..., kept].reshape(*node.weight.shape[:-1], -1).astype(np.float32), bias.astype(np.float32)
