"""Concatenations whose parts keep their own encodings, which the layers that read them make up for."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from difftest.ir import ops
from difftest.ir.encoding import Encoding
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.targets.legality import is_primitive


class Columns(NamedTuple):
    """For each channel that a layer reads, how its own encoding differs from the one that the layer is told."""

    gains: np.ndarray  # its scale over that one
    offsets: np.ndarray  # that zero point less its own


def unshared_joins(graph: Graph) -> dict[Node, ops.Concat]:
    """Each by the layers that read it. One that asks for it, but has any other reader, shares an encoding after all."""
    found: dict[Node, ops.Concat] = {}
    for join in graph.nodes:
        if isinstance(join, ops.Concat) and join.request.unshared and join.axis == join.rank - 1:
            views = [join, *(user for user in graph.users[join] if isinstance(user, ops.Reshape))]
            readers = [user for view in views for user in graph.users[view] if user not in views]
            if all(_mixes_whole_pixels(reader, join) for reader in readers) and set(views).isdisjoint(graph.outputs):
                found |= dict.fromkeys(readers, join)
    return found


def _mixes_whole_pixels(reader: Node, join: ops.Concat) -> bool:
    """Padding would be right for only one of the zero points."""
    if not isinstance(reader, ops.Conv) or not is_primitive(reader) or reader.request.selects:
        return False
    return reader.groups == 1 and not any(reader.padding) and reader.inputs[0].shape[3] % join.shape[-1] == 0


def columns_of(reader: Node, join: ops.Concat, encodings: Mapping[Node, Encoding]) -> Columns:
    told, depth = encodings[reader.inputs[0]], reader.inputs[0].shape[3]
    own = [encodings[part] for part in join.inputs for _ in range(part.shape[-1])] * (depth // join.shape[-1])
    return Columns(
        np.array([each.scale / told.scale for each in own], np.float32),
        np.array([told.zero_point - each.zero_point for each in own], np.int64),
    )
