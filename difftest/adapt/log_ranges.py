"""Compute the logarithm of a power spectrum in several ranges, and take the largest.

Identity: log(x) = max(log(x), log(min(x, t))), and the same where the terms of x are limited before they are summed.

Cause: a power spans twice as many decibels as its signal, more than 16 bits hold, so the quiet bands round to zero.
Each range is exact where it is neither limited nor too coarse, and too low elsewhere.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from difftest.ir import build, ops
from difftest.ir.evaluate import apply_to_each, run
from difftest.ir.graph import Graph, ancestors
from difftest.ir.node import Node, Request
from difftest.quantise.widths import rescaled, wide

_RATIO = 64  # A 16-bit table has 256 lines above zero, and the first few are too coarse for a logarithm.
_MOST_RANGES = 5
_HEADROOM = 8  # for a term whose weight in a sum is small
_QUIETEST = 0.01  # the share of the values that may lie below the last range


def with_log_ranges(graph: Graph, inputs: Sequence[np.ndarray]) -> Graph:
    """`graph` itself, if it has no logarithm of a wide range."""
    logs = [node for node in graph.nodes if isinstance(node, ops.Log) and not node.request]
    if not logs:
        return graph
    spans: dict[Node, tuple[float, float]] = {}
    signed: set[Node] = set()

    def observe(node: Node, operands: Sequence[torch.Tensor]) -> torch.Tensor:
        value = apply_to_each(node, operands)
        if node in logs and len(positive := operands[0][operands[0] > 0].numpy()):
            spans[node] = float(np.quantile(positive, _QUIETEST)), float(positive.max())
        if node.dtype != "float32" or value.min() < 0:
            signed.add(node)
        return value

    run(graph, inputs, observe)
    replacements: dict[Node, Node] = {}
    for node, (low, high) in spans.items():
        count = min(math.ceil(math.log(high / low, _RATIO)), _MOST_RANGES)
        x, steps = _split(node)
        if count > 1 and x not in signed:
            parts = [_wide(x), *(_limited(x, high / _RATIO**at, signed) for at in range(1, count))]
            replacements[node], *finer = (ops.Table((part,), steps=steps, request=Request(bits=16)) for part in parts)
            for each in finer:
                replacements[node] = build.binary(ops.Maximum, replacements[node], each)
    return graph.substitute(replacements) if replacements else graph


def _split(node: Node) -> tuple[Node, tuple[Node, ...]]:
    """The power, and the steps of a table for the logarithm with the floor that keeps it finite."""
    x, scalar = node.inputs[0], ops.Input((), ())
    floored: Node = scalar
    constants = [each for each in x.inputs if isinstance(each, ops.Const) and each.size == 1]
    if (isinstance(x, ops.Add | ops.Maximum) and constants) or isinstance(x, ops.Clamp):
        floored = x.resized((), *(build.reshape(each, ()) if each in constants else scalar for each in x.inputs))
        x = next(each for each in x.inputs if each not in constants)
    return x, tuple(ancestors([scalar, node.resized((), floored)]))


def _wide(x: Node) -> Node:
    return wide(x) if isinstance(x, ops.Weighted | ops.Matmul | ops.Arithmetic | ops.Summation) else rescaled(x, 16)


def _limited(x: Node, top: float, signed: set[Node], is_last: bool = True) -> Node:
    """At most `x`, and the same wherever that is well under `top`. All of it has 16 bits."""
    varying = [each for each in x.inputs if not isinstance(each, ops.Const)]
    gains = [x.weight] if isinstance(x, ops.Weighted) else [c.value for c in x.inputs if isinstance(c, ops.Const)]
    gain = float(np.median(gains[0].reshape(-1, *gains[0].shape[-1:]).max(-1))) if gains and gains[0].ndim else 1.0
    is_sum = isinstance(x, ops.Add | ops.Summation) or (isinstance(x, ops.Weighted | ops.Matmul | ops.Mul) and gains)

    def on(limit: float) -> Node:
        return x.on(*(_limited(each, limit, signed, False) if each in varying else each for each in x.inputs))

    if isinstance(x, ops.Mul) and x.inputs[0] is x.inputs[1]:
        root = build.clamp(rescaled(x.inputs[0], 16), -math.sqrt(top), math.sqrt(top))
        return wide(x.on(root, root))
    if signed.isdisjoint(x.inputs) and all(each.min() >= 0 for each in gains):
        if isinstance(x, ops.Reshape | ops.Permute | ops.Slice):
            return x.on(_limited(x.inputs[0], top, signed, is_last))
        if isinstance(x, ops.Sqrt):
            scalar = ops.Input((), ())
            return ops.Table(on(top**2).inputs, steps=(scalar, x.resized((), scalar)), request=Request(bits=16))
        if is_sum:
            mixes = not isinstance(x, ops.Add | ops.Mul)
            made = wide(on(top * _HEADROOM**mixes / (gain if gain > 0 and not isinstance(x, ops.Add) else 1)))
            return build.clamp(made, high=top) if is_last else made
    return build.clamp(rescaled(x, 16), high=top)
