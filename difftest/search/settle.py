"""Finishing a graph without measuring: every must is applied in its default way."""

from collections.abc import Mapping, Sequence

from difftest.ir.graph import Graph
from difftest.ir.layout import share_movement
from difftest.ir.node import Node
from difftest.passes.base import Decline, Kind, Pass
from difftest.targets.legality import is_primitive

_MOST_SWEEPS = 40


def is_must(each: Pass, node: Node) -> bool:
    return each.kind is Kind.MENDS or (each.kind is Kind.LOWERS and not is_primitive(node))


def settle(graph: Graph, passes: Sequence[Pass], used: dict[str, list[Node]] | None = None) -> Graph:
    """`used` collects the nodes that each pass rewrote."""
    lowering, mending = ([each for each in passes if each.kind is kind] for kind in (Kind.LOWERS, Kind.MENDS))
    for _ in range(_MOST_SWEEPS):
        waiting = [node for node in graph.nodes if not is_primitive(node)]
        replacements = _sweep(graph, waiting, lowering, used) or _sweep(graph, graph.nodes, mending, used)
        if not replacements:
            break
        graph = graph.substitute(replacements)
    return share_movement(graph)


def _sweep(graph: Graph, nodes: list[Node], passes: list[Pass], used: dict[str, list[Node]] | None) -> dict[Node, Node]:
    replacements: dict[Node, Node] = {}
    for node in nodes:
        for each in passes:
            try:
                ways = () if node in replacements else each.rule(node, graph)
            except Decline:
                continue
            if ways:
                assert not isinstance(ways[0], Graph)
                replacements |= ways[0] if isinstance(ways[0], Mapping) else {node: ways[0]}
                if used is not None:
                    used.setdefault(each.name, []).append(node)
    return replacements
