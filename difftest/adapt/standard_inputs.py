"""Take an input of unlike quantities in 32 bits, and bring each to its own range on the NPU.

Identity: x = ((x - m) / s) * s + m. The second half folds into the layer that reads it.

Cause: an input has one scale. A pressure in pascals beside a humidity leaves that less than a step even in 16 bits.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._parts import along

_FEWEST_STEPS = 100  # that the spread of each quantity needs in 16 bits
_MOST_QUANTITIES = 512  # Vela makes a few operations for each.


def with_standard_inputs(graph: Graph, inputs: Sequence[np.ndarray]) -> Graph:
    """`graph` itself, if 16 bits can hold all its inputs."""
    states = [graph.inputs[state] for state, _ in graph.states]
    found = {
        node.identity: quantities
        for node, values in zip(graph.inputs, inputs, strict=True)
        if node.dtype == "float32" and not node.request and node not in states and node not in graph.outputs
        if graph.users[node] and (quantities := _quantities(values)) is not None
    }

    def standardised(node: Node) -> Node:
        if node.identity not in found:
            return node
        axis, means, spreads = found[node.identity]

        def there_and_back(x: Node) -> Node:
            return build.affine(ops.Standardise((x,), offset=means, gain=1 / spreads), spreads, means)

        return along(replace(node, request=Request(bits=32)), axis, there_and_back)

    return graph.rebuilt(standardised).substitute({}) if found else graph


def _quantities(values: np.ndarray) -> tuple[int, np.ndarray, np.ndarray] | None:
    """The axis along which they lie, and each one's mean and spread."""
    found, step = [], np.abs(values).max() / 32767
    for axis, size in enumerate(values.shape[1:]):
        rows = np.moveaxis(values, axis + 1, 0).reshape(size, -1).astype(np.float64)
        means, spreads = rows.mean(1), rows.std(1)
        if size <= _MOST_QUANTITIES and spreads.any() and spreads[spreads > 0].min() < _FEWEST_STEPS * step:
            spreads = np.where(spreads > 0, spreads, spreads[spreads > 0].min())
            found.append((axis, means.astype(np.float32), spreads.astype(np.float32)))
    return min(found, key=lambda each: np.log(each[2]).mean(), default=None)
