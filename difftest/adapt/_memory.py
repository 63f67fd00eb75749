"""A rough model of the order in which Vela runs a graph, and of what it holds meanwhile.

It only says which tilings and orders are worth pricing.
"""

from collections.abc import Container, Sequence

import numpy as np

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.quantise.widths import bits_of
from difftest.targets.legality import LANES

_COPIED = ops.Input | ops.Const | ops.Reshape | ops.Slice | ops.Concat | ops.Pad


def run_order(graph: Graph, swapped: Container[Node] = (), firsts: Sequence[Node] = ()) -> list[Node]:
    """Vela goes depth first from the last output. Constants are left out.

    This is its order if the `swapped` nodes had their operands the other way round, and `firsts` were made first.
    """
    order, seen = list(graph.inputs), set(graph.inputs)
    stack = [(node, False) for node in (*graph.outputs, *reversed(firsts))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order.append(node)
        elif node not in seen and node.inputs:
            seen.add(node)
            stack.append((node, True))
            stack.extend((x, False) for x in reversed(operands_in_order(node, graph, swapped)))
    return order


def operands_in_order(node: Node, graph: Graph, swapped: Container[Node] = ()) -> list[Node]:
    """The last comes first, except for parts that are written straight into a concatenation."""
    operands = list(node.inputs[::-1])
    if isinstance(node, ops.Concat) or node.request.by_convolution:
        direct = [x for x in node.inputs if graph.only_user(x) and not isinstance(x, _COPIED)]
        operands = [*direct, *(x for x in operands if x not in direct)]
    return operands[::-1] if node in swapped else operands


def _is_written_into(node: Node, graph: Graph) -> bool:
    return isinstance(graph.only_user(node), ops.Concat | ops.Pad) and not isinstance(node, _COPIED)


class Memory:
    """Tensors that are fused, viewed or overwritten share one buffer, which goes by the name of its `home`."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._bits = graph, bits_of(graph)
        self.home: dict[Node, Node] = {}
        for node in reversed(graph.nodes):
            user = graph.only_user(node)
            self.home[node] = self.home[user] if user and self._is_stored_in(node, user) else node
        for node in graph.nodes:
            if isinstance(node, ops.Slice) and self.home[node] is node and node not in graph.outputs:
                self.home[node] = self.home[node.inputs[0]]
        self.buffers = [node for node, home in self.home.items() if node is home and not isinstance(node, ops.Const)]
        self.index = {node: index for index, node in enumerate(self.buffers)}
        self.bytes = np.array([self._bytes(node) for node in self.buffers])
        self._rows = self.rolling(stripe=2)

    def rolling(self, stripe: int) -> np.ndarray:
        """The share of each buffer's rows that a cascade holds, if it makes `stripe` rows at a time."""
        return np.array([self._rolling_rows(node, stripe) for node in self.buffers])

    def lives(self, order: Sequence[Node], cascaded: bool) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last place in `order` at which each buffer is held."""
        starts, ends = [len(order)] * len(self.buffers), [0] * len(self.buffers)
        for at, node in reversed(list(enumerate(order))):
            starts[self.index[self.home[node]]] = at if node.inputs else 0
            for x in (node, *node.inputs):
                if (buffer := self.index.get(self.home[x])) is not None:
                    ends[buffer] = max(ends[buffer], len(order) - 1 if x in self.graph.outputs else at)
        if not cascaded:
            return np.array(starts), np.array(ends)
        # A cascade holds all its buffers from its first layer to its last.
        joins = [bool(at) and self.rolls(order[at - 1]) and order[at - 1] in x.inputs for at, x in enumerate(order)]
        cascade = np.cumsum(np.logical_not(joins))
        return np.searchsorted(cascade, cascade[starts]), np.searchsorted(cascade, cascade[ends], "right") - 1

    def rolls(self, node: Node) -> bool:
        return bool(self._rows[self.index[self.home[node]]] < 1)

    def held(self, order: Sequence[Node], cascaded: bool) -> np.ndarray:
        """The bytes at each place in `order`."""
        starts, ends = self.lives(order, cascaded)
        sizes, count = self.bytes * self._rows if cascaded else self.bytes, len(order) + 1
        held = np.cumsum(np.bincount(starts, sizes, count) - np.bincount(ends + 1, sizes, count))[:-1]
        return np.minimum(held, self.held(order, cascaded=False)) if cascaded else held

    def _is_stored_in(self, node: Node, user: Node) -> bool:
        if isinstance(user, ops.Reshape) or _is_written_into(node, self.graph):
            return not isinstance(node, ops.Const)
        if (
            not isinstance(user, ops.Elementwise)
            or user.request.by_convolution
            or isinstance(node, ops.Const | ops.Slice)
        ):
            return False
        if isinstance(user, ops.Clamp | ops.Lookup):
            return True
        spare = (x for x in user.inputs if self.graph.only_user(x) and x.shape == user.shape and x.inputs)
        is_alike = self._bits[node] == self._bits[user] and not isinstance(self.home[user], ops.Concat | ops.Pad)
        return is_alike and node is next((x for x in spare if not isinstance(x, ops.Slice)), None)

    def _bytes(self, node: Node) -> float:
        """Between layers, channels are stored in blocks."""
        size = node.size * self._bits[node] / 8
        is_reshaped = any(isinstance(each, ops.Reshape) for each in (node, *self.graph.users[node]))
        if is_reshaped or not node.rank or not node.inputs or node in self.graph.outputs:
            return size
        return size * (1 + -node.shape[-1] % LANES / node.shape[-1])

    def _rolling_rows(self, node: Node, stripe: int) -> float:
        """A cascade is taken to end at a tensor that is smaller than those on both sides."""
        user, maker = self.graph.only_user(node), node
        while isinstance(maker, ops.Unary):
            maker = maker.inputs[0]
        if not isinstance(user, ops.Conv | ops.Pool) or not isinstance(maker, ops.Conv | ops.Pool | ops.Binary):
            return 1
        if node.size < min(user.size, maker.inputs[0].size):
            return 1
        return min((user.reach[0] + (2 * stripe - 1) * user.stride[0]) / node.shape[1], 1)
