"""Writing an FX module node by node, with each node's origin."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram, ExportGraphSignature, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec, TensorArgument
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.traceback import NodeSource
from torch.utils import _pytree as pytree

from difftest.ir.evaluate import apply
from difftest.ir.graph import Graph
from difftest.ir.node import Origin
from difftest.ir.origins import mark


class _Tracer(fx.proxy.GraphAppendingTracer):
    def create_arg(self, a: Any) -> Any:
        """Passes work out their attributes with NumPy, whose scalars PyTorch cannot trace."""
        return super().create_arg(a.item() if isinstance(a, np.generic) else a)


class Writer:
    def __init__(self) -> None:
        self._root = torch.nn.Module()
        self._graph = fx.Graph()
        self._tracer = _Tracer(self._graph)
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

    def share_calls(self) -> None:
        """Each result of an operator that has several is a node of the graph, but they need only one call."""
        first: dict[str, fx.Node] = {}
        for node in list(self._graph.nodes):
            if node.users and all(user.target is operator.getitem for user in node.users):
                kept = first.setdefault(repr((node.target, node.args, node.kwargs)), node)
                if kept is not node:
                    node.replace_all_uses_with(kept)
                    self._graph.erase_node(node)

    def finish(self, outputs: Sequence[Any]) -> fx.GraphModule:
        self._graph.output(tuple(output.node for output in outputs))
        return fx.GraphModule(self._root, self._graph)


def as_program(module: fx.GraphModule, examples: tuple[torch.Tensor, ...]) -> ExportedProgram:
    """A module of ATen operators alone is already what export would trace, and only needs its signature."""
    graph = module.graph
    results = graph.output_node().args[0]
    calls = [node for node in graph.nodes if node.op.startswith("call")]
    is_aten = all(isinstance(node.target, torch._ops.OpOverload) or node.target is operator.getitem for node in calls)
    if not is_aten or len(set(results).intersection(calls)) < len(results):
        return torch.export.export(module, examples)

    inputs, state = graph.find_nodes(op="placeholder"), dict(module.named_buffers())
    specs = []
    for constant in graph.find_nodes(op="get_attr"):
        with graph.inserting_before(inputs[0]):
            buffer = graph.placeholder(f"b_{constant.target}")
        constant.replace_all_uses_with(buffer)
        graph.erase_node(constant)
        specs.append(InputSpec(InputKind.BUFFER, TensorArgument(buffer.name), constant.target, persistent=True))
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        given = iter([*(state[spec.target] for spec in specs), *examples])
        for node in graph.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), lambda operand: operand.meta["val"])
            node.meta["from_node"] = [NodeSource(node)]
            if node.op != "output":
                is_input = node.op == "placeholder"
                node.meta["val"] = (
                    mode.from_tensor(next(given), static_shapes=True) if is_input else node.target(*args, **kwargs)
                )
    specs += [InputSpec(InputKind.USER_INPUT, TensorArgument(node.name), None) for node in inputs]
    signature = ExportGraphSignature(
        specs, [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(x.name), None) for x in results]
    )
    call = ModuleCallSignature(
        [], [], pytree.tree_structure((examples, {})), pytree.tree_structure((0,) * len(results))
    )
    return ExportedProgram(torch.nn.Module(), graph, signature, state, {}, [ModuleCallEntry("", call)], (examples, {}))


def float_module(graph: Graph) -> fx.GraphModule:
    """The graph as a PyTorch module that takes and returns a flat tuple of tensors, in the graph's layout."""
    writer = Writer()
    values = {node: writer.input(index) for index, node in enumerate(graph.inputs)}
    for node in graph.nodes[len(graph.inputs) :]:
        with writer.origin(node.origin):
            values[node] = apply(node, [values[operand] for operand in node.inputs], writer.constant)
    return writer.finish([values[node] for node in graph.outputs])
