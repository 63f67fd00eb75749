"""Which tensors are quantised, which must share a scale, and whose values decide it."""

from dataclasses import dataclass

import networkx

from difftest.ir import ops
from difftest.ir.encoding import Encoding
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.quantise.joins import unshared_joins
from difftest.quantise.widths import bits_of
from difftest.targets.legality import averages, selects, works_on_codes


@dataclass(frozen=True)
class Group:
    """`read` maps the members whose values matter to the operators that compute with them.

    A value that a ReLU, a max pool or a slice throws away may saturate, so it has no say in the range.
    """

    members: list[Node]
    read: dict[Node, list[Node | None]]
    bits: int
    mirrored: set[Node]  # the members that an odd number of exact negations puts in the mirror image of the scale


def groups_of(graph: Graph) -> list[Group]:
    on_codes = {node for node in graph.nodes if works_on_codes(node)}
    quantised = [
        node
        for node in graph.nodes
        if node.dtype == "float32"
        and (
            node in on_codes
            or on_codes.intersection(graph.users[node])
            or (isinstance(node, ops.Input) and not graph.users[node] and node not in graph.outputs)
        )
    ]
    bits = bits_of(graph)
    negations = {node for node in on_codes if node.request.mirrors and bits[node] == bits[node.inputs[0]]}
    unshared = set(unshared_joins(graph).values())
    links = networkx.Graph()
    links.add_nodes_from(quantised)
    named: dict[object, Node] = {}
    for node in filter(on_codes.__contains__, graph.nodes):
        if node.request.scale is not None:
            links.add_edge(node, named.setdefault((node.request.scale, bits[node]), node))
        if node in negations:
            links.add_edge(node, node.inputs[0], negates=True)
        elif (selects(node) or averages(node)) and node not in unshared:
            links.add_edges_from((node, x) for x in node.inputs if x.dtype == "float32")
        elif isinstance(node, ops.Add | ops.Sub) and bits[node.inputs[0]] == 16 and _can_share(*node.inputs):
            # Then even an unpatched ExecuTorch writes a sum that Vela can fuse.
            links.add_edge(*node.inputs)

    ends = ((graph.inputs[state], graph.outputs[result]) for state, result in graph.states)
    links.add_edges_from(pair for pair in ends if all(map(links.has_node, pair)))

    def computes(user: Node, operand: Node) -> bool:
        keeps_encoding = selects(user) or (user in negations and operand is user.inputs[0])
        return user not in on_codes or user in unshared or not keeps_encoding

    groups: dict[Node, Group] = {}
    for node in quantised:
        if node not in groups:
            groups[node] = Group([], {}, bits[node], set())
            for known, found in networkx.bfs_edges(links, node):
                groups[found] = groups[node]
                if (known in groups[node].mirrored) != ("negates" in links.edges[known, found]):
                    groups[node].mirrored.add(found)
        group = groups[node]
        group.members.append(node)
        readers: list[Node | None] = [user for user in graph.users[node] if computes(user, node)]
        if readers or node in graph.outputs or not graph.users[node]:
            group.read[node] = [*readers, None] if node in graph.outputs or not readers else readers
    return [group for node, group in groups.items() if node is group.members[0]]


def _can_share(a: Node, b: Node) -> bool:
    """A constant of whole numbers can join an operand that holds those."""
    first, second = given_encoding(a), given_encoding(b)
    for x, other in ((a, second), (b, first)):
        if isinstance(x, ops.Const) and other is not None:
            return bool((other.encode(x.value) * other.scale == x.value).all())
    return first == second


def given_encoding(node: Node) -> Encoding | None:
    """The encoding that the model brought for a tensor."""
    if node.request.encoding is None and selects(node):
        return next(filter(None, map(given_encoding, node.inputs[:1])), None)
    return node.request.encoding
