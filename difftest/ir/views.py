"""Tensors whose transposition is put off until an operator needs it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from difftest.ir import build, ops
from difftest.ir.node import Node, Shape

T = TypeVar("T")
Axes = tuple[int | None, ...]


@dataclass(frozen=True)
class View:
    """Axis i of the tensor is axis `axes[i]` of `node`. Axes of size 1 may be on either side alone."""

    node: Node
    axes: Axes

    @staticmethod
    def of(node: Node) -> View:
        return View(node, tuple(range(node.rank)))

    @property
    def shape(self) -> Shape:
        return tuple(1 if axis is None else self.node.shape[axis] for axis in self.axes)

    def spread(self, values: Sequence[T], rest: T) -> list[T]:
        """One value for each of the tensor's axes, in the order of the node's."""
        placed = dict(zip(self.axes, values, strict=True))
        return [placed.get(axis, rest) for axis in range(self.node.rank)]

    def like(self, other: View) -> Node:
        """The data, arranged as `other` has its own."""
        source = dict(zip(other.axes, self.axes, strict=True))
        wanted = [axis for place in range(other.node.rank) if (axis := source.get(place)) is not None]
        order = [axis for axis in range(self.node.rank) if axis not in wanted] + wanted
        if len(wanted) < self.node.rank:
            # Leave axes of size 1 where they are, so that the permutation stays simple.
            rest = iter(wanted)
            order = [next(rest) if axis in wanted else axis for axis in range(self.node.rank)]
        return build.reshape(build.transpose(self.node, order), other.spread(self.shape, 1))

    def plain(self) -> Node:
        return self.like(View.of(ops.Input((), self.shape)))

    def permuted(self, order: Sequence[int]) -> View:
        return View(self.node, tuple(self.axes[axis] for axis in order))

    @property
    def is_in_order(self) -> bool:
        return not build.moves_data(self.node.shape, [axis for axis in self.axes if axis is not None])

    def reshaped(self, shape: Shape) -> View:
        old: list[Any] = [(size, axis) for size, axis in zip(self.shape, self.axes, strict=True) if size > 1]
        new = [(size, axis) for axis, size in enumerate(shape) if size > 1]
        if [size for size, _ in old] == [size for size, _ in new]:
            return self._with_ones_moved(shape)
        if self.is_in_order:
            return View.of(build.reshape(self.node, shape))
        stored = [axis for axis, size in enumerate(self.node.shape) if size > 1]
        groups = []
        while old:
            before, after = [old.pop(0)], [new.pop(0)]
            while (left := math.prod(s for s, _ in before)) != (right := math.prod(s for s, _ in after)):
                (before if left < right else after).append((old if left < right else new).pop(0))
            places = [stored.index(axis) for _, axis in before if axis is not None]
            if places != list(range(places[0], places[0] + len(places))):
                return View.of(build.reshape(self.plain(), shape))
            groups.append((places[0], [axis for _, axis in after]))
        order = [axis for axis, size in enumerate(shape) if size == 1]
        order += [axis for _, axes in sorted(groups) for axis in axes]
        return View(build.reshape(self.node, [shape[axis] for axis in order]), build.inverse(order))

    def _with_ones_moved(self, shape: Shape) -> View:
        pending = list(zip(self.shape, self.axes, strict=True))
        axes: list[int | None] = []
        for size in shape:
            while size > 1 and pending[0][0] == 1:
                pending.pop(0)
            axes.append(pending.pop(0)[1] if pending and pending[0][0] == size else None)
        return View(self.node, tuple(axes))
