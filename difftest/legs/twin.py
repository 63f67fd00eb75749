"""The `tflite` leg of a model that is no integer .tflite: its Keras twin, converted. This loads TensorFlow."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from difftest.backends.tflite import converter
from difftest.backends.twin import NoReference
from difftest.backends.twin.translate import to_keras
from difftest.errors import InputError, describe
from difftest.formats.tflite import TfliteFile
from difftest.ir import layout
from difftest.ir.graph import Graph
from difftest.legs import own_tflite
from difftest.legs.own_tflite import Binding
from difftest.legs.result import LegResult, failed
from difftest.legs.tflite import measure
from difftest.numerics.samples import Batch, Samples, transposed
from difftest.numerics.score import score
from difftest.support import stage
from difftest.targets.target import Target

AGREEMENT_DB = 80.0
_ROUNDED_AGREEMENT_DB = 10.0  # In a model that came quantised, one tie rounded otherwise changes all after it.
_CHECKED_SAMPLES = 2
_LEAST_INTEGER_AGREEMENT = 0.99  # Rounding in float can flip a tie.


class Disagreement(Exception):
    """The float twin is not the model."""


def run(graph: Graph, samples: Samples, target: Target, keep_io: bool = False, wide: bool = False) -> LegResult:
    try:
        stage.enter("twin")
        graph = (layout.cancel_transposes if keep_io else layout.channels_last)(graph)
        twin = _convert(graph, samples, wide)
        inputs, outputs = TfliteFile(twin).io()
        binding = Binding.in_order(inputs, graph.input_permutations, outputs, graph.output_permutations)
        return measure(twin, binding, graph, samples, target)
    except (NoReference, Disagreement, InputError) as error:
        return failed(stage.current(), str(error))
    except (Exception, SystemExit) as error:
        return failed(stage.current(), describe(error))


def run_own(file: bytes, samples: Samples, target: Target) -> LegResult:
    """The user's own twin. A failure at the stage "read" means that it cannot be used."""
    try:
        stage.enter("read")
        return measure(file, own_tflite.bind(file, samples.fit), None, samples, target)
    except InputError as error:
        return failed(stage.current(), str(error))
    except (Exception, SystemExit) as error:
        return failed(stage.current(), describe(error))


def as_float_file(graph: Graph, batch: Batch) -> bytes | None:
    """The twin with nothing quantised. None if there is no twin that agrees with the model."""
    try:
        _check_float(graph := layout.channels_last(graph), batch)
        return converter.convert_float(graph)
    except (NoReference, Disagreement):
        return None


def _convert(graph: Graph, samples: Samples, wide: bool) -> bytes:
    _check_float(graph, samples.fit.first(_CHECKED_SAMPLES))
    stage.enter("convert")
    return converter.convert(graph, _arranged(graph, samples.fit), wide=wide)


def _arranged(graph: Graph, batch: Batch) -> list[Sequence[np.ndarray]]:
    return list(replace(batch, inputs=transposed(batch.inputs, graph.input_permutations)).each())


def _check_float(graph: Graph, batch: Batch) -> None:
    twin, needed = to_keras(graph), _ROUNDED_AGREEMENT_DB if graph.came_quantised else AGREEMENT_DB
    each_sample = [converter.run_float(twin, each) for each in _arranged(graph, batch)]
    results = [np.stack(arrays) for arrays in zip(*each_sample, strict=True)]
    for index, output in enumerate(score(transposed(batch.outputs, graph.output_permutations), results).outputs):
        ties_only = output.is_integer and output.agreement >= _LEAST_INTEGER_AGREEMENT
        if output.sqnr_db < needed and not ties_only:
            raise Disagreement(
                f"the float twin agrees with the model to only {output.sqnr_db:.1f} dB on output {index}, "
                f"and a fair comparison needs {needed:g}"
            )
