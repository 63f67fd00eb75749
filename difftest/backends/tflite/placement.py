"""What Vela put on the NPU and what it left, in the user's terms. This needs no TensorFlow."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from difftest.backends.twin.names import Origins
from difftest.backends.vela import VelaLayer
from difftest.formats.tflite import TfliteFile
from difftest.ir.graph import Graph
from difftest.ir.node import Origin

# Vela parts a fused activation from its operator, and adds "_act" to the name of the tensor between them.
_REFUSAL = re.compile(r"operator: (\w+), ofm: '(.*?)(?:_act)?'\nReason: (.*)\n(.*)")
_NO_REASON = "Vela does not put this operator on the NPU"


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


def describe_placement(
    vela_tflite: bytes, vela_log: str, graph: Graph | None = None, layers: Sequence[VelaLayer] = ()
) -> Placement:
    """What runs where in Vela's output. Modules are named if `graph` is the one that was converted."""
    origins = None if graph is None else Origins(graph)

    def origin(tensor: str, op: str) -> Origin:
        return Origin() if origins is None else origins.of(tensor, op)

    reasons = {(op, tensor): _reason(found, rule) for op, tensor, found, rule in _REFUSAL.findall(vela_log)}
    file = TfliteFile(vela_tflite)
    listed = [(each.name, file.result_name(each)) for each in file.operators if not each.on_npu]
    cpu_ops = [
        CpuOperator(op, origin(tensor, op).module, reasons.get((op, tensor), _NO_REASON)) for op, tensor in listed
    ]
    return Placement(
        len(file.operators) - len(listed), cpu_ops, [(layer, origin(layer.name, layer.op)) for layer in layers]
    )


def _reason(found: str, rule: str) -> str:
    found = re.sub(r" \([^()]*(/|Identity|tfl\.)[^()]*\)", "", found)  # The converter's tensor names say nothing.
    return ". ".join(part.strip(" .:") for part in (found, rule) if part.strip())
