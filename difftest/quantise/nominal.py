"""A graph quantised without samples, for pricing. Its widths and weights are real; its scales are made up."""

from collections.abc import Mapping

import numpy as np

from difftest.ir import ops
from difftest.ir.encoding import Encoding
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Origin
from difftest.ir.windows import tap_shares
from difftest.quantise.calibrate import Quantised
from difftest.quantise.grids import row_steps
from difftest.quantise.weights import Filter, plain_scale, rounded
from difftest.quantise.widths import bits_of, match_widths
from difftest.targets.legality import is_primitive


def nominal(graph: Graph, peaks: Mapping[Origin, int] | None = None) -> Quantised:
    """`peaks` are the largest codes of layers whose weights are coarser than 8 bits."""
    graph = match_widths(graph)
    encodings = {node: Encoding.covering(-1, 1, bits) for node, bits in bits_of(graph).items()}
    filters: dict[Node, Filter] = {}
    for node in graph.nodes:
        if isinstance(node, ops.Conv) and is_primitive(node):
            weight = node.weight * (tap_shares(node) > 0)[:, :, None]  # A tap that only reads padding is stored as 0.
            scale = plain_scale(weight) * (1 if node.request.selects else 127 / (peaks or {}).get(node.origin, 127))
            if graph.came_quantised:
                scale = np.where((steps := row_steps(node.weight)) > 0, steps, scale)
            filters[node] = Filter(rounded(weight, scale), scale, np.arange(len(scale)))
    return Quantised(graph, encodings, filters)


def peaks_of(model: Quantised) -> dict[Origin, int]:
    """For `nominal`: the peak at which plain rounding gives each layer codes as large as it has."""
    sizes = {
        node.origin: (
            np.abs(stored.weight.astype(np.int16)).mean(),
            np.abs(rounded(node.weight, plain_scale(node.weight))).mean(),
        )
        for node, stored in sorted(model.filters.items(), key=lambda each: each[1].weight.size)
        if isinstance(node, ops.Conv)
    }
    return {origin: int(np.clip(round(127 * ours / plain), 1, 127)) for origin, (ours, plain) in sizes.items() if plain}
