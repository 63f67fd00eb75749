"""A model.c, run as its C code runs it: in one arena, with its state moved as that does."""

from collections.abc import Callable, Sequence

import numpy as np

from difftest.execute.machine import Machine
from difftest.execute.program import Program
from difftest.formats.c_source import Slot, Standalone
from difftest.formats.delegate import FAST_SCRATCH, SCRATCH
from difftest.formats.errors import SimulationError
from difftest.formats.image import Image, Port

Npu = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]  # from the bytes of all inputs to those of all outputs


def on_simulator(source: Standalone) -> Npu:
    """An input that the program never reads may lie beyond the scratch."""

    def port(slot: Slot) -> Port:
        return Port(SCRATCH, slot.offset, slot.size)

    read = [index for index, slot in enumerate(source.inputs) if slot.offset < source.scratch_bytes]
    sizes = {SCRATCH: source.scratch_bytes, FAST_SCRATCH: source.fast_scratch_bytes}
    inputs, outputs = [port(source.inputs[index]) for index in read], list(map(port, source.outputs))
    machine = Machine(Image(source.payload, source.constants, sizes, inputs, outputs))
    return lambda arrays: machine.run([arrays[index] for index in read])


class StandaloneProgram(Program):
    """It takes and gives the state too. Given only the model's own inputs, it is the first step after a reset."""

    partitions = 1

    def __init__(self, source: Standalone, npu: Npu) -> None:
        self._source, self._npu = source, npu
        self.inputs, self.outputs = ([slot.spec for slot in slots] for slots in (source.inputs, source.outputs))
        # Where firmware puts and finds each tensor.
        self._before, self._after = list(source.inputs), list(source.outputs)
        for state in source.states:
            self._before[state.input] = self._after[state.output] = Slot(state.home, self.inputs[state.input])
        if any(
            slot.offset + slot.size > source.arena_bytes for slot in (*self._before, *source.inputs, *source.outputs)
        ):
            raise SimulationError("a tensor lies outside the arena")

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        source = self._source
        if len(inputs) != len(source.own_inputs):
            return super().run(inputs)
        given = dict(zip(source.own_inputs, inputs, strict=True))
        for state in source.states:
            shape, dtype = self.inputs[state.input]
            given[state.input] = np.frombuffer(state.first, dtype).reshape(shape)
        outputs = super().run([given[index] for index in sorted(given)])
        return [outputs[index] for index in source.own_outputs]

    def _execute(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        source, arena = self._source, np.zeros(self._source.arena_bytes, np.uint8)

        def at(slot: Slot) -> np.ndarray:
            return arena[slot.offset : slot.offset + slot.size]

        for slot, array in zip(self._before, inputs, strict=True):
            at(slot)[:] = np.frombuffer(array.tobytes(), np.uint8)
        for state in source.states:
            at(source.inputs[state.input])[:] = at(self._before[state.input])
        for slot, result in zip(source.outputs, self._npu([at(slot).copy() for slot in source.inputs]), strict=True):
            at(slot)[:] = result
        for state in source.states:
            at(self._before[state.input])[:] = at(source.outputs[state.output])
        return [at(slot).copy().view(slot.spec.dtype).reshape(slot.spec.shape) for slot in self._after]
