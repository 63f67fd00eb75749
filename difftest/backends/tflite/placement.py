"""Facts read from a .tflite, before or after Vela. This needs no TensorFlow."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator
from ethosu.vela.tflite.Model import Model
from ethosu.vela.tflite.TensorType import TensorType

from difftest.backends.twin.names import Origins
from difftest.backends.vela import VelaLayer
from difftest.ir.graph import Graph
from difftest.ir.node import Origin

_OPERATORS = {code: name for name, code in vars(BuiltinOperator).items() if name.isupper()}
_DTYPES = {code: name.lower() for name, code in vars(TensorType).items() if name.isupper()}
# Vela parts a fused activation from its operator, and adds "_act" to the name of the tensor between them.
_REFUSAL = re.compile(r"operator: (\w+), ofm: '(.*?)(?:_act)?'\nReason: (.*)\n(.*)")
_NPU = "ethos-u"
_NO_REASON = "Vela does not put this operator on the NPU"


@dataclass(frozen=True)
class IOTensor:
    """`scale` and `zero_point` are None where the tensor is not quantised."""

    shape: tuple[int, ...]
    dtype: str
    scale: float | None
    zero_point: int | None


@dataclass(frozen=True)
class CpuOperator:
    op: str
    module: str
    reason: str


@dataclass(frozen=True)
class Placement:
    """`layers` pairs each of Vela's layers with where it came from in the user's model."""

    partitions: int
    cpu_ops: list[CpuOperator]
    layers: list[tuple[VelaLayer, Origin]]


def read_io(tflite: bytes) -> tuple[list[IOTensor], list[IOTensor]]:
    """The inputs and the outputs, in the file's order."""
    main = Model.GetRootAs(tflite).Subgraphs(0)
    return (
        [_io_tensor(main.Tensors(main.Inputs(i))) for i in range(main.InputsLength())],
        [_io_tensor(main.Tensors(main.Outputs(i))) for i in range(main.OutputsLength())],
    )


def operators(tflite: bytes) -> list[tuple[str, str]]:
    """Each operator's name and that of its first output, in the order in which they run."""
    model = Model.GetRootAs(tflite)
    main, listed = model.Subgraphs(0), []
    for operator in map(main.Operators, range(main.OperatorsLength())):
        code = model.OperatorCodes(operator.OpcodeIndex())
        builtin = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        name = (
            code.CustomCode().decode() if builtin == BuiltinOperator.CUSTOM else _OPERATORS.get(builtin, str(builtin))
        )
        output = main.Tensors(operator.Outputs(0)).Name() if operator.OutputsLength() else None
        listed.append((name, (output or b"").decode()))
    return listed


def describe(
    vela_tflite: bytes, vela_log: str, graph: Graph | None = None, layers: Sequence[VelaLayer] = ()
) -> Placement:
    """What runs where in Vela's output. Modules are named if `graph` is the one that was converted."""
    origins = None if graph is None else Origins(graph)

    def origin(tensor: str, op: str) -> Origin:
        return Origin() if origins is None else origins.of(tensor, op)

    reasons = {(op, tensor): _reason(found, rule) for op, tensor, found, rule in _REFUSAL.findall(vela_log)}
    listed = operators(vela_tflite)
    cpu_ops = [
        CpuOperator(op, origin(tensor, op).module, reasons.get((op, tensor), _NO_REASON))
        for op, tensor in listed
        if op != _NPU
    ]
    return Placement(len(listed) - len(cpu_ops), cpu_ops, [(layer, origin(layer.name, layer.op)) for layer in layers])


def _reason(found: str, rule: str) -> str:
    found = re.sub(r" \([^()]*(/|Identity|tfl\.)[^()]*\)", "", found)  # The converter's tensor names say nothing.
    return ". ".join(part.strip(" .:") for part in (found, rule) if part.strip())


def _io_tensor(tensor: Any) -> IOTensor:
    shape, dtype = tuple(map(tensor.Shape, range(tensor.ShapeLength()))), _DTYPES[tensor.Type()]
    quantisation = tensor.Quantization()
    if quantisation is None or not quantisation.ScaleLength():
        return IOTensor(shape, dtype, None, None)
    return IOTensor(shape, dtype, quantisation.Scale(0), quantisation.ZeroPoint(0))
