"""Turning a graph that was exported in training mode into the one that `eval()` would have given."""

from typing import Any

import torch
from torch import fx

from difftest.ir.origins import operator_name

_SWITCHES = ("train", "training", "use_input_stats", "dropout_p")
_STATISTICS = ("num_batches_tracked", "running_mean", "running_var")


def is_training(node: fx.Node) -> bool:
    arguments = _arguments(node)
    # A norm with no running statistics uses the batch's in either mode.
    return any(arguments.get(name) for name in _SWITCHES) and arguments.get("running_mean", True) is not None


def to_eval(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        if operator_name(node.target) in ("add", "copy") and _updates_statistics(node):
            node.replace_all_uses_with(node.all_input_nodes[0])
            graph.erase_node(node)
        elif is_training(node):
            _switch_off(node)


def _switch_off(node: fx.Node) -> None:
    arguments = _arguments(node)
    if operator_name(node.target) == "native_batch_norm_legit_functional":
        node.target = torch.ops.aten._native_batch_norm_legit_no_training.default
        node.args, node.kwargs = tuple(value for name, value in arguments.items() if name != "training"), {}
        for user in node.users:
            if user.args[1] in (3, 4):  # the new running statistics
                user.replace_all_uses_with(arguments["running_mean" if user.args[1] == 3 else "running_var"])
        return
    if operator_name(node.target) == "native_dropout" and not any(u.args[1] and u.users for u in node.users):
        for user in list(node.users):
            user.replace_all_uses_with(arguments["input"])
            node.graph.erase_node(user)
        node.graph.erase_node(node)
        return
    for index, (name, value) in enumerate(arguments.items()):
        if name in _SWITCHES:
            if index < len(node.args):
                node.update_arg(index, type(value)(0))
            else:
                node.update_kwarg(name, type(value)(0))


def _updates_statistics(node: fx.Node) -> bool:
    written = node.all_input_nodes[0] if node.all_input_nodes else node
    return written.op == "get_attr" and str(written.target).endswith(_STATISTICS) and node.target._schema.is_mutable  # type: ignore[union-attr]


def _arguments(node: fx.Node) -> dict[str, Any]:
    schema = getattr(node.target, "_schema", None)
    if schema is None or not any(each.name in _SWITCHES for each in schema.arguments):
        return {}
    arguments = {each.name: value for each, value in zip(schema.arguments, node.args, strict=False)} | dict(node.kwargs)
    return {} if "no_stats" in str(node.target) else arguments
