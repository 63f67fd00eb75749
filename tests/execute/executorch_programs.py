"""Small programs through ExecuTorch's Ethos-U recipe, with the TOSA that each delegate was compiled from."""

from typing import NamedTuple
from unittest import mock

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner, backend
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, to_edge, to_edge_transform_and_lower
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Compiled(NamedTuple):
    pte: bytes
    tosa: list[bytes]
    quantised: torch.nn.Module


class Function(torch.nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleDict(layers)

    def forward(self, *inputs):
        return self.function(*inputs, **self.layers)


def on_cpu(module, inputs):
    program = torch.export.export(module.eval(), inputs)
    return to_edge(program, compile_config=EdgeCompileConfig(_check_ir_validity=False)).to_executorch().buffer


def on_npu(module, inputs, target="ethos-u55-128", integer_outputs=0):
    """With `integer_outputs`, all inputs and that many outputs are int8."""
    spec = EthosUCompileSpec(target)
    quantiser = EthosUQuantizer(spec)
    quantiser.set_global(get_symmetric_quantization_config())
    observed = prepare_pt2e(torch.export.export(module.eval(), inputs).module(check_guards=False), quantiser)
    with torch.no_grad():
        observed(*inputs)
    quantised = convert_pt2e(observed)
    with mock.patch.object(backend, "vela_compile", wraps=backend.vela_compile) as vela:
        edge = to_edge_transform_and_lower(
            torch.export.export(quantised, inputs),
            partitioner=[EthosUPartitioner(spec)],
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )
    if integer_outputs:
        boundary = [QuantizeInputs(edge, list(range(len(inputs)))), QuantizeOutputs(edge, list(range(integer_outputs)))]
        edge = edge.transform(boundary)
    tosa = [call.args[0] if call.args else call.kwargs["tosa_flatbuffer"] for call in vela.call_args_list]
    return Compiled(edge.to_executorch().buffer, tosa, quantised)
