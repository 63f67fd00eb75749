"""What ExecuTorch knows while it lowers and does not return: each delegate's TOSA, Vela's figures, and refusals."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from executorch.backends.arm import arm_vela
from executorch.backends.arm.ethosu.backend import EthosUBackend
from executorch.backends.arm.operators.node_visitor import NodeVisitor
from executorch.exir.backend.utils import WhyNoPartitionReporter
from torch import fx

from difftest.backends.fused_rescales import compile_fused
from difftest.backends.lowered import Delegate
from difftest.backends.streams.editing import Edits, finished
from difftest.backends.vela import compile_model
from difftest.ir.node import Origin
from difftest.ir.origins import origin_of
from difftest.support import stage
from difftest.targets.target import Target


@dataclass
class Capture:
    refusals: dict[str, str] = field(default_factory=dict)  # by node name
    delegates: dict[bytes, Delegate] = field(default_factory=dict)  # by compiled payload

    def in_call_order(self, module: fx.GraphModule) -> list[Delegate]:
        calls = module.graph.find_nodes(op="call_function", target=torch.ops.higher_order.executorch_call_delegate)
        return [self.delegates[getattr(module, call.args[0].target).processed_bytes] for call in calls]


@contextmanager
def capturing(target: Target, edits: Edits | None = None) -> Iterator[Capture]:
    """Without `edits`, each command stream stays as Vela wrote it."""
    capture = Capture()
    origins: dict[str, Origin] = {}
    compiled: list[Delegate] = []
    serialise, reject = NodeVisitor._serialize_operator, WhyNoPartitionReporter.report_reject
    preprocess = EthosUBackend.preprocess

    def note_origin(
        visitor: Any, node: fx.Node, graph: Any, op: Any, inputs: Any, outputs: Any, *rest: Any, **named: Any
    ) -> None:
        origins.update(dict.fromkeys(outputs, origin_of(node)))
        serialise(visitor, node, graph, op, inputs, outputs, *rest, **named)

    def note_refusal(reporter: Any, node: fx.Node, reason: str) -> None:
        capture.refusals.setdefault(node.name, reason)
        reject(reporter, node, reason)

    def run_vela(arguments: list[str]) -> int:
        # ExecuTorch has split its arguments on spaces, so only the folder is taken from them.
        [folder] = re.findall(r"--output-dir=(.+)[/\\]output \1", " ".join(arguments))
        tosa = Path(folder, "out.tosa").read_bytes()
        stage.enter("vela")
        if edits is None:
            result = compile_model(tosa, "tosa", target)
        else:
            result = finished(compile_fused(tosa, target), target, edits)
        stage.enter("lower")
        Path(folder, "output").mkdir(exist_ok=True)
        Path(folder, "output", "out_vela.npz").write_bytes(result.output)
        compiled.append(Delegate(tosa, result, dict(origins)))
        origins.clear()
        return 0

    def note_payload(*arguments: Any) -> Any:
        result = preprocess(*arguments)
        capture.delegates[result.processed_bytes] = compiled.pop()
        return result

    with (
        patch.object(NodeVisitor, "_serialize_operator", note_origin),
        patch.object(WhyNoPartitionReporter, "report_reject", note_refusal),
        patch.object(arm_vela, "vela", SimpleNamespace(main=run_vela)),
        patch.object(EthosUBackend, "preprocess", staticmethod(note_payload)),
    ):
        yield capture
