"""An interpreter for a .pte's instructions. It imports torch only if there is a CPU operator to run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from difftest.execute.machine import Machine
from difftest.execute.npu.memory import MAX_REGION_BYTES
from difftest.execute.program import Program
from difftest.formats.delegate import FAST_SCRATCH
from difftest.formats.errors import SimulationError, reading
from difftest.formats.image import TensorSpec
from difftest.formats.pte import PteFile

_VIEW = "executorch_prim::et_view.default"

Step = Callable[[list[Any]], int | None]  # acts on the values, and may give the instruction to jump to


class PteFacts(NamedTuple):
    planned_bytes: int
    scratch_bytes: list[int]  # for each delegate
    cpu_ops: list[str]  # such as "aten::add.out", in execution order; a view computes nothing and is left out
    copied_bytes: int  # by the runtime, between its planned buffers and each delegate's scratch
    values: int
    instructions: int


class Delegate(NamedTuple):
    """`run` takes dense arrays in memory order and gives each output's bytes."""

    input_sizes: list[int]
    run: Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


class Indices(list[int]):
    """A list value whose items are other values."""


def describe(data: bytes) -> PteFacts:
    file = PteFile(data)
    with reading(".pte"):
        names = [file.operators[step.index] for step in file.instructions if step.kind == "KernelCall"]
    images = file.images()
    scratch = [image.region_sizes[1] for image in images]
    copied = sum(port.size for image in images for port in (*image.inputs, *image.outputs))
    cpu_ops = [name for name in names if name != _VIEW]
    return PteFacts(sum(file.arena_sizes), scratch, cpu_ops, copied, len(file.plan.values), len(file.instructions))


def load_pte(data: bytes, fast_scratch_bytes: int = MAX_REGION_BYTES) -> Program:
    """Firmware supplies the fast scratch, and a .pte does not say how much Vela planned. Untouched pages are free."""
    file, delegates = PteFile(data), []
    for image in file.images():
        machine = Machine(replace(image, region_sizes={**image.region_sizes, FAST_SCRATCH: fast_scratch_bytes}))
        delegates.append(Delegate([port.size for port in image.inputs], machine.run))
    return PteProgram(file, delegates)


def _in_memory_order(tensor: np.ndarray) -> np.ndarray:
    return tensor.ravel("K")  # a view, since every tensor is dense


def _delegate_step(delegate: Delegate, arguments: list[int], initial: list[Any]) -> Step:
    inputs, outputs = arguments[: len(delegate.input_sizes)], arguments[len(delegate.input_sizes) :]
    given = [initial[index].nbytes for index in inputs]
    if given != delegate.input_sizes:
        raise SimulationError(f"a delegate takes inputs of {delegate.input_sizes} bytes, but is called with {given}")

    def call(values: list[Any]) -> None:
        results = delegate.run([_in_memory_order(values[index]) for index in inputs])
        targets = [_in_memory_order(values[index]).view(np.uint8) for index in outputs]
        made, wanted = [result.size for result in results], [target.size for target in targets]
        if made != wanted:
            raise SimulationError(f"a delegate gives outputs of {made} bytes, but its call expects {wanted}")
        for target, result in zip(targets, results, strict=True):
            target[:] = result

    return call


class PteProgram(Program):
    def __init__(self, file: PteFile, delegates: Sequence[Delegate]) -> None:
        self.partitions = len(delegates)
        with reading(".pte"):
            self._arenas: list[np.ndarray] = [np.zeros(size, np.uint8) for size in file.arena_sizes]
            self._state: list[tuple[np.ndarray, np.ndarray]] = []
            self._values = [self._value(file, value.held) for value in file.plan.values]
            # Export bakes scalar arguments into the program, so only tensors are inputs.
            self._inputs = [i for i in file.plan.inputs if isinstance(self._values[i], np.ndarray)]
            self._outputs = [i for i in file.plan.outputs if self._values[i] is not None]
            self._steps = [self._step(file, delegates, step) for step in file.instructions]
        self.inputs, self.outputs = self._specs(self._inputs), self._specs(self._outputs)

    def _specs(self, indices: list[int]) -> list[TensorSpec]:
        return [TensorSpec(array.shape, array.dtype) for array in (np.asarray(self._values[i]) for i in indices)]

    def _value(self, file: PteFile, value: Any) -> Any:
        match value.kind:
            case "Tensor":
                tensor = file.tensor(value, self._arenas)
                if value.allocation is not None and value.data_index:
                    initial = file.stored_bytes(value, tensor.nbytes)
                    self._state.append((_in_memory_order(tensor).view(np.uint8), initial))
                return tensor
            case "IntList" | "TensorList" | "OptionalTensorList":
                return Indices(value.value)
        return getattr(value, "value", None)

    def _step(self, file: PteFile, delegates: Sequence[Delegate], call: Any) -> Step:
        match call.kind:
            case "DelegateCall":
                return _delegate_step(delegates[call.index], call.args, self._values)
            case "KernelCall" if file.operators[call.index] == _VIEW:
                source, target = call.args[0], call.args[2]
                return lambda values: np.copyto(values[target], values[source].reshape(values[target].shape))
            case "KernelCall":
                return _kernel_step(file.operators[call.index], call.args)
            case "MoveCall":
                return lambda values: values.__setitem__(call.target, values[call.source])
            case "JumpFalseCall":
                return lambda values: None if np.all(values[call.condition]) else call.target
        return lambda values: None  # Nothing needs to be freed here.

    def _execute(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        for arena in self._arenas:
            arena.fill(0)
        for target, initial in self._state:
            target[:] = initial
        values = list(self._values)
        for index, array in zip(self._inputs, inputs, strict=True):
            values[index][...] = array
        position = 0
        while position < len(self._steps):
            jump = self._steps[position](values)
            position = position + 1 if jump is None else jump
        return [np.array(values[index], order="C") for index in self._outputs]


def _kernel_step(name: str, arguments: list[int]) -> Step:
    def call(values: list[Any]) -> None:
        from difftest.execute.torch_kernels import call_kernel

        given = [values[index] for index in arguments]
        given = [[values[i] if i >= 0 else None for i in v] if isinstance(v, Indices) else v for v in given]
        scalar = call_kernel(name, given)
        if scalar is not None:
            values[arguments[-1]] = scalar

    return call
