"""What a leg hands back from its worker."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from difftest.ir.node import Origin
from difftest.numerics.accuracy import Accuracy
from difftest.numerics.score import Score
from difftest.records.schema import Io, Leg
from difftest.search.objective import Cost, Evaluation, Fault, Objective


class Validation(NamedTuple):
    """The program as executed on the validation samples. Programs are chosen by this, and never by the report's."""

    accuracy: Accuracy | None = None  # absent where it could not be run
    is_wrong: bool = False
    sound_score: Score | None = None  # from before Vela, where it is Vela that made it wrong


@dataclass(frozen=True)
class LegResult:
    """`files` are the compiled artifacts by name. `accuracy` is on the report's samples."""

    leg: Leg
    io: Io | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    accuracy: Accuracy | None = None  # absent where the program could not be run
    sound_score: Score | None = None  # from before Vela, where it is Vela that made it wrong
    validation: Validation = field(default_factory=Validation)
    outputs: tuple[list[np.ndarray], ...] = ()  # for validation and the report, until the task's loss is measured
    weight_peaks: dict[Origin, int] = field(default_factory=dict)  # tuned's, for pricing changes to the model
    edits: dict[str, int] = field(default_factory=dict)  # to tuned's command streams, with the cycles that each saved
    objective: Objective | None = None  # by which tuned's search ranked
    errors: tuple[str, ...] = ()  # of steps that the search went on without
    is_repeatable: bool = True  # It is not if the clock or the machine had a say.

    @property
    def score(self) -> Score | None:
        return None if self.accuracy is None else self.accuracy.score

    @property
    def evaluation(self) -> Evaluation:
        leg, fault = self.leg, Fault.NONE
        if leg["error"]:
            fault = Fault.NO_PROGRAM
        elif self.validation.is_wrong or self.validation.accuracy is None:
            fault = Fault.WRONG
        elif leg["partitions"] and leg["executed_by"] in ("tosa", "tflite"):
            fault = Fault.UNEXECUTED
        elif leg.get("missing_kernels"):
            fault = Fault.MISSING_KERNEL
        figures = leg["cycles"], leg["sram_bytes"], leg["ram_bytes"], leg["file_bytes"], leg["stream_cycles"]
        cycles, sram, ram, file, stream = (figure or 0 for figure in figures)
        cost = Cost(len(leg["cpu_ops"]), cycles, sram, ram, file, stream, leg["partitions"] or 0, fault)
        cost = cost._replace(npu_bytes=(leg["flash_bytes"] or 0) + leg.get("command_bytes", 0))
        return Evaluation(cost, self.validation.accuracy)


def blank_leg() -> Leg:
    return {
        "error": None,
        "stage": None,
        "symptom": None,
        "wrong": False,
        "partitions": None,
        "cpu_ops": [],
        "cycles": None,
        "stream_cycles": None,
        "sram_bytes": None,
        "flash_bytes": None,
        "ram_bytes": None,
        "file_bytes": None,
        "sqnr_db": None,
        "executed_by": None,
        "passes": [],
    }


def failed(stage: str, message: str, symptom: Literal["exception", "crash", "timeout"] = "exception") -> LegResult:
    leg = blank_leg()
    leg.update({"error": message, "stage": stage, "symptom": symptom})
    return LegResult(leg)
