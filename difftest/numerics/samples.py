"""Inputs with the float model's outputs for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from difftest.numerics.slices import Slice


@dataclass(frozen=True)
class Batch:
    """One array for each tensor, in the PyTorch model's layout, with the samples along a new first axis."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.outputs[0])

    def each(self) -> Iterator[tuple[np.ndarray, ...]]:
        for index in range(len(self)):
            yield tuple(np.asarray(array[index]) for array in self.inputs)

    def __getitem__(self, part: slice) -> "Batch":
        labels = None if self.labels is None else self.labels[part]
        return Batch([array[part] for array in self.inputs], [array[part] for array in self.outputs], labels)

    def first(self, count: int) -> "Batch":
        return self[:count]


@dataclass(frozen=True)
class Samples:
    """Figures come from `evaluation`, which neither calibration nor the search sees."""

    calibration: Batch
    search: Batch
    evaluation: Batch
    slices: Sequence[Slice] = ()


def transposed(arrays: Sequence[np.ndarray], permutations: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """Transpose every sample of each array."""
    return [
        np.ascontiguousarray(array.transpose(0, *(axis + 1 for axis in order)))
        for array, order in zip(arrays, permutations, strict=True)
    ]
