"""What a pass is. Each lives in a module of its own, whose name and docstring are the pass's."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from inspect import signature

from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.ir.verify import verify
from difftest.targets.capabilities import Capabilities

# One rewrite of a site: a replacement for the matched node, for several nodes, or for the whole graph.
Candidate = Node | Mapping[Node, Node] | Graph
Rule = Callable[[Node, Graph], Sequence[Candidate]]


class Decline(Exception):
    """The node is of the pass's kind, but the pass cannot rewrite it. The message says why."""


class Kind(Enum):
    LEGALISES = auto()  # Required where the NPU cannot run the node, and measured elsewhere.
    AVOIDS = auto()  # Required wherever it matches, since it steers round a compiler's fault.
    FOLDS = auto()  # Only takes work away, so the whole model is measured once and the sites are not.
    SPEEDS = auto()  # Kept where it is measured to gain.
    SHRINKS = auto()  # Tried only in the careful search, for a model that is out of bounds.
    SHARPENS = auto()  # Tried only while accuracy is out of bounds.


@dataclass(frozen=True)
class Pass:
    """`rule` gives the candidates for a node, the default first, or none if it does not match."""

    name: str
    doc: str
    kind: Kind
    rule: Rule
    gain: str = ""  # in words, for the report
    always: bool = False  # a fold that even the careful search takes without measuring
    rounds_anew: bool = False  # its weights are products that must be rounded, so its noise is measured at each site
    rival: "Pass | None" = None  # a later pass, to which it leaves the sites where that one gains more

    def given(self, capabilities: Capabilities) -> "Pass":
        """A rule that depends on the target takes `capabilities`. Without them it keeps to what every NPU can do."""
        if "capabilities" not in signature(self.rule).parameters:
            return self
        return replace(self, rule=partial(self.rule, capabilities=capabilities))  # type: ignore[call-arg]


def rewrite(
    kind: Kind, gain: str = "", always: bool = False, rounds_anew: bool = False, rival: Pass | None = None
) -> Callable[[Rule], Pass]:
    def declare(rule: Rule) -> Pass:
        module = sys.modules[rule.__module__]
        return Pass(
            module.__name__.rpartition(".")[2], module.__doc__ or "", kind, rule, gain, always, rounds_anew, rival
        )

    return declare


def applied(graph: Graph, node: Node, candidate: Candidate) -> Graph:
    if isinstance(candidate, Graph):
        return verify(candidate)
    return verify(graph.substitute({node: candidate} if isinstance(candidate, Node) else candidate), graph)
