"""One command stream: planned once into steps over fixed buffers, then run for each sample."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from difftest.execute.families import family_of
from difftest.execute.npu.memory import COMPUTED, SHRAM, Memory, Region
from difftest.execute.npu.planner import Step
from difftest.formats.commands import operations, read_payload
from difftest.formats.errors import SimulationError
from difftest.formats.image import Image, Port
from difftest.targets.npu import TABLE_BYTES


class _Plan(NamedTuple):
    inputs: list[np.ndarray]
    state: list[tuple[np.ndarray, np.ndarray]]
    steps: list[tuple[str, Step]]
    outputs: list[np.ndarray]


class Machine:
    def __init__(self, image: Image, shared: Mapping[int, Region] | None = None) -> None:
        """`shared` are regions that outlast this partition."""
        self._image, self._shared, self._stream = image, shared or {}, read_payload(image.payload)

    @cached_property
    def _plan(self) -> _Plan:
        image, npu = self._image, self._stream.npu
        memory = Memory(image.constants, {**image.region_sizes, SHRAM: npu.tables_at + TABLE_BYTES}, self._shared)

        def supplied(port: Port) -> np.ndarray:
            region = memory.writable(port.region)
            span = region.span(port.offset, port.size)
            region.state[span] = COMPUTED
            return region.data[span]

        inputs = [supplied(port) for port in image.inputs]
        state = [(supplied(port), np.frombuffer(initial, np.uint8)) for port, initial in image.state]
        steps, outputs, place, planner = [], [], "", family_of(npu).planner(memory)
        try:
            for command in operations(self._stream):
                place = f"{command}: "
                if step := planner.plan(command):
                    steps.append((place, step))
                place = ""
            place = "at NPU_OP_STOP: "
            for position, port in enumerate(image.outputs):
                region = memory[port.region]
                span = region.span(port.offset, port.size)
                region.require_written(span, f"output {position}")
                outputs.append(region.data[span])
        except SimulationError as error:
            raise type(error)(f"{place}{error}") from None
        return _Plan(inputs, state, steps, outputs)

    def prepare(self) -> None:
        """Plan now and not in the first run. Planning overwrites shared regions."""
        _ = self._plan

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Take dense arrays and give each output's bytes, which are valid until the next run."""
        plan = self._plan
        for target, initial in plan.state:
            target[:] = initial
        for target, array in zip(plan.inputs, inputs, strict=True):
            target[:] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for place, step in plan.steps:
            try:
                step()
            except SimulationError as error:
                raise type(error)(f"{place}{error}") from None
        return plan.outputs
