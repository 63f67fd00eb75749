"""Cheaper retracing. Nearly every ExecuTorch pass replays the whole graph on fake tensors and regenerates its code."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from executorch.exir.pass_base import NodeMetadata, ProxyValue, _ExportPassBase
from executorch.exir.passes.normalize_transpose_pass import NormalizeTransposePass
from torch import fx
from torch._export.passes import replace_view_ops_with_view_copy_ops_pass as view_ops
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import traceback as fx_traceback
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.infra.pass_manager import PassManager
from torch.utils import _pytree as pytree

from difftest.backends.executorch.patches.checked import replacing

_record = _ExportPassBase._fx
_recompile = fx.GraphModule.recompile
_run_each_pass = PassManager.__call__
_results: dict[Any, FakeTensor] = {}
_PLAIN = (int, float, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)


class _Unusual(Exception):
    """An argument that the shortcut leaves to ExecuTorch."""


def _describe(value: Any) -> Any:
    """All that a fake kernel can see of an argument."""
    if isinstance(value, ProxyValue):
        value = value.data
    elif isinstance(value, fx.Node):
        value = value.meta.get("val", value)
    if _is_static(value):
        return value.fake_mode, value.shape, value.stride(), value.storage_offset(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_describe, value))
    if not isinstance(value, _PLAIN):
        raise _Unusual
    return type(value), value


def _is_static(value: Any) -> bool:
    return type(value) is FakeTensor and value.constant is None and not value._has_symbolic_sizes_strides


def _key(target: Any, args: Any, kwargs: Any) -> Any:
    plain = target._op if isinstance(target, EdgeOpOverload) else target
    if not isinstance(plain, torch._ops.OpOverload) or plain._schema.is_mutable:
        return None
    # Without a tensor among the arguments, nothing tells which fake mode the result belongs to.
    if not any(isinstance(value, ProxyValue | fx.Node) for value in pytree.tree_leaves(args[:1])):
        return None
    try:
        return plain, _describe(args), tuple(kwargs), _describe(tuple(kwargs.values()))
    except _Unusual:
        return None


def _nodes(value: Any, tracer: Any) -> Any:
    if isinstance(value, ProxyValue):
        return value.node
    if isinstance(value, list | tuple):
        return type(value)(_nodes(each, tracer) for each in value)
    return value if isinstance(value, _PLAIN) else tracer.create_arg(value)


def remember(graph: fx.Graph) -> None:
    """Take the results of a graph that was just traced, and so has none that is stale."""
    for node in graph.nodes:
        if _is_static(node.meta.get("val")) and (key := _key(node.target, node.args, node.kwargs)):
            _results[key] = node.meta["val"]


def _record_from_memory(self: Any, kind: str, target: Any, args: Any, kwargs: Any, meta: NodeMetadata) -> ProxyValue:
    """The same operator on tensors of the same form gives the fake tensor that it gave before."""
    key = _key(target, args, kwargs)
    # A delegate never changes, and its fake kernel would replay all that it replaced.
    data = meta.data.get("val") if target is torch.ops.higher_order.executorch_call_delegate else _results.get(key)
    if data is None:
        made = _record(self, kind, target, args, kwargs, meta)
        if key and _is_static(made.data):
            _results[key] = made.data
        return made
    graph = self.tracer.graph
    name = graph._target_to_str(target.overloadpacket.__name__) if isinstance(target, torch._ops.OpOverload) else None
    named = {keyword: _nodes(value, self.tracer) for keyword, value in kwargs.items()}
    node = graph.create_node(kind, target, _nodes(tuple(args), self.tracer), named, name)
    node.meta.update(meta.data, val=data, tensor_meta=None)
    return ProxyValue(data, fx.Proxy(node, self.tracer))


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
    else:
        _defer_code(module)


def _defer_code(module: fx.GraphModule) -> None:
    def forward(self: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        _recompile(self)
        return self.forward(*args, **kwargs)

    type(module).forward = forward
    module._code = ""


def _run_passes(manager: PassManager, module: Any) -> Any:
    """The manager regenerates the code after each pass, when once at the end will do."""
    if not isinstance(module, fx.GraphModule) or not isinstance(module.graph._codegen, fx.graph._PyTreeCodeGen):
        return _run_each_pass(manager, module)
    with patch.object(fx.GraphModule, "recompile", _defer_code):
        result = _run_each_pass(manager, module)
    _recompile(result.graph_module)
    return result


def _is_view(target: Any) -> bool:
    if not isinstance(target, torch._ops.OpOverload):
        return target is not operator.getitem
    return target in view_ops._NON_FUNCTIONAL_OPS_TO_FUNCTIONAL_OPS or view_ops.is_view_op(target._schema)


def _only_for(wanted: Callable[[Any], bool], kind: Any) -> Any:
    """Skip a pass that would replay the whole graph and find none of its operators."""
    call = kind.call

    def call_if_needed(self: Any, module: fx.GraphModule) -> Any:
        needed = any(wanted(node.target) for node in module.graph.nodes if node.op == "call_function")
        return call(self, module) if needed or any(module.children()) else PassResult(module, False)

    return replacing(kind, "call", call_if_needed)


@contextmanager
def cheaper() -> Iterator[None]:
    with (
        replacing(_ExportPassBase, "_fx", _record_from_memory),
        replacing(_ExportPassBase.ExportInterpreter, "run_node", _run_node),
        replacing(fx.GraphModule, "recompile", _recompile_when_called),
        replacing(PassManager, "__call__", _run_passes),
        _only_for(_is_view, view_ops.ReplaceViewOpsWithViewCopyOpsPass),
        _only_for(lambda target: target is torch.ops.aten.t.default, NormalizeTransposePass),
        patch.dict(_results),
    ):
        yield
