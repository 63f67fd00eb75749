"""A graph with other sizes, as if its model had been written and trained so. Its weights only have the right look."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Malformed, Node
from difftest.ir.verify import verify


def resized(graph: Graph, target: Node, change: Callable[[Any], Node]) -> Graph:
    """With `change` made to one node, and all later ones fitted to it. Raises Malformed where they cannot be."""
    originals = iter(graph.nodes)

    def fitted(node: Node) -> Node:
        original = next(originals)
        if any(new.shape != old.shape for new, old in zip(node.inputs, original.inputs, strict=True)):
            node = _fitted(node, original.inputs[0].shape)
        return _with_own_shape(change(node)) if original is target else node

    try:
        return verify(graph.rebuilt(fitted))
    except (ValueError, IndexError) as error:
        raise Malformed(str(error)) from error


def cycled(array: np.ndarray, axis: int, size: int) -> np.ndarray:
    return np.take(array, np.arange(size), axis, mode="wrap")


def _with_own_shape(node: Node) -> Node:
    return replace(node, shape=tuple(node.shape_rule()))


def _fitted(node: Node, was: tuple[int, ...]) -> Node:
    now = node.inputs[0].shape
    match node:
        case ops.Reshape():
            return replace(node, shape=_regrouped(was, node.shape, now))
        case ops.Resize():
            return replace(
                node, shape=tuple(size * new // old for size, new, old in zip(node.shape, now, was, strict=True))
            )
        case ops.Slice():  # It leaves out as much as it did.
            axes = zip(node.shape, now, was, node.steps, strict=True)
            return replace(node, shape=tuple(size + (new - old) // step for size, new, old, step in axes))
        case ops.Pool() if node.shape[1:3] == (1, 1):
            node = node.having(kernel=now[1:3], padding=(0, 0, 0, 0))
        case ops.Convolution() if node.groups == was[-1] > 1:
            rows = len(node.weight) // was[-1] * now[-1]
            node = node.having(groups=now[-1], weight=cycled(node.weight, 0, rows), bias=np.ones(rows, np.float32))
        case ops.Weighted():
            node = node.having(weight=cycled(node.weight, -1, node.weight.shape[-1] * now[-1] // was[-1]))
        case ops.Affine() | ops.Prelu():
            arrays = {name: value for name, value in node.attributes().items() if isinstance(value, np.ndarray)}
            node = node.having(**{name: cycled(value, 0, now[-1]) for name, value in arrays.items()})
    return _with_own_shape(node)


def _regrouped(was: tuple[int, ...], shape: tuple[int, ...], now: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that merges the same axes of `now` as `shape` does of `was`."""
    sizes, at = [], 0
    for size in shape:
        first = at
        while math.prod(was[first:at]) < size:
            at += 1
        if math.prod(was[first:at]) != size:
            raise Malformed("a reshape that splits an axis cannot be fitted")
        sizes.append(math.prod(now[first:at]))
    return tuple(sizes)
