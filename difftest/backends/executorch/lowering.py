"""A quantised program in, a .pte out, through ExecuTorch's own partitioner and lowering."""

import operator
from typing import Any

import executorch.kernels.quantized  # noqa: F401  Registers the kernels for quantising on the CPU.
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from torch import fx
from torch.export import ExportedProgram

from difftest.backends.executorch import patches
from difftest.backends.executorch.patches.capture import Capture, capturing
from difftest.backends.lowered import CONVERSION, Lowered
from difftest.backends.streams.editing import Edits
from difftest.ir.origins import mark_origins, operator_name, origin_of
from difftest.records.schema import CpuOp, Io, Tensor
from difftest.support import stage
from difftest.targets.target import Target

_UNCLAIMED = "The partitioner left it out without a reason, as it does next to another CPU operator."


def compile_spec(target: Target) -> EthosUCompileSpec:
    return EthosUCompileSpec(target.name, target.system_config, target.memory_mode, list(target.extra_flags))


def lower(
    program: ExportedProgram,
    target: Target,
    io: Io | None = None,
    unplanned_io: bool = False,
    edits: Edits | None = None,
) -> Lowered:
    """Without `io`, the program has float I/O, and is given int8 I/O wherever ExecuTorch can do that."""
    stage.enter("lower")
    mark_origins(program.graph)
    with patches.faster(), capturing(target, edits) as capture:
        edge = to_edge_transform_and_lower(
            program,
            partitioner=[EthosUPartitioner(compile_spec(target))],
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )
        if io is None:
            edge, io = _quantise_io(edge)
        module = edge.exported_program().graph_module
        delegates = capture.in_call_order(module)
        cpu_ops = _cpu_ops(module, capture)
        stage.enter("serialise")
        planning = MemoryPlanningPass(alloc_graph_input=not unplanned_io, alloc_graph_output=not unplanned_io)
        config = ExecutorchBackendConfig(extract_delegate_segments=False, memory_planning_pass=planning)
        pte = edge.to_executorch(config).buffer
    if unplanned_io:
        io = {**io, "unplanned": True}
    return Lowered("executorch", pte, delegates, cpu_ops, io)


def _quantise_io(edge: Any) -> tuple[Any, Io]:
    program = edge.exported_program()
    inputs, outputs = _boundary(program)
    quantised = [i for i, node in enumerate(inputs) if [_name(user) for user in node.users] == ["quantize_per_tensor"]]
    dequantised = [i for i, node in enumerate(outputs) if _name(node) == "dequantize_per_tensor"]
    first, last = QuantizeInputs(edge, quantised), QuantizeOutputs(edge, dequantised)
    edge = edge.transform([first, last])
    inputs, outputs = _boundary(edge.exported_program())
    return edge, {
        "inputs": [_tensor(node, first.quant_args.get(i)) for i, node in enumerate(inputs)],
        "outputs": [_tensor(node, last.dequant_args.get(i)) for i, node in enumerate(outputs)],
    }


def _boundary(program: ExportedProgram) -> tuple[list[fx.Node], list[fx.Node]]:
    names = program.graph_signature.user_inputs
    inputs = [node for node in program.graph.find_nodes(op="placeholder") if node.name in names]
    return inputs, list(program.graph.output_node().args[0])


def _tensor(node: fx.Node, quantisation: Any) -> Tensor:
    value = node.meta["val"]
    return {
        "shape": list(value.shape),
        "dtype": str(value.dtype).removeprefix("torch."),
        "permutation": list(range(value.dim())),
        "scale": None if quantisation is None else float(quantisation[0]),
        "zero_point": None if quantisation is None else int(quantisation[1]),
    }


def _name(node: fx.Node) -> str:
    return operator_name(node.target) if node.op == "call_function" else ""


def _cpu_ops(module: fx.GraphModule, capture: Capture) -> list[CpuOp]:
    ops: list[CpuOp] = []
    for node in module.graph.nodes:
        if node.op != "call_function" or node.target in (
            operator.getitem,
            torch.ops.higher_order.executorch_call_delegate,
        ):
            continue
        # ExecuTorch turns a view into a change of shape, with no kernel, unless its result leaves the program.
        if _name(node) == "view_copy" and not any(user.op == "output" for user in node.users):
            continue
        origin = origin_of(node)
        reason = CONVERSION if "quantize" in _name(node) else capture.refusals.get(node.name, _UNCLAIMED)
        ops.append({"op": _name(node), "module": origin.module, "source": origin.source, "reason": reason})
    return ops
