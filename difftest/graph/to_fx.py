"""Writing an FX module node by node, with each node's origin."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import fx

from difftest.graph.ir import Graph, Origin
from difftest.graph.origins import mark
from difftest.graph.to_torch import apply


class Writer:
    def __init__(self) -> None:
        self._root = torch.nn.Module()
        self._graph = fx.Graph()
        self._tracer = fx.proxy.GraphAppendingTracer(self._graph)
        self._constants = 0

    def input(self, index: int) -> Any:
        return fx.Proxy(self._graph.placeholder(f"input_{index}"), self._tracer)

    def constant(self, array: np.ndarray) -> Any:
        name = f"constant_{self._constants}"
        self._constants += 1
        self._root.register_buffer(name, torch.from_numpy(np.array(array, order="C")))
        return fx.Proxy(self._graph.get_attr(name), self._tracer)

    @contextmanager
    def origin(self, origin: Origin, **custom: Any) -> Iterator[None]:
        last = self._graph._root.prev
        yield
        node = last.next
        while node.op != "root":
            mark(node, origin)
            node.meta["custom"].update(custom)
            node = node.next

    def finish(self, outputs: Sequence[Any]) -> fx.GraphModule:
        self._graph.output(tuple(output.node for output in outputs))
        return fx.GraphModule(self._root, self._graph)


def float_module(graph: Graph) -> fx.GraphModule:
    """The graph as a PyTorch module that takes and returns a flat tuple of tensors, in the graph's layout."""
    writer = Writer()
    values = {node: writer.input(index) for index, node in enumerate(graph.inputs)}
    for node in graph.nodes[len(graph.inputs) :]:
        with writer.origin(node.origin):
            values[node] = apply(node, [values[operand] for operand in node.inputs], writer.constant)
    return writer.finish([values[node] for node in graph.outputs])
