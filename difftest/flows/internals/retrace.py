"""Cheaper retracing. Nearly every ExecuTorch pass replays the whole graph on fake tensors and regenerates its code."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from executorch.exir.pass_base import NodeMetadata, ProxyValue, _ExportPassBase
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import traceback as fx_traceback

_record = _ExportPassBase._fx
_recompile = fx.GraphModule.recompile
_PLAIN = (int, float, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)


class _Unusual(Exception):
    """An argument that the shortcut leaves to ExecuTorch."""


def is_getitem(node: fx.Node) -> bool:
    return node.target is operator.getitem


def _key(value: Any) -> Any:
    if isinstance(value, ProxyValue):
        if (
            type(value.data) is not FakeTensor
            or value.data.constant is not None
            or value.data._has_symbolic_sizes_strides
        ):
            raise _Unusual
        return id(value.data)
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    if not isinstance(value, _PLAIN):
        raise _Unusual
    return type(value), value


def _nodes(value: Any) -> Any:
    if isinstance(value, ProxyValue):
        return value.node
    return type(value)(map(_nodes, value)) if isinstance(value, list | tuple) else value


def _remembering() -> Callable[..., ProxyValue]:
    # The arguments are kept with each result, so that no id in a key is reused.
    results: dict[Any, tuple[FakeTensor, Any]] = {}

    def record(self: Any, kind: str, target: Any, args: Any, kwargs: Any, meta: NodeMetadata) -> ProxyValue:
        """The same operator on the very same fake tensors gives the fake tensor that it gave before."""
        if not isinstance(target, torch._ops.OpOverload | EdgeOpOverload) or target._schema.is_mutable:
            return _record(self, kind, target, args, kwargs, meta)
        try:
            key = (id(target), id(self.fake_tensor_mode), _key(args), tuple(kwargs), _key(tuple(kwargs.values())))
        except _Unusual:
            return _record(self, kind, target, args, kwargs, meta)
        if key not in results or not any(isinstance(value, ProxyValue | list) for value in args):
            made = _record(self, kind, target, args, kwargs, meta)
            if type(made.data) is FakeTensor and not made.data._has_symbolic_sizes_strides:
                results[key] = made.data, (args, kwargs)
            return made
        data, graph = results[key][0], self.tracer.graph
        name = (
            graph._target_to_str(target.overloadpacket.__name__) if isinstance(target, torch._ops.OpOverload) else None
        )
        node = graph.create_node(kind, target, _nodes(tuple(args)), {k: _nodes(v) for k, v in kwargs.items()}, name)
        node.meta.update(meta.data, val=data, tensor_meta=None)
        return ProxyValue(data, fx.Proxy(node, self.tracer))

    return record


def _run_node(self: Any, node: fx.Node) -> Any:
    """Without the text of the node and the provenance record, which only debugging reads."""
    self.node = node
    args, kwargs = fx.map_arg((node.args, node.kwargs), self.env.__getitem__)
    fx_traceback.current_meta = dict(node.meta)
    try:
        return getattr(self, node.op)(node.target, args, kwargs)
    finally:
        fx_traceback.current_meta = {}


def _recompile_when_called(module: fx.GraphModule) -> None:
    """Most of the modules that the passes make are never called."""
    codegen = module.graph._codegen
    if isinstance(codegen, fx.graph._PyTreeCodeGen) or not type(module).__qualname__.endswith("GraphModuleImpl"):
        _recompile(module)
        return

    def forward(self: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        _recompile(self)
        return self.forward(*args, **kwargs)

    type(module).forward = forward
    module._code = ""


def replacements() -> list[tuple[Any, str, Callable[..., Any]]]:
    return [
        (_ExportPassBase, "_fx", _remembering()),
        (_ExportPassBase.ExportInterpreter, "run_node", _run_node),
        (fx.GraphModule, "recompile", _recompile_when_called),
    ]
