"""Work that PyTorch and ExecuTorch repeat on every compile, done once or not at all. The program is the same."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from executorch.exir.backend.utils import WhyNoPartitionReporter
from torch._export import utils as export_utils
from torch.export import ExportedProgram, decomp_utils, exported_program
from torchao.quantization.pt2e.observer import HistogramObserver

from difftest.flows.internals import retrace

_list_composites = export_utils._collect_all_valid_cia_ops
_run_decompositions = ExportedProgram.run_decompositions
_override_composites = exported_program._override_composite_implicit_decomp
_search_range = HistogramObserver._non_linear_param_search
# Functionalisation rewrites these, although they are neither composite nor in place.
_REWRITTEN = {"lift_fresh_copy", "detach", "alias", "sym_size", "_assert_tensor_metadata", "_to_copy", "copy"}


@cache
def _composites() -> set[Any]:
    with patch.object(export_utils, "_materialize_cpp_cia_ops", cache(export_utils._materialize_cpp_cia_ops)):
        return _list_composites()


def _decompose_if_needed(program: ExportedProgram, table: Any = None, *rest: Any, **named: Any) -> ExportedProgram:
    """Tracing a functional graph with nothing to decompose gives the same graph."""

    def stays(node: torch.fx.Node) -> bool:
        target = node.target
        if not isinstance(target, torch._ops.OpOverload):
            return retrace.is_getitem(node)
        if target in table or target._schema.is_mutable or target.overloadpacket.__name__ in _REWRITTEN:
            return False
        opaque = (
            target.namespace not in ("aten", "quantized_decomposed") and "EDGE_DO_NOT_DECOMP" not in target.namespace
        )
        return not opaque and (target in _composites() or not export_utils._is_cia_op(target))

    traced = getattr(program.graph_module, "_difftest_functional", False)
    if table is not None and traced and all(stays(node) for node in program.graph.nodes if node.op == "call_function"):
        return program
    result = _run_decompositions(program, table, *rest, **named)
    mark_functional(result)
    return result


def mark_functional(program: ExportedProgram) -> None:
    program.graph_module._difftest_functional = True


def _search_range_on_numbers(observer: HistogramObserver) -> Any:
    """The search reads its cumulative histogram one bin at a time, which NumPy does forty times faster."""
    with patch.object(torch, "cumsum", lambda values, dim: values.cumsum(dim).numpy()):
        return _search_range(observer)


@contextmanager
def _no_collection() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def shortcuts() -> Iterator[None]:
    replaced: list[tuple[Any, str, Callable[..., Any]]] = [
        (decomp_utils, "_collect_all_valid_cia_ops", _composites),
        (exported_program, "_collect_all_valid_cia_ops", _composites),
        (ExportedProgram, "run_decompositions", _decompose_if_needed),
        (HistogramObserver, "_non_linear_param_search", _search_range_on_numbers),
        (WhyNoPartitionReporter, "get_table_report", lambda _: ""),
        *retrace.replacements(),
    ]
    with ExitStack() as stack:
        stack.enter_context(_no_collection())
        for owner, name, replacement in replaced:
            stack.enter_context(patch.object(owner, name, replacement))
        yield
