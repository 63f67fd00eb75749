"""Run the layers that need the most RAM patch by patch.

Identity: a patch of a layer's result is the same layers on the patch's receptive field, which overlaps its
neighbours'. The copies of a layer share one encoding and one set of weights.

Cause: Vela's cascades shrink only a plain chain of layers, so each residual block holds its whole tensors.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._crop import Box, cropped, plans_for, whole
from difftest.passes._parts import copied
from difftest.quantise.widths import sets_width


class Stretch(NamedTuple):
    nodes: list[Node]  # Producers come first. Only the last is read elsewhere, and it is made in patches.
    grid: tuple[int, int]


def tiled(graph: Graph, stretches: Sequence[Stretch]) -> Graph:
    place = {node: index for index, node in enumerate(graph.nodes)}

    def finished(node: Node, made: Node) -> Node:
        if isinstance(made, ops.Concat):
            made = replace(made, inputs=_joined(made.inputs, made.axis).inputs)
        computes = sets_width(node) or isinstance(node, ops.Lookup) or node.request.unshared
        return made.asking(Request(scale=("tile", place[node]))) if computes and node.request.scale is None else made

    def in_patches(nodes: list[Node], grid: tuple[int, int]) -> Node:
        def patch(box: Box) -> Node:
            wanted = {nodes[-1]: box}
            return cropped(plans_for(nodes, wanted), wanted, finished)[nodes[-1]]

        return _joined([_joined(list(map(patch, row)), 2) for row in _boxes(nodes[-1], grid)], 1)

    return graph.substitute({nodes[-1]: in_patches(nodes, grid) for nodes, grid in stretches})


def _joined(parts: Sequence[Node], axis: int) -> Node:
    """Vela's own copies are slower, and it makes them last, so that their parts would come out of order."""
    if len(parts) == 1:
        return parts[0]
    return build.concat([copied(x) if isinstance(x, ops.Slice | ops.Concat | ops.Reshape) else x for x in parts], axis)


def _boxes(node: Node, grid: tuple[int, int]) -> list[list[Box]]:
    rows, columns = (
        [range(*ends) for ends in itertools.pairwise(size * at // count for at in range(count + 1))]
        for size, count in zip(node.shape[1:3], grid, strict=True)
    )
    return [[(range(1), row, column, whole(node)[3]) for column in columns] for row in rows]
