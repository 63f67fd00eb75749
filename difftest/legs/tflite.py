"""The `tflite` leg from a full-integer .tflite on: through Vela, and executed. This needs no TensorFlow."""

from dataclasses import replace

from difftest.backends import vela
from difftest.backends.layers import by_origin
from difftest.backends.tflite.placement import describe_placement
from difftest.errors import describe
from difftest.execute.program import Program
from difftest.execute.tflite import load_compiled, load_kernels
from difftest.formats.errors import SimulationError
from difftest.formats.tflite import TfliteFile
from difftest.ir.file_origins import FileOrigins
from difftest.ir.graph import Graph
from difftest.ir.node import Origin
from difftest.legs import device
from difftest.legs.numerics import LOSSY_DB, Stages, scored, with_loss
from difftest.legs.own_tflite import Binding
from difftest.legs.result import LegResult, blank_leg, failed
from difftest.legs.timed import stream_figures
from difftest.numerics.samples import Batch, Samples
from difftest.numerics.score import score
from difftest.support import stage
from difftest.targets.runtimes import Footprint
from difftest.targets.target import Target


def run_model(model: bytes, samples: Samples, target: Target) -> LegResult:
    """Of a file that is the model itself. It keeps its variables inside, where the model's graph has them as state."""
    try:
        file, named = TfliteFile(model), FileOrigins()
        for operator in file.operators:
            named.added(operator.name, file.result_name(operator))
        inputs, outputs = file.io()
        binding = Binding.as_stored(inputs, outputs, keeps_variables=len(inputs) < len(samples.fit.inputs))
        return measure(model, binding, None, samples.at_ends(len(inputs), len(outputs)), target, named)
    except (Exception, SystemExit) as error:
        return failed(stage.current(), describe(error))


def measure(
    model: bytes,
    binding: Binding,
    graph: Graph | None,
    samples: Samples,
    target: Target,
    named: FileOrigins | None = None,
) -> LegResult:
    """A metric is left to `with_loss`. The layers are those of `graph`, or those `named`, or else Vela's operators."""
    files = {"twin.tflite": model}
    stage.enter("vela")
    try:
        compiled = vela.compile_model(model, "tflite", target)
    except vela.VelaError as error:
        return replace(failed("vela", describe(error)), files=files)
    placement = describe_placement(compiled.output, compiled.log, graph, compiled.layers)
    sources = {node.origin.module: node.origin.source for node in graph.nodes if node.origin.module} if graph else {}
    file = TfliteFile(compiled.output)
    footprint = Footprint(
        "tflm", len(compiled.output), compiled.scratch_bytes, 0, 0, file.tensor_count, len(file.operators)
    )
    leg = blank_leg()
    leg.update(
        {
            "partitions": placement.partitions,
            "cpu_ops": [
                {"op": op.op, "module": op.module, "source": sources.get(op.module, ""), "reason": op.reason}
                for op in placement.cpu_ops
            ],
            "cycles": compiled.cycles,
            "macs": compiled.macs,
            "sram_bytes": compiled.sram_bytes,
            "flash_bytes": compiled.flash_bytes,
            "scratch_bytes": compiled.scratch_bytes,
            "runtime_bytes": footprint.runtime_bytes,
            "ram_bytes": footprint.ram_bytes(target, compiled.sram_bytes),
            "file_bytes": len(compiled.output),
            "layers": by_origin(
                (origin if graph else (named and named.of(row.name)) or Origin(op=row.op), row)
                for row, origin in placement.layers
            ),
        }
    )
    leg.update({**stream_figures([compiled], target), "copied_bytes": 0})
    stage.enter("execute")
    reference = _needs_reference_kernels(model, binding, samples.validate)

    def on_kernels() -> Program:
        return binding.around(load_kernels(model, reference))

    stages = Stages(
        lambda batch: device.run(on_kernels(), binding.io, batch),
        on_kernels,
        "tflite",
        lambda: binding.around(load_compiled(compiled.output)),
        target.simulator,
    )
    result = scored(LegResult(leg, files=files), binding.io, stages, samples)
    return result if samples.task and samples.task.metric else with_loss(result, samples)


def _needs_reference_kernels(model: bytes, binding: Binding, batch: Batch) -> bool:
    """Each set of kernels lacks or miscomputes some operators."""
    tried: list[tuple[float, bool]] = []
    for reference in (False, True):
        try:
            outputs = device.run(binding.around(load_kernels(model, reference)), binding.io, batch)
        except SimulationError:
            if reference and not tried:
                raise
            continue
        tried.append((score(batch.outputs, outputs).sqnr_db, reference))
        if tried[-1][0] >= LOSSY_DB:
            break
    return max(tried, key=lambda each: each[0])[1]
