"""What is refused before any time is spent on it."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from difftest.errors import InputError

MOST_WEIGHTS = 128_000_000
MOST_TENSOR_VALUES = 64_000_000
MOST_OPERATORS = 20_000
_QUANTISED = "the model is already quantised; give the float model, since each leg does its own quantising"
_QUANTISED_OPERATORS = ("quantized_decomposed.", "quantized.", "quantize_per_", "fake_quant", "quantize_affine")


def check_module(module: torch.nn.Module) -> None:
    if any(".quantized" in type(part).__module__ for part in module.modules()):
        raise InputError(_QUANTISED)
    tensors = [*module.parameters(), *module.buffers()]
    check_weights(tensor for tensor in tensors if not torch.nn.parameter.is_lazy(tensor))


def check_weights(tensors: Iterable[Any]) -> None:
    count = sum(tensor.numel() for tensor in tensors if isinstance(tensor, torch.Tensor))
    if count > MOST_WEIGHTS:
        raise InputError(f"the model has {count:,} weights; the limit is {MOST_WEIGHTS:,}")


def check_tensor(tensor: torch.Tensor, what: str) -> None:
    if all(isinstance(size, int) for size in tensor.shape) and tensor.numel() > MOST_TENSOR_VALUES:
        raise InputError(f"{what} has shape {list(tensor.shape)}; the limit is {MOST_TENSOR_VALUES:,} values a tensor")


def check_program(program: ExportedProgram) -> None:
    check_weights([*program.state_dict.values(), *program.constants.values()])
    calls = list(operators(program))
    if len(calls) > MOST_OPERATORS:
        raise InputError(f"the model has {len(calls):,} operators; the limit is {MOST_OPERATORS:,}")
    for node in calls:
        if is_quantised(str(node.target)):
            raise InputError(_QUANTISED)
        for value in pytree.tree_leaves(node.meta.get("val")):
            if isinstance(value, torch.Tensor):
                check_tensor(value, f"the result of {node.name}")


def is_quantised(text: str) -> bool:
    return any(name in text for name in _QUANTISED_OPERATORS)


def refuse_if_quantised(text: str) -> None:
    if is_quantised(text):
        raise InputError(_QUANTISED)


def operators(program: ExportedProgram) -> Iterator[fx.Node]:
    for module in program.graph_module.modules():
        if isinstance(module, fx.GraphModule):
            yield from (node for node in module.graph.nodes if node.op == "call_function")
