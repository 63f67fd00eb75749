"""A .tflite, before or after Vela. TensorFlow is imported only if there is a CPU operator to run."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from difftest.execute.errors import Unsupported, reading
from difftest.execute.program import Program
from difftest.execute.tflite_file import Operator, TfliteFile
from difftest.execute.u55.containers import FAST_SCRATCH, SCRATCH
from difftest.execute.u55.machine import Image, Machine, Port

Runner = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class _Stage(NamedTuple):
    inputs: list[int]
    outputs: list[int]
    run: Runner


def _npu_stage(file: TfliteFile, operator: Operator) -> _Stage:
    payload, constants, scratch, fast_scratch, *inputs = operator.inputs
    offsets = file.arena_offsets()

    def size(index: int) -> int:
        spec = file.spec(index)
        return math.prod(spec.shape) * spec.dtype.itemsize

    def port(index: int) -> Port:
        return Port(SCRATCH, offsets[index] - max(offsets[scratch], 0), size(index))

    # A variable that the NPU alone uses, such as an LSTM's state, is in the arena without being an operand.
    private = [i for i in file.variables if i not in inputs and offsets[i] >= 0]
    private = [i for i in private if 0 <= port(i).offset <= size(scratch) - size(i)]
    machine = Machine(
        Image(
            payload=file.data(payload),
            constants=file.data(constants),
            region_sizes={SCRATCH: size(scratch), FAST_SCRATCH: size(fast_scratch)},
            inputs=[port(index) for index in inputs],
            outputs=[port(index) for index in operator.outputs],
            state=[(port(index), file.initial_value(index).tobytes()) for index in private],
        )
    )
    specs = [file.spec(index) for index in operator.outputs]

    def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = zip(machine.run(arrays), specs, strict=True)
        return [result.view(spec.dtype).reshape(spec.shape) for result, spec in results]

    return _Stage(inputs, operator.outputs, run)


def _cpu_stage(file: TfliteFile, operators: list[Operator], reference: bool) -> _Stage:
    """Consecutive CPU operators, as a model of their own."""
    made = {index for operator in operators for index in operator.outputs}
    read = {index for operator in operators for index in operator.inputs}
    inputs = sorted(i for i in read - made if i >= 0 and i not in file.variables and not file.data(i))
    later = file.operators[operators[-1].position + 1 :]
    outputs = sorted(made & {*file.outputs, *(index for operator in later for index in operator.inputs)})
    for index in inputs + outputs:
        file.spec(index)  # refuses a tensor that cannot pass between stages, such as a resource

    @cache
    def kernels() -> Runner:
        from difftest.execute.tflite_kernels import interpreter

        return interpreter(file.content, [operator.position for operator in operators], inputs, outputs, reference)

    return _Stage(inputs, outputs, lambda arrays: kernels()(arrays))


class _TfliteProgram(Program):
    def __init__(self, data: bytes, reference: bool) -> None:
        self._file = file = TfliteFile(data)
        self._stages: list[_Stage] = []
        self.partitions = sum(operator.on_npu for operator in file.operators)
        with reading(".tflite"):
            users: dict[int, set[int]] = {index: set() for index in file.variables}
            for on_npu, group in groupby(file.operators, key=lambda operator: operator.on_npu):
                operators = list(group)
                for operator in operators:
                    for index in file.variables.intersection(operator.inputs):
                        users[index].add((operator if on_npu else operators[0]).position)
                if on_npu:
                    self._stages += [_npu_stage(file, operator) for operator in operators]
                else:
                    self._stages.append(_cpu_stage(file, operators, reference))
            if any(len(stages) > 1 for stages in users.values()):
                raise Unsupported("a variable that the NPU shares with the CPU or another partition is not modelled")
            needed = {*file.outputs, *(index for stage in self._stages for index in stage.inputs)}
            given = {*file.inputs, *(index for stage in self._stages for index in stage.outputs)}
            self._initial = {index: file.initial_value(index) for index in needed - given | needed & file.variables}
            written = {*file.inputs, *self._initial}
            for stage in self._stages:
                if not written.issuperset(stage.inputs):
                    raise Unsupported("a tensor that one partition takes before a later one gives it is not modelled")
                written.update(stage.outputs)
            self.inputs, self.outputs = list(map(file.spec, file.inputs)), list(map(file.spec, file.outputs))

    def _execute(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        values = self._initial | dict(zip(self._file.inputs, inputs, strict=True))
        for stage in self._stages:
            values.update(zip(stage.outputs, stage.run([values[index] for index in stage.inputs]), strict=True))
        return [values[index].copy() for index in self._file.outputs]


def load_compiled(tflite: bytes) -> Program:
    """A .tflite from Vela, with its `ethos-u` operators on the simulator."""
    return _TfliteProgram(tflite, reference=False)


def load_kernels(tflite: bytes, reference: bool = False) -> Program:
    """A .tflite from before Vela, on TFLite's kernels.

    The reference kernels round as TFLite Micro does, but lack some operators and get an int8 SUM wrong.
    """
    program = _TfliteProgram(tflite, reference)
    if program.partitions:
        raise Unsupported("TFLite's kernels cannot run a model that Vela has compiled")
    return program
