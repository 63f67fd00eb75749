"""A graph quantised without samples, for pricing. Its widths and weights are real; its scales are made up."""

import numpy as np

from difftest.ir import ops
from difftest.ir.encoding import Encoding
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.quantise.calibrate import Quantised
from difftest.quantise.weights import Filter, plain_scale, rounded
from difftest.quantise.widths import bits_of, match_widths
from difftest.targets.legality import is_primitive


def nominal(graph: Graph) -> Quantised:
    graph = match_widths(graph)
    encodings = {node: Encoding.covering(-1, 1, bits) for node, bits in bits_of(graph).items()}
    filters: dict[Node, Filter] = {}
    for node in graph.nodes:
        if isinstance(node, ops.Conv) and is_primitive(node):
            scale = plain_scale(node.weight)
            filters[node] = Filter(rounded(node.weight, scale), scale, np.arange(len(scale)))
    return Quantised(graph, encodings, filters)
