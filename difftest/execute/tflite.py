"""A .tflite, before or after Vela. TFLite's kernels are loaded only if there is a CPU operator to run."""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from difftest.execute.machine import Machine
from difftest.execute.program import Program
from difftest.execute.tflite_arena import Arena
from difftest.formats.delegate import FAST_SCRATCH, SCRATCH
from difftest.formats.errors import SimulationError, Unsupported, reading
from difftest.formats.image import WRITTEN_BY, Image
from difftest.formats.tflite import Operator, TfliteFile

Runner = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class _Stage(NamedTuple):
    """An NPU partition has no tensors to be handed: it finds them in the arena."""

    inputs: list[int]
    outputs: list[int]
    run: Runner
    prepare: Callable[[], None] = lambda: None
    reset: Callable[[], None] = lambda: None


def _npu_stage(file: TfliteFile, operator: Operator, arena: Arena) -> _Stage:
    payload, constants, _, fast_scratch, *_ = operator.inputs
    sizes = {FAST_SCRATCH: file.size(fast_scratch)}
    machine = Machine(Image(file.data(payload), file.data(constants), sizes), {SCRATCH: arena.region})
    return _Stage([], [], machine.run, machine.prepare)


def _cpu_stage(file: TfliteFile, operators: list[Operator], reference: bool) -> _Stage:
    """Consecutive CPU operators, as a model of their own."""
    made = {index for operator in operators for index in operator.outputs}
    read = {index for operator in operators for index in operator.inputs}
    inputs = sorted(i for i in read - made if i >= 0 and i not in file.variables and not file.data(i))
    later = file.operators[operators[-1].position + 1 :]
    outputs = sorted(made & {*file.outputs, *(index for operator in later for index in operator.inputs)})
    # This also refuses a tensor that cannot pass between stages, such as a resource.
    specs = {index: file.spec(index) for index in inputs + outputs}

    @cache
    def kernels() -> Any:
        from difftest.execute.tflite_kernels import Kernels

        return Kernels(file.content, [operator.position for operator in operators], inputs, outputs, reference)

    def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = kernels().run(arrays)
        for index, result in zip(outputs, results, strict=True):
            # The interpreter resizes a tensor to suit its operator, which a planned arena cannot.
            if result.size != math.prod(shape := specs[index][0]):
                raise SimulationError(f"the CPU gives tensor {index} the shape {result.shape}, not its own {shape}")
        return results

    return _Stage(inputs, outputs, run, reset=lambda: kernels().reset())


class _TfliteProgram(Program):
    def __init__(self, data: bytes, reference: bool, stand_ins: Sequence[Runner] = ()) -> None:
        self._file = file = TfliteFile(data)
        self._is_reset = True
        remaining = iter(stand_ins)
        self._stages: list[_Stage] = []
        self.partitions = sum(operator.on_npu for operator in file.operators)
        with reading(".tflite"):
            self._arena = Arena(file)
            users: dict[int, set[int]] = {index: set() for index in file.variables}
            for on_npu, group in groupby(file.operators, key=lambda operator: operator.on_npu):
                operators = list(group)
                for operator in operators:
                    for index in file.variables.intersection(operator.inputs):
                        users[index].add((operator if on_npu else operators[0]).position)
                if on_npu and stand_ins:
                    self._stages += [_Stage(each.inputs[4:], each.outputs, next(remaining)) for each in operators]
                elif on_npu:
                    self._stages += [_npu_stage(file, operator, self._arena) for operator in operators]
                else:
                    self._stages.append(_cpu_stage(file, operators, reference))
            if any(len(stages) > 1 for stages in users.values()):
                raise Unsupported("a variable that the NPU shares with the CPU or another partition is not modelled")
            # A variable that the NPU alone uses, such as an LSTM's state, is in the arena without being an operand.
            fixed = [*filter(self._arena.holds, file.variables), *filter(file.data, file.outputs)]
            self._initial = {index: file.initial_value(index) for index in fixed}
            self.inputs, self.outputs = list(map(file.spec, file.inputs)), list(map(file.spec, file.outputs))

    @cached_property
    def _checked_stages(self) -> list[_Stage]:
        """One walk through the program settles whether anything is read before it is written."""
        arena = self._arena
        arena.mark_written([*self._initial, *self._file.inputs])
        for stage in self._stages:
            for index in stage.inputs:
                arena.require_written(index, f"tensor {index}, which the CPU reads,")
            stage.prepare()
            arena.mark_written(stage.outputs)
        for position, index in enumerate(self._file.outputs):
            arena.require_written(index, f"output {position}")
        return self._stages

    def reset(self) -> None:
        self._is_reset = True

    def _execute(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        stages, arena = self._checked_stages, self._arena
        if self._is_reset or not self.keeps_variables:
            self._is_reset = False
            arena.write(list(self._initial), list(self._initial.values()))
            for stage in stages:
                stage.reset()
        arena.write(self._file.inputs, inputs)
        for stage in stages:
            arena.write(stage.outputs, stage.run(list(map(arena.read, stage.inputs))))
        return list(map(arena.read, self._file.outputs))


def load_compiled(tflite: bytes, stand_ins: Sequence[Runner] = ()) -> Program:
    """A compiled .tflite, with its `ethos-u` operators on the simulator, or else each on its stand-in."""
    # The reference kernels round as TFLite Micro does, and have every operator that we write.
    return _TfliteProgram(tflite, WRITTEN_BY.encode() in tflite, stand_ins)


def load_kernels(tflite: bytes, reference: bool = False) -> Program:
    """A .tflite from before Vela, on TFLite's kernels.

    The reference kernels round as TFLite Micro does, but lack some operators and get an int8 SUM wrong.
    """
    program = _TfliteProgram(tflite, reference)
    if program.partitions:
        raise Unsupported("TFLite's kernels cannot run a model that Vela has compiled")
    return program
