"""Which branch of a model each value of an output comes from, where outputs are joined from several."""

import operator
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from difftest.ir.origins import operator_name

_JOINS = frozenset({"cat", "concat", "concatenate", "stack", "hstack", "vstack"})
_MOVES = _JOINS | {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "t"}
_MOVES |= {"movedim", "contiguous", "clone", "slice", "select", "narrow", "split", "split_with_sizes", "chunk", "flip"}
_MOVES |= {"view_copy", "permute_copy", "slice_copy", "unsafe_view", "alias", "detach"}
_PROBABILITIES = frozenset({"sigmoid", "softmax", "hardsigmoid"})
_MOST_BRANCHES = 16  # More are the steps of a loop.


def output_branches(program: ExportedProgram) -> list[np.ndarray]:
    """For each output, an array of its shape with a number for each branch. All probabilities count as one."""
    return [_numbered(node) for node in program.graph.output_node().args[0]]


def _numbered(output: fx.Node) -> np.ndarray:
    needed, numbers = {output}, dict[fx.Node, Any]()
    for node in reversed(output.graph.nodes):
        if node in needed and _only_moves(node):
            needed.update(node.all_input_nodes)
    for number, node in enumerate(filter(needed.__contains__, output.graph.nodes), 1):
        if _only_moves(node):
            args, kwargs = fx.map_arg((node.args, node.kwargs), numbers.__getitem__)
            numbers[node] = _dense(node.target(*args, **kwargs))
        else:
            own = 0 if operator_name(node.target) in _PROBABILITIES else number
            numbers[node] = pytree.tree_map_only(
                torch.Tensor, lambda x, own=own: torch.full(x.shape, own, dtype=torch.int32), node.meta["val"]
            )
    found = numbers[output].numpy()
    return found if len(np.unique(found)) <= _MOST_BRANCHES else np.zeros_like(found)


def _only_moves(node: fx.Node) -> bool:
    return node.op == "call_function" and (node.target is operator.getitem or operator_name(node.target) in _MOVES)


def _dense(value: Any) -> Any:
    """A view that suited the model's tensor needs this one to be contiguous too."""
    return pytree.tree_map_only(torch.Tensor, torch.Tensor.contiguous, value)
