"""Tracing FX nodes back to the user's modules and source lines."""

import re
from collections import Counter, defaultdict
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

from torch import fx

from difftest.ir.node import Origin

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_SLICED = re.compile(r"slice\((?:(\d+)|None), \S+, None\)\.(?:_modules\.)?(\d+)")  # as in self.blocks[2:]
_LAYERS = ("conv1d", "conv2d", "conv3d", "linear")  # Two of these on one line are two calls.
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
    module = (
        _SLICED.sub(lambda found: str(int(found[1] or 0) + int(found[2])), list(stack.values())[-1][0]) if stack else ""
    )
    frames = [(Path(file), line) for file, line in _FRAME.findall(node.meta.get("stack_trace") or "")]
    own = [f"{file.name}:{line}" for file, line in frames if file.suffix and _LIBRARIES.isdisjoint(file.parts[-6:])]
    return Origin(module, own[-1] if own else "", operator_name(node.target))


def mark(node: fx.Node, origin: Origin) -> None:
    node.meta["custom"] = {**node.meta.get("custom", {}), KEY: list(astuple(origin))}


def mark_origins(graph: fx.Graph) -> None:
    """Pin each node's origin, so that it survives later tracing. Calls of one place are numbered as they come."""
    calls: dict[tuple[str, str], dict[object, int]] = defaultdict(dict)
    layers = Counter[object]()
    for node in graph.nodes:
        if node.op == "call_function" and KEY not in node.meta.get("custom", {}):
            origin = origin_of(node)
            # The stack's keys tell one call of a module from the next.
            here = origin.source, *(node.meta.get("nn_module_stack") or {})
            layers[here] += origin.op in _LAYERS
            known = calls[origin.module, origin.source]
            mark(node, replace(origin, call=known.setdefault((here, max(layers[here], 1)), len(known))))
