"""Recurrent networks go whole to each of Arm's partitioners, through the stock recipe."""

import operator

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from difftest.backends.executorch import patches
from difftest.backends.executorch.lowering import compile_spec
from difftest.ir.origins import operator_name
from difftest.models import CORPUS
from difftest.targets.target import Target

BACKENDS = {
    "TOSABackend": (lambda: TosaCompileSpec("TOSA-1.0+INT"), TOSAQuantizer, TOSAPartitioner),
    "EthosUBackend": (lambda: compile_spec(Target.named()), EthosUQuantizer, EthosUPartitioner),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", ["gru", pytest.param("crnn", marks=pytest.mark.nightly)])
def test_it_lowers_to_one_delegate(case, backend):
    make_spec, quantizer_type, partitioner_type = BACKENDS[backend]
    module, example = CORPUS[case].torch_model()
    quantizer = quantizer_type(make_spec())
    quantizer.set_global(get_symmetric_quantization_config())
    with patches.faster(), torch.no_grad():
        prepared = prepare_pt2e(torch.export.export(module, example).module(check_guards=False), quantizer)
        for sample in CORPUS[case].draw(4):
            prepared(*map(torch.from_numpy, sample))
        edge = to_edge_transform_and_lower(
            torch.export.export(convert_pt2e(prepared), example),
            partitioner=[partitioner_type(make_spec())],
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )
    lowered = edge.exported_program().graph_module
    calls = [node for node in lowered.graph.nodes if node.op == "call_function" and node.target is not operator.getitem]
    names = [operator_name(node.target) for node in calls]
    assert names == ["quantize_per_tensor", "executorch_call_delegate", "dequantize_per_tensor"]
    delegate = getattr(lowered, calls[1].args[0].target)
    assert delegate.backend_id == backend
    assert delegate.processed_bytes
