"""A candidate through ExecuTorch. Importing that takes seconds, so the other runtimes never load this."""

from dataclasses import replace

from difftest.backends.executorch import emit, lowering, patches, recipe
from difftest.backends.executorch.to_fx import float_module
from difftest.backends.lowered import Lowered
from difftest.backends.streams.editing import Edits
from difftest.ir.batches import inputs_for, outputs_of
from difftest.ir.graph import Graph
from difftest.legs.measure import measure
from difftest.legs.result import LegResult
from difftest.numerics.samples import Batch, Samples, transposed
from difftest.quantise.calibrate import Quantised
from difftest.records.schema import Io
from difftest.search.goals import Options
from difftest.targets.target import Target


def lower(model: Quantised, io: Io, target: Target, options: Options, edits: Edits) -> Lowered:
    program = emit.export(model, own_buffers=options.unplanned_io)
    with patches.as_written():
        return lowering.lower(program, target, io, options.unplanned_io, edits)


def with_stock_quantiser(graph: Graph, samples: Samples, target: Target, options: Options) -> LegResult:
    def moved(batch: Batch) -> Batch:
        return Batch(inputs_for(graph, batch), transposed(batch.outputs, graph.output_permutations))

    calibration = moved(samples.fit)
    module = recipe.export(float_module(graph), calibration).module(check_guards=False)
    quantised = recipe.quantise(module, calibration, target)
    lowered = lowering.lower(recipe.export(quantised, calibration), target, None, options.unplanned_io)
    io: Io = {
        **lowered.io,
        "inputs": [
            {**t, "permutation": list(p)} for t, p in zip(lowered.io["inputs"], graph.input_permutations, strict=True)
        ],
        "outputs": [
            {**t, "permutation": list(p)} for t, p in zip(lowered.io["outputs"], graph.output_permutations, strict=True)
        ],
    }
    return measure(
        replace(lowered, io=io),
        lambda batch: outputs_of(graph, batch, lambda inputs: recipe.run(quantised, Batch(inputs, inputs))),
        samples,
        target,
    )
