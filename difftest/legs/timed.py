"""A leg's figures from the timing model."""

from collections.abc import Sequence

from difftest.backends.vela import VelaResult
from difftest.execute.timing import time_stream
from difftest.formats.errors import Unsupported
from difftest.records.schema import Leg
from difftest.targets.target import Target


def stream_figures(compiled: Sequence[VelaResult], target: Target) -> Leg:
    try:
        timings = [time_stream(payload, target) for each in compiled for payload in each.payloads()]
    except Unsupported:  # Executing the program will say what it is.
        return {"stream_cycles": None, "floor_cycles": None}
    return {"stream_cycles": sum(each.cycles for each in timings), "floor_cycles": sum(each.floor for each in timings)}
