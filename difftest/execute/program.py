"""A compiled program, ready to run on one sample at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from difftest.errors import InputError


class TensorSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


class Program(ABC):
    """Runs are independent, as state is reset for each. They share buffers, so use a program from one thread."""

    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    partitions: int  # how many parts of the program are compiled for the NPU

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Execute one sample. Arrays have the tensors' logical shapes, whatever their order in memory."""
        arrays = [np.asarray(array) for array in inputs]
        if len(arrays) != len(self.inputs):
            wanted = ", ".join(map(str, self.inputs))
            raise InputError(f"the program takes {len(self.inputs)} input(s) ({wanted}), but got {len(arrays)}")
        for position, (array, spec) in enumerate(zip(arrays, self.inputs, strict=True)):
            if (array.shape, array.dtype) != spec:
                raise InputError(f"input {position} must be {spec}, but is {TensorSpec(array.shape, array.dtype)}")
        return self._execute(arrays)

    @abstractmethod
    def _execute(self, inputs: list[np.ndarray]) -> list[np.ndarray]: ...


def load(data: bytes) -> Program:
    """Load a .pte or a Vela-compiled .tflite, with its NPU parts on the U55 simulator.

    Command streams are decoded on the first run, so that is where a fault in one is raised.
    """
    identifier = data[4:8]
    if identifier == b"ET12":
        from difftest.execute.pte import load_pte

        return load_pte(data)
    if identifier == b"TFL3":
        from difftest.execute.tflite import load_compiled

        return load_compiled(data)
    raise InputError("the program is neither an ExecuTorch .pte nor a .tflite")
