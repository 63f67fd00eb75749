"""Scoring a compiled program by executing it, and naming the stage that lost its accuracy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from difftest.execute.program import Program
from difftest.formats.errors import SimulationError, Unsupported
from difftest.legs import device
from difftest.legs.result import LegResult, Validation
from difftest.numerics.accuracy import Accuracy
from difftest.numerics.loss import LossMeter, or_nan
from difftest.numerics.samples import Batch, Samples
from difftest.numerics.score import Score, score, top1, wilson_interval
from difftest.records.schema import Culprit, Io, Leg, Simulator
from difftest.support import stage

WRONG_DB = 6.0
# Rounding inside the compilers is not in the fake-quantised graph, and shows once that graph is better than int8.
INT8_CEILING_DB = 50.0
# A quantised model's own graph is exact, but one tie rounded otherwise sets every later layer rounding afresh.
_ROUNDED_CEILING_DB = 24.0
LOSSY_DB = 20.0


@dataclass(frozen=True)
class Stages:
    """One model at each stage."""

    fake_quantised: Callable[[Batch], list[np.ndarray]]
    before_vela: Callable[[], Program]
    before_vela_name: Literal["tosa", "tflite"]
    compiled: Callable[[], Program]
    simulator: Simulator


class _Judged(NamedTuple):
    """On one batch. The score from before Vela is only taken where there is a loss to explain."""

    accuracy: Accuracy | None
    ideal: Score
    before_vela: Score | None = None
    fault: Culprit | None = None

    @property
    def is_wrong(self) -> bool:
        return self.fault in ("lowering", "vela")

    @property
    def sound_score(self) -> Score | None:
        return self.before_vela if self.fault == "vela" else None


def broke(before: Score, after: Score, ceiling_db: float = INT8_CEILING_DB) -> bool:
    """Whether an output fell further than a sound compiler would let it."""
    return any(
        late.sqnr_db < min(early.sqnr_db, ceiling_db) - WRONG_DB
        # A few flipped ties say nothing about an integer output.
        and (not late.is_integer or late.noise.sum() - early.noise.sum() > max(0.02 * late.signal.sum(), 3))
        for early, late in zip(before.outputs, after.outputs, strict=True)
    )


def scored(result: LegResult, io: Io, stages: Stages, samples: Samples) -> LegResult:
    """Add the numerics to a leg whose costs are known. `with_loss` adds the task's."""
    stage.enter("execute")
    leg: Leg = {**result.leg, "fault": None, "fault_detail": None}
    limits = [device.limits_of(tensor) for tensor in io["outputs"]]
    ceiling_db = _ROUNDED_CEILING_DB if samples.came_quantised else INT8_CEILING_DB
    batches = samples.validate, samples.report
    outputs = _executed(leg, io, stages, batches)

    def score_of(batch: Batch, values: list[np.ndarray]) -> Score:
        return score(batch.outputs, values, limits, batch.loop)

    def judged(batch: Batch, values: list[np.ndarray] | None, explain: bool) -> _Judged:
        ideal = score_of(batch, stages.fake_quantised(batch))
        accuracy = None if values is None else Accuracy.of(batch, values, samples.slices, limits)
        is_wrong = accuracy is None or broke(ideal, accuracy.score, ceiling_db)
        if accuracy is not None and not is_wrong and not (explain and accuracy.score.sqnr_db < LOSSY_DB):
            return _Judged(accuracy, ideal)
        if accuracy is not None and leg["executed_by"] != stages.simulator:
            before_vela = accuracy.score
        else:
            try:
                before_vela = score_of(batch, device.run(stages.before_vela(), io, batch))
            except SimulationError:  # TOSA leaves some overflows undefined that the NPU saturates.
                if is_wrong:
                    raise
                return _Judged(accuracy, ideal, fault="quantiser")
        fault: Culprit = "lowering" if broke(ideal, before_vela, ceiling_db) else "vela"
        return _Judged(accuracy, ideal, before_vela, fault if is_wrong else "quantiser")

    checked = judged(samples.validate, outputs[0] if outputs else None, explain=False)
    final = judged(samples.report, outputs[1] if outputs else None, explain=True)
    by_stage = {"fake_quantised": final.ideal, stages.before_vela_name: final.before_vela}
    if final.accuracy is not None:
        is_simulated = leg["executed_by"] == stages.simulator
        by_stage["command_stream" if is_simulated else stages.before_vela_name] = final.accuracy.score
        leg.update(_figures(final.accuracy))
    leg["stage_sqnr_db"] = {name: round(each.sqnr_db, 2) for name, each in by_stage.items() if each is not None}
    leg["wrong"], leg["fault"] = final.is_wrong, final.fault
    validation = Validation(checked.accuracy, checked.is_wrong, checked.sound_score)
    result = replace(result, leg=leg, io=io, accuracy=final.accuracy, sound_score=final.sound_score)
    return replace(result, validation=validation, outputs=outputs)


def _executed(leg: Leg, io: Io, stages: Stages, batches: Sequence[Batch]) -> tuple[list[np.ndarray], ...]:
    """Nothing if the program faults. It notes in `leg` what ran it."""
    try:
        outputs = device.run_all(stages.compiled, io, batches)
    except Unsupported as error:
        leg["fault_detail"] = f"The simulator refused the command stream: {error}"
    except SimulationError as error:
        leg.update({"executed_by": stages.simulator, "fault_detail": str(error)})
        return ()
    else:
        leg["executed_by"] = stages.simulator
        return outputs
    leg["executed_by"], program = stages.before_vela_name, stages.before_vela()
    return tuple(device.run(program, io, batch) for batch in batches)


def _figures(accuracy: Accuracy) -> Leg:
    own = accuracy.score.own.values()
    leg: Leg = {
        "sqnr_db": round(accuracy.score.sqnr_db, 2),
        "rounding_db": round(min(output.rounding_db for output in own), 2),
        "clipped_share": round(max(output.clipped_share for output in own), 6),
        "agreement": accuracy.score.agreement,
        "top1": None,
        "top1_interval": None,
        "slices": [{"name": each.name, "sqnr_db": each.sqnr_db} for each in accuracy.slices],
    }
    if accuracy.states:
        leg["states"] = [{"name": each.name, "sqnr_db": each.sqnr_db} for each in accuracy.states]
    return leg


def with_loss(result: LegResult, samples: Samples) -> LegResult:
    """A metric's file may import PyTorch, so TensorFlow's process leaves this to another."""
    task, report, checked = samples.task, samples.report, result.validation
    if task is None or result.accuracy is None or checked.accuracy is None:
        return replace(result, outputs=())
    validated, reported = result.outputs
    loss, leg = LossMeter(task, report).measured(reported), result.leg.copy()
    leg["loss"], leg["loss_error"] = (None, None) if loss is None else (round(loss.value, 6), round(loss.error, 6))
    if task.metric is None:
        assert report.labels is not None
        leg["top1"] = share = top1(reported[0], report.labels)
        leg["top1_interval"] = wilson_interval(share, report.labels.size)
    else:
        with task.opened() as measure:
            leg["metric"] = figure if math.isfinite(figure := or_nan(measure, reported, report.labels)) else None
    expected = replace(checked.accuracy, loss=LossMeter(task, samples.validate).expected(validated))
    accuracy, validation = replace(result.accuracy, loss=loss), checked._replace(accuracy=expected)
    return replace(result, leg=leg, accuracy=accuracy, validation=validation, outputs=())
