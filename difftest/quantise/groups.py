"""Which tensors are quantised, which must share a scale, and whose values decide it."""

from dataclasses import dataclass

import networkx

from difftest.graph.ir import Graph, Node
from difftest.quantise.primitives import selects, works_on_codes
from difftest.quantise.widths import bits_of


@dataclass(frozen=True)
class Group:
    """`read` maps the members whose values matter to the operators that compute with them.

    A value that a ReLU, a max pool or a slice throws away may saturate, so it has no say in the range.
    """

    members: list[Node]
    read: dict[Node, list[Node | None]]
    bits: int


def groups_of(graph: Graph) -> list[Group]:
    on_codes = {node for node in graph.nodes if works_on_codes(node)}
    quantised = [
        node
        for node in graph.nodes
        if node.dtype == "float32"
        and (
            node in on_codes
            or on_codes.intersection(graph.users[node])
            or (node.op == "input" and not graph.users[node] and node not in graph.outputs)
        )
    ]
    bits = bits_of(graph)
    shared = networkx.utils.UnionFind(quantised)
    named: dict[object, Node] = {}
    for node in on_codes:
        if "scale" in node.hints:
            shared.union(node, named.setdefault((node.hints["scale"], bits[node]), node))
        if selects(node) or node.op == "avg_pool":
            shared.union(node, *(x for x in node.inputs if x.dtype == "float32"))
        elif node.op in ("add", "sub") and bits[node.inputs[0]] == 16:
            # Vela only fuses ExecuTorch's 16-bit addition if both scales are the same.
            shared.union(*node.inputs)

    groups: dict[Node, Group] = {}
    for node in quantised:
        group = groups.setdefault(shared[node], Group([], {}, bits[node]))
        group.members.append(node)
        readers: list[Node | None] = [user for user in graph.users[node] if user not in on_codes or not selects(user)]
        if readers or node in graph.outputs or not graph.users[node]:
            group.read[node] = [*readers, None] if node in graph.outputs or not readers else readers
    return list(groups.values())
