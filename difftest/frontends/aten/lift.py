"""Lift an exported program to the plain graph, so that every spelling of an operator looks the same."""

import operator
import pickle
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from difftest.frontends.aten import complex_numbers, indexing, layers, rounding, signals, tensors
from difftest.frontends.aten.call import Call, NoPlainForm, as_node
from difftest.ir import ops
from difftest.ir.graph import Graph, ancestors
from difftest.ir.node import Node, Origin
from difftest.ir.origins import operator_name, origin_of

_HANDLERS = layers.HANDLERS | tensors.HANDLERS | signals.HANDLERS | indexing.HANDLERS
_OF_COMPLEX = signals.HANDLERS | complex_numbers.HANDLERS


class Unliftable(Exception):
    """The program as a whole has no plain form."""


def lift(program: ExportedProgram) -> Graph:
    if any(_writes_through_alias(node) for node in program.graph.nodes):
        program = program.run_decompositions({})
    signature = program.graph_signature
    if any(spec.kind != OutputKind.USER_OUTPUT for spec in signature.output_specs):
        raise Unliftable("the model writes to its inputs or buffers")

    stored = {**program.state_dict, **program.constants}
    inputs: list[Node] = []
    arguments: list[Any] = []
    for spec, placeholder in zip(signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True):
        example = placeholder.meta["val"]
        if spec.kind != InputKind.USER_INPUT:
            arguments.append(stored[spec.target])
        elif isinstance(example, torch.Tensor):
            inputs.append(ops.Input((), tuple(example.shape), dtype=_dtype(example)))
            arguments.append(inputs[-1])
        else:
            arguments.append(example)
    with torch.no_grad():
        outputs = pytree.tree_leaves(_walk(program.graph_module, arguments))
    graph = Graph.of(inputs, [as_node(output) for output in outputs if isinstance(output, Node | torch.Tensor)])
    if len(graph.outputs) > len(signature.user_outputs):
        raise Unliftable("the model returns complex numbers")
    results = [each for each in program.graph.output_node().args[0] if isinstance(each, fx.Node)]
    unsigned = frozenset(index for index, node in enumerate(results) if rounding.is_unsigned(node))
    rounds = is_quantised(program)
    return replace(graph, came_quantised=rounds, keeps_roundings=rounds, unsigned_outputs=unsigned)


def is_quantised(program: ExportedProgram) -> bool:
    """Whether it rounds its activations. One with only integer weights is a float model like any other."""
    return any(operator_name(node.target) == rounding.QUANTISE for node in program.graph.nodes)


def _dtype(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return True
    schema = getattr(node.target, "_schema", None)
    return schema is not None and not schema.is_mutable and any(result.alias_info for result in schema.returns)


def _writes_through_alias(node: fx.Node) -> bool:
    """An in-place operator reads as its functional twin unless another name sees the write."""
    schema = getattr(node.target, "_schema", None)
    if schema is None or not schema.is_mutable:
        return isinstance(node.target, torch._ops.HigherOrderOperator)
    written = node.all_input_nodes[0]
    shared = written.op == "placeholder" or _is_view(written) or any(_is_view(user) for user in written.users)
    return shared or operator_name(node.target) not in _HANDLERS or operator_name(node.target) == "copy"


def _walk(module: fx.GraphModule, arguments: Sequence[Any], origin: Origin | None = None) -> Any:
    values: dict[fx.Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
    for node in module.graph.nodes:
        args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "output":
            return args[0]
        if node.op == "get_attr":
            values[node] = operator.attrgetter(str(node.target))(module)
        elif node.op == "call_function":
            here = origin or origin_of(node)
            values[node] = _apply(node, args, dict(kwargs), here, strict=origin is not None)
            mark_fresh(_operands(values[node], {}), here)
    raise Unliftable("the graph has no output")


def mark_fresh(made: Sequence[Node], origin: Origin) -> None:
    for fresh in ancestors(made, stop=lambda known: known.origin != Origin() or isinstance(known, ops.Input)):
        fresh.origin = origin


def _apply(node: fx.Node, args: Any, kwargs: dict[str, Any], origin: Origin, strict: bool) -> Any:
    target: Any = node.target
    if target is operator.getitem or not _operands(args, kwargs):
        if getattr(getattr(target, "_schema", None), "is_mutable", False):
            args = (args[0].clone(), *args[1:])
        return target(*args, **kwargs)
    example = node.meta.get("val")
    if example is None:
        return None
    if not isinstance(target, torch._ops.OpOverload):
        raise Unliftable(f"{operator_name(target)} is not an ATen operator")
    if not all(isinstance(size, int) for leaf in pytree.tree_leaves(example) for size in getattr(leaf, "shape", ())):
        raise Unliftable(f"the shape of {operator_name(target)} depends on the data")
    is_complex = any(
        isinstance(leaf, torch.Tensor) and leaf.is_complex() for leaf in _values([node, *node.all_input_nodes])
    )
    if is_complex or operator_name(target) in (rounding.QUANTISE, rounding.DEQUANTISE):
        return _of_other_numbers(node, Call.of(target, args, kwargs, example))
    read = [user.args[1] for user in node.users if user.users and user.target is operator.getitem]
    return lift_call(target, args, kwargs, example, origin, strict, read)


def _values(nodes: list[fx.Node]) -> list[Any]:
    return pytree.tree_leaves([node.meta.get("val") for node in nodes])


def _operands(args: Any, kwargs: dict[str, Any]) -> list[Node]:
    return [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, Node)]


def lift_call(
    target: Any,
    args: Any,
    kwargs: dict[str, Any],
    example: Any,
    origin: Origin,
    strict: bool = False,
    read: Sequence[Any] = (),
) -> Any:
    """One ATen operator, of whose several results those `read` are needed. Unless `strict`, it may be opaque."""
    try:
        if operator_name(target) not in _HANDLERS:
            return _decomposed(target, args, kwargs, _operands(args, kwargs), origin)
        result = _HANDLERS[operator_name(target)](Call.of(target, args, kwargs, example))
        if isinstance(result, Node) and (result.shape, result.dtype) != (tuple(example.shape), _dtype(example)):
            raise NoPlainForm
        # A handler marks the results that it cannot give, such as a pool's indices.
        if any(result[index] is NoPlainForm for index in read):
            raise NoPlainForm
    except NoPlainForm:
        if strict:
            raise
        return _opaque(target, args, kwargs, example)
    return result


def _of_other_numbers(node: fx.Node, call: Call) -> Any:
    """A graph has no type for codes or for complex numbers, so an operator on them cannot be left opaque."""
    try:
        if call.name == rounding.DEQUANTISE:
            return rounding.unrounded(call)
        if call.name != rounding.QUANTISE:
            if call.name not in _OF_COMPLEX:
                raise Unliftable(f"{call.name} of complex numbers has no form on the NPU or beside it")
            return _OF_COMPLEX[call.name](call)
        if all(operator_name(user.target) == rounding.DEQUANTISE for user in node.users):
            return rounding.rounded(call)
        raise Unliftable("the model computes with its quantised integers, or returns them")
    except rounding.NoEncoding as error:
        raise Unliftable(str(error)) from error
    except NoPlainForm as error:
        raise Unliftable(f"{call.name} has no form for these arguments") from error


@cache
def _decompositions() -> dict[Any, Any]:
    table = torch._decomp.core_aten_decompositions()
    return {op: rule for op, rule in table.items() if operator_name(op) not in _HANDLERS}


def _decomposed(target: Any, args: Any, kwargs: dict[str, Any], operands: list[Node], origin: Origin) -> Any:
    """Use PyTorch's own decomposition, if all of its parts have a plain form."""

    def call(*tensors: torch.Tensor) -> Any:
        feed = iter(tensors)
        filled_args, filled_kwargs = pytree.tree_map_only(Node, lambda _: next(feed), (args, kwargs))
        return target(*filled_args, **filled_kwargs)

    examples = [torch.zeros(operand.shape, dtype=getattr(torch, operand.dtype)) for operand in operands]
    try:
        traced = make_fx(call, _decompositions())(*examples)
    except Exception as error:
        raise NoPlainForm from error
    if any(
        operator_name(node.target) == operator_name(target) or _writes_through_alias(node)
        for node in traced.graph.nodes
    ):
        raise NoPlainForm
    return _walk(traced, operands, origin)


def _opaque(target: Any, args: Any, kwargs: dict[str, Any], example: Any) -> Any:
    operands: list[Node] = []

    def place(value: Node | torch.Tensor) -> ops.Operand:
        operands.append(as_node(value))
        return ops.Operand(len(operands) - 1)

    template = pytree.tree_map_only((Node, torch.Tensor), place, (list(args), kwargs))

    def result(tensor: Any, index: int | None) -> Node:
        if not isinstance(tensor, torch.Tensor):
            raise Unliftable(f"{target} gives a value that is not a tensor")
        call = pickle.dumps((template, index))
        return ops.Opaque(tuple(operands), tuple(tensor.shape), dtype=_dtype(tensor), name=str(target), call=call)

    if isinstance(example, list | tuple):
        return [result(tensor, index) for index, tensor in enumerate(example)]
    return result(example, None)
