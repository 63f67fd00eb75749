"""The yardstick: ExecuTorch's documented recipe, with nothing of difftest.

`python plain.py MODEL.pt2 SAMPLES.npy OUT.pte COUNT` compiles COUNT times, and prints each compile's seconds last.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


def compile_once(program: torch.export.ExportedProgram, samples: torch.Tensor) -> bytes:
    spec = EthosUCompileSpec("ethos-u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram")
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config())
    prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
    with torch.no_grad():
        for sample in samples:
            prepared(sample)
    edge = to_edge_transform_and_lower(
        torch.export.export(convert_pt2e(prepared), (samples[0].clone(),)),
        partitioner=[EthosUPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    edge = edge.transform([QuantizeInputs(edge, [0]), QuantizeOutputs(edge, [0])])
    return edge.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False)).buffer


def main(model: str, samples: str, out: str, count: str) -> None:
    program, data, seconds = torch.export.load(model), torch.from_numpy(np.load(samples)), []
    for _ in range(int(count)):
        started = time.perf_counter()
        Path(out).write_bytes(compile_once(program, data))
        seconds.append(time.perf_counter() - started)
    print("\n", *seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
