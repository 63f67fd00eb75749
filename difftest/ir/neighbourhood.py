"""The part of a graph around one site, cut out as a graph of its own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from difftest.ir import ops
from difftest.ir.graph import Graph, ancestors
from difftest.ir.node import Node

# Vela fuses or aliases these, so a site's neighbours lie beyond them.
_SEE_THROUGH = ops.Lookup | ops.Reshape | ops.Slice | ops.Concat | ops.Pad | ops.Clamp
_FURTHEST = 3
_MOST_NEIGHBOURS = 24


def neighbourhoods(graph: Graph, candidates: Sequence[Mapping[Node, Node]]) -> list[Graph]:
    """The part of the graph around a site as it is, then with each way of rewriting it."""
    reads = [_read_by(candidate, graph) for candidate in candidates]
    read = set[Node]().union(*reads)
    # What the old nodes read and some new ones do not may fall away, so it belongs to the site.
    site = {
        node
        for candidate, own in zip(candidates, reads, strict=True)
        for node in ancestors(candidate, stop=(own - candidate.keys()).__contains__)
    }
    inside = site | _beyond(site, lambda node: node.inputs) | _beyond(site, graph.users.__getitem__)
    inside |= {x for node in inside for x in node.inputs if isinstance(x, ops.Const)} | {
        x for x in read if isinstance(x, ops.Const)
    }

    ordered = [
        node
        for node in graph.nodes
        if node in inside or node in read or any(user in inside for user in graph.users[node])
    ]
    cut: dict[Node, Node] = {
        node: ops.Input((), node.shape, dtype=node.dtype)
        for node in ordered
        if node not in inside or isinstance(node, ops.Input)
    }
    outputs = [
        node
        for node in ordered
        if node not in cut
        and node.inputs
        and (node in graph.outputs or any(user not in inside for user in graph.users[node]))
    ]

    def rebuilt(candidate: Mapping[Node, Node]) -> Graph:
        built = dict(cut)
        for node in ordered:
            for each in ancestors([node, candidate.get(node, node)], stop=built.__contains__):
                built[each] = replace(each, inputs=tuple(built[x] for x in each.inputs))
            built[node] = built[candidate.get(node, node)]
        return Graph.of(list(cut.values()), [built[node] for node in outputs])

    return [rebuilt(candidate) for candidate in ({}, *candidates)]


def _read_by(candidate: Mapping[Node, Node], graph: Graph) -> set[Node]:
    fresh = ancestors(candidate.values(), stop=graph.users.__contains__)
    read = {x for node in fresh for x in node.inputs if x in graph.users}
    read |= {x for node in read & candidate.keys() for x in node.inputs}
    return read | {new for new in candidate.values() if new in graph.users}


def _beyond(site: set[Node], step: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found: set[Node] = set()
    edge = site
    for _ in range(_FURTHEST):
        reached = {other for node in edge for other in step(node)} - site - found
        if len(found | reached) > _MOST_NEIGHBOURS:
            break
        found |= reached
        edge = {node for node in reached if isinstance(node, _SEE_THROUGH)}
    return found
