"""The job that runs one sample through a program for its header."""

import numpy as np

from difftest.execute.load import load
from difftest.execute.pte import describe
from difftest.execute.tosa import load_with_tosa
from difftest.harness.legs.device import to_device
from difftest.records.schema import Io


def run(
    pte: bytes, tosa: list[bytes] | None, io: Io, sample: list[np.ndarray]
) -> tuple[list[np.ndarray], list[np.ndarray], int, int]:
    """The fields of a `SelfTest`. With `tosa`, delegates run on the TOSA reference model."""
    inputs = [to_device(array, tensor)[0, ...] for array, tensor in zip(sample, io["inputs"], strict=True)]
    program = load(pte) if tosa is None else load_with_tosa(pte, tosa)
    facts = describe(pte)
    return inputs, program.run(inputs), max(facts.scratch_bytes, default=0), facts.planned_bytes
