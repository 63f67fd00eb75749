"""Tracing FX nodes back to the user's modules and source lines."""

import re
from dataclasses import astuple
from pathlib import Path
from typing import Any

from torch import fx

from difftest.ir.node import Origin

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_LIBRARIES = {"torch", "torchao", "executorch"}
# Export and ExecuTorch's passes carry a node's "custom" metadata over to the nodes that they make from it.
KEY = "difftest_origin"


def operator_name(target: Any) -> str:
    schema = getattr(target, "_schema", None)
    return (schema.name.partition("::")[2] if schema else str(getattr(target, "__name__", target))).strip("_")


def origin_of(node: fx.Node) -> Origin:
    if marked := node.meta.get("custom", {}).get(KEY):
        return Origin(*marked)
    stack = node.meta.get("nn_module_stack") or {}
    module = list(stack.values())[-1][0] if stack else ""
    frames = [(Path(file), line) for file, line in _FRAME.findall(node.meta.get("stack_trace") or "")]
    own = [f"{file.name}:{line}" for file, line in frames if file.suffix and _LIBRARIES.isdisjoint(file.parts[-6:])]
    return Origin(module, own[-1] if own else "", operator_name(node.target))


def mark(node: fx.Node, origin: Origin) -> None:
    node.meta["custom"] = {**node.meta.get("custom", {}), KEY: list(astuple(origin))}


def mark_origins(graph: fx.Graph) -> None:
    """Pin each node's origin, so that it survives later tracing."""
    for node in graph.nodes:
        if node.op == "call_function":
            mark(node, origin_of(node))
