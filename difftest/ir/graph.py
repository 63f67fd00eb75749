"""A graph of operators, and substitution in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from difftest.ir import ops
from difftest.ir.node import Node, Origin, Shape


def ancestors(outputs: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The nodes that `outputs` need, producers first, without those at which `stop` holds."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            ordered.append(node)
        elif node not in seen and not stop(node):
            seen.add(node)
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(node.inputs))
    return ordered


@dataclass(frozen=True, eq=False)
class Graph:
    """Each input and output is the model's tensor, transposed by the matching permutation."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    input_permutations: tuple[Shape, ...]
    output_permutations: tuple[Shape, ...]
    states: tuple[tuple[int, int], ...] = ()  # each an input and the output that feeds it, which share an encoding
    wide_outputs: frozenset[int] = frozenset()  # those that may leave in 16 bits
    came_quantised: bool = False  # and so has a clamp with an encoding wherever the model rounds
    unsigned_outputs: frozenset[int] = frozenset()  # those that leave as uint8
    keeps_roundings: bool = False  # it is held to a model that rounds at those clamps, so none of them may go

    @staticmethod
    def of(inputs: Sequence[Node], outputs: Sequence[Node]) -> Graph:
        def unchanged(nodes: Sequence[Node]) -> tuple[Shape, ...]:
            return tuple(tuple(range(node.rank)) for node in nodes)

        return Graph(tuple(inputs), tuple(outputs), unchanged(inputs), unchanged(outputs))

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node, producers first; the inputs lead."""
        return ancestors((*self.inputs, *self.outputs))

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for operand in dict.fromkeys(node.inputs):
                users[operand].append(node)
        return users

    def only_user(self, node: Node) -> Node | None:
        """The one reader of `node`, if nothing else needs its value."""
        users = self.users[node]
        return users[0] if len(users) == 1 and node not in self.outputs else None

    def substitute(self, replacements: Mapping[Node, Node]) -> Graph:
        """Swap nodes for others of the same shape. A replacement may read the node that it replaces.

        Reshapes that come to follow each other are joined."""
        built: dict[Node, Node] = {}

        def relink(node: Node, origin: Origin) -> None:
            inputs = tuple(built[operand] for operand in node.inputs)
            if isinstance(node, ops.Reshape) and isinstance(inputs[0], ops.Reshape):
                inputs = inputs[0].inputs
            if isinstance(node, ops.Reshape) and inputs[0].shape == node.shape:
                built[node] = inputs[0]
            elif inputs == node.inputs and (node.origin != Origin() or isinstance(node, ops.Input)):
                built[node] = node
            else:
                built[node] = replace(node, inputs=inputs, origin=origin if node.origin == Origin() else node.origin)

        for node in self.nodes:
            if node not in built:
                relink(node, node.origin)
            if node in replacements:
                new = replacements[node]
                if new.shape != node.shape:
                    raise ValueError(f"cannot replace {node} with {new}")
                for fresh in ancestors([new], stop=built.__contains__):
                    relink(fresh, node.origin)
                built[node] = built[new]
        return replace(self, outputs=tuple(built[node] for node in self.outputs))

    def rebuilt(self, make: Callable[[Node], Node]) -> Graph:
        """With every node, inputs too, as `make` gives it. That gets each node on the new graph's operands."""
        built: dict[Node, Node] = {}
        for node in self.nodes:
            built[node] = make(replace(node, inputs=tuple(built[x] for x in node.inputs)))
        inputs = [next(x for x in ancestors([built[node]]) if isinstance(x, ops.Input)) for node in self.inputs]
        return replace(self, inputs=tuple(inputs), outputs=tuple(built[node] for node in self.outputs))

    def __reduce__(self) -> tuple[Any, ...]:
        # Producers first, so that pickle never recurses down a deep network.
        return _unpickle, (self.nodes, tuple(getattr(self, each.name) for each in fields(self)))


def _unpickle(_nodes: list[Node], values: tuple[Any, ...]) -> Graph:
    return Graph(*values)
