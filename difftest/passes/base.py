"""What a pass is. Each lives in a module of its own, whose name and docstring are the pass's."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from difftest.ir.graph import Graph
from difftest.ir.node import Node

# One way to rewrite a site: a stand-in for the matched node, for several nodes, or for the whole graph.
Alternative = Node | Mapping[Node, Node] | Graph
Rule = Callable[[Node, Graph], Sequence[Alternative]]


class Decline(Exception):
    """The node is of the pass's kind, but the pass cannot rewrite it. The message says why."""


class Kind(Enum):
    LOWERS = (
        auto()
    )  # A must where the node cannot run on the NPU, and measured elsewhere. The first way is the default.
    MENDS = auto()  # A must wherever it matches.
    FOLDS = auto()  # Only takes work away, so the whole model is measured once and the sites are not.
    SPEEDS = auto()  # Kept where Vela counts fewer cycles.
    SHRINKS = auto()  # Tried only in the careful search, for a model that is out of bounds.
    SHARPENS = auto()  # Tried only while accuracy is out of bounds.


@dataclass(frozen=True)
class Pass:
    """`rule` gives the alternatives for a node, or none if it does not match. `gain` is for a must, in words."""

    name: str
    doc: str
    kind: Kind
    rule: Rule
    gain: str = ""


def rewrite(kind: Kind, gain: str = "") -> Callable[[Rule], Pass]:
    def declare(rule: Rule) -> Pass:
        return Pass(rule.__module__.rpartition(".")[2], sys.modules[rule.__module__].__doc__ or "", kind, rule, gain)

    return declare


def applied(graph: Graph, node: Node, alternative: Alternative) -> Graph:
    if isinstance(alternative, Graph):
        return alternative
    return graph.substitute({node: alternative} if isinstance(alternative, Node) else alternative)
