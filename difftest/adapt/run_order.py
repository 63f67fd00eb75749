"""Run a graph's branches in the order that holds the least at once.

Identity: a + b = b + a, a b = b a, and max(y, min(x, -inf)) = y for any one value x, which then has to be made first.

Cause: Vela ignores the order of a file. It goes depth first from the last output, through each operator's last operand
first, so a large tensor can wait through a whole network for the one small layer that would free it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from difftest.adapt._memory import Memory, operands_in_order, run_order
from difftest.ir import build, ops
from difftest.ir.graph import Graph, ancestors
from difftest.ir.node import Node
from difftest.passes._parts import least_after
from difftest.quantise.widths import rescaled
from difftest.targets.legality import is_primitive

_MOST_NODES, _MOST_CHANGES, _MOST_TRIED = 600, 8, 32
_LEAST_SAVING = 0.98
_FUSED = ops.Clamp | ops.Lookup | ops.Reshape | ops.Concat | ops.Pad
_POWER = 8  # of the bytes held at each place, so that lowering one of two equal peaks counts


class _Order(NamedTuple):
    swapped: frozenset[Node] = frozenset()
    firsts: tuple[Node, ...] = ()


def reordered(graph: Graph, cascaded: bool) -> list[Graph]:
    """Those that promise a lower peak: by swaps alone, which are free, and with tensors that are made first."""
    if len(graph.nodes) > _MOST_NODES or graph.states or not all(map(is_primitive, graph.nodes)):
        return []
    orders, order, found = _Orders(graph, cascaded), _Order(), list[Graph]()
    peak = orders.held(order).max()
    for may_force in (False, True):
        if (better := orders.improved(order, may_force)) != order:
            changed = orders.applied(order := better)
            if (lower := _Orders(changed, cascaded).held(_Order()).max()) <= _LEAST_SAVING * peak:
                found, peak = [*found, changed], lower
    return found


class _Orders:
    def __init__(self, graph: Graph, cascaded: bool) -> None:
        self._graph, self._cascaded, self._memory = graph, cascaded, Memory(graph)

    def held(self, order: _Order) -> np.ndarray:
        return self._memory.held(run_order(self._graph, *order), self._cascaded)

    def improved(self, order: _Order, may_force: bool) -> _Order:
        def height(each: _Order) -> float:
            return float(np.linalg.norm(self.held(each), _POWER))

        for _ in range(_MOST_CHANGES):
            better = min(self._neighbours(order, may_force), key=height, default=order)
            if height(better) > 0.995 * height(order):
                break
            order = better
        return order

    def applied(self, order: _Order) -> Graph:
        changes = {node: node.on(*node.inputs[::-1]) for node in order.swapped}
        if order.firsts and (anchor := self._anchor(order)):
            least = least_after(order.firsts[0])
            for node in order.firsts[1:]:
                corner = build.window(node, [0] * node.rank, [1] * node.rank)
                least = build.binary(ops.Minimum, rescaled(corner), least)
            waiting = changes.get(anchor, anchor), build.reshape(least, [1] * anchor.rank)
            changes[anchor] = build.binary(ops.Maximum, *waiting)
        return self._graph.substitute(changes)

    def _neighbours(self, order: _Order, may_force: bool) -> Iterator[_Order]:
        """Only what is neither before nor after the peak by its data can change what is held there."""
        graph, nodes = self._graph, run_order(self._graph, *order)
        peak = nodes[int(self.held(order).argmax())]
        before, after = set(ancestors([peak])), {peak}
        for node in nodes:
            if not after.isdisjoint(node.inputs):
                after.add(node)
        if all(node in before or node in after or not node.inputs for node in nodes):
            return
        later = [node for node in nodes if node not in before]
        changes = [order._replace(swapped=order.swapped ^ {x}) for x in filter(_commutes, later)][:_MOST_TRIED]
        if may_force and not graph.users[graph.outputs[-1]]:
            stored = [node for node in (peak, *later) if self._is_stored(node) and node not in order.firsts]
            for node in sorted(stored, key=lambda x: x in after)[:_MOST_TRIED]:
                changes += [order._replace(firsts=each) for each in ((*order.firsts, node), (node, *order.firsts))]
        yield from (each for each in changes if not each.firsts or self._anchor(each))

    def _anchor(self, order: _Order) -> Node | None:
        """The smallest tensor on Vela's first way down, where it has run nothing yet."""
        node, needed, way = self._graph.outputs[-1], set(ancestors(order.firsts)), []
        while node.inputs and node not in needed:
            way.append(node)
            node = next((x for x in operands_in_order(node, self._graph, order.swapped) if x.inputs), node.inputs[0])
        return min(filter(self._is_stored, way), key=lambda x: x.size, default=None)

    def _is_stored(self, node: Node) -> bool:
        """Then one more reader breaks up nothing that Vela would fuse."""
        is_plain = bool(node.inputs) and node.dtype == "float32" and 0 < node.rank <= 4
        user = self._graph.only_user(node)
        return is_plain and not isinstance(node, ops.Slice) and not isinstance(user, _FUSED)


def _commutes(node: Node) -> bool:
    return isinstance(node, ops.Add | ops.Mul) and all(x.inputs and x.shape == node.shape for x in node.inputs)
