"""Keeping a 16-bit table out of any chain that has another table.

Vela 5.2.0 loads all the tables of a chain before it starts. A 16-bit one fills the NPU's memory for tables, so the
later table overwrites the earlier. A convolution that only moves values starts a new chain.
"""

from collections.abc import Iterator

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import as_image, through_the_array
from difftest.quantise.widths import bits_of, match_widths
from difftest.targets.capabilities import Capabilities

_MOST_LINKS = 3  # elementwise operations after a chain's first


def with_tables_apart(graph: Graph, capabilities: Capabilities) -> Graph:
    """For a legalised graph whose widths are chosen."""
    if not capabilities.chains or sum(isinstance(node, ops.Lookup) for node in graph.nodes) < 2:
        return graph
    matched = match_widths(graph)
    bits = bits_of(matched)
    clashing = {
        table.identity
        for table in matched.nodes
        if isinstance(table, ops.Lookup)
        and any(16 in (bits[table], bits[earlier]) for earlier in _chained_tables(table, matched, links=0))
    }
    replacements = {node: node.on(_in_a_new_chain(node.inputs[0])) for node in graph.nodes if node.identity in clashing}
    return graph.substitute(replacements) if replacements else graph


def _chained_tables(node: Node, graph: Graph, links: int) -> Iterator[Node]:
    """Those before `node` that Vela may put in its chain. Two tables in a row are never in one."""
    for x in node.inputs:
        if graph.only_user(x) is None or x.size != node.size:
            continue
        if isinstance(x, ops.Lookup):
            if links:
                yield x
                yield from _chained_tables(x, graph, links)
        elif isinstance(x, ops.Clamp | ops.Reshape):
            yield from _chained_tables(x, graph, links)
        elif isinstance(x, ops.Elementwise) and links < _MOST_LINKS:
            yield from _chained_tables(x, graph, links + 1)


def _in_a_new_chain(x: Node) -> Node:
    return build.reshape(through_the_array(as_image(x)), x.shape)
