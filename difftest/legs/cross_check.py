"""The plan of a .pte, for the other runtimes too. Both lowerings must give the same bytes."""

from dataclasses import replace

import numpy as np

from difftest.backends import streams
from difftest.backends.direct.lowering import Direct, Unrunnable
from difftest.backends.streams.editing import Edits
from difftest.execute.load import load_result
from difftest.formats.errors import SimulationError
from difftest.legs.device import to_device
from difftest.legs.result import LegResult
from difftest.numerics.samples import Batch
from difftest.quantise.calibrate import Quantised
from difftest.records.schema import Io, Leg, Runtime
from difftest.targets.runtimes import RUNTIMES
from difftest.targets.target import Target

_SAMPLES = 4
_OTHERS: tuple[Runtime, ...] = ("tflm", "c")


def cross_checked(result: LegResult, model: Quantised, target: Target, batch: Batch) -> LegResult:
    """A runtime that refuses the plan's CPU operators is in neither of the leg's lists.

    Their streams get every edit that fits, so that one which changes a result shows too.
    """
    if result.io is None or result.leg["wrong"]:
        return result
    batch, direct = batch.first(_SAMPLES), Direct(model, result.io, target, Edits(frozenset(streams.NAMES)))
    expected = _outputs(result.files, result.leg, "executorch", result.io, batch)
    agree: dict[Runtime, bool] = {}
    for runtime in _OTHERS:
        try:
            lowered = direct.lower(runtime)
            files = {f"delegate-{index}.tosa": each.tosa for index, each in enumerate(lowered.delegates)}
            leg: Leg = {"executed_by": result.leg["executed_by"], "partitions": len(files)}
            outputs = _outputs(files | {RUNTIMES[runtime].file: lowered.program}, leg, runtime, lowered.io, batch)
        except Unrunnable:
            continue
        except SimulationError as error:
            print(f"--runtime {runtime}: {error}")
            outputs = []
        agree[runtime] = len(outputs) == len(expected) and all(map(_are_equal, outputs, expected))
    leg = {**result.leg, "same_bytes_on": [runtime for runtime in agree if agree[runtime]]}
    if all(agree.values()):
        return replace(result, leg=leg)
    leg |= {"wrong": True, "fault": "lowering", "other_bytes_on": [runtime for runtime in agree if not agree[runtime]]}
    return replace(result, leg=leg, validation=result.validation._replace(is_wrong=True))


def _outputs(files: dict[str, bytes], leg: Leg, runtime: Runtime, io: Io, batch: Batch) -> list[np.ndarray]:
    program = load_result(files, leg, runtime)
    stored = [to_device(array, tensor) for array, tensor in zip(batch.inputs, io["inputs"], strict=True)]
    return [output for at in range(len(batch)) for output in program.run([array[at, ...] for array in stored])]


def _are_equal(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Two sets of float kernels round differently."""
    if ours.dtype.kind == "f":
        return bool(np.allclose(ours, theirs, rtol=1e-4, atol=1e-6, equal_nan=True))
    return bool(np.array_equal(ours, theirs))
