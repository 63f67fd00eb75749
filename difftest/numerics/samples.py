"""Inputs with the float model's outputs for them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from difftest.numerics.metric import Metric
from difftest.numerics.slices import Slice


class Loop(NamedTuple):
    """The samples are sequences of `steps`, one after another. Each pair is an input and the output that feeds it."""

    pairs: tuple[tuple[int, int], ...]
    steps: int


@dataclass(frozen=True)
class Batch:
    """One array for each tensor, in the PyTorch model's layout, with the samples along a new first axis."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    labels: np.ndarray | None = None
    loop: Loop | None = None

    def __len__(self) -> int:
        return len(self.outputs[0])

    def each(self) -> Iterator[tuple[np.ndarray, ...]]:
        for index in range(len(self)):
            yield tuple(np.asarray(array[index]) for array in self.inputs)

    def __getitem__(self, part: slice) -> "Batch":
        labels = None if self.labels is None else self.labels[part]
        return Batch([array[part] for array in self.inputs], [array[part] for array in self.outputs], labels, self.loop)

    def first(self, count: int) -> "Batch":
        return self[:count]

    def __add__(self, other: "Batch") -> "Batch":
        labels = None if self.labels is None or other.labels is None else np.concatenate([self.labels, other.labels])
        return Batch(joined(self.inputs, other.inputs), joined(self.outputs, other.outputs), labels, self.loop)

    def through(self, step: Callable[[list[np.ndarray]], list[np.ndarray]]) -> list[np.ndarray]:
        """The outputs of `step`, which takes many samples at once. A state comes from its own last output."""
        if self.loop is None:
            return step(self.inputs)
        count, (pairs, steps) = len(self.inputs[0]), self.loop
        results: list[list[np.ndarray]] = []
        for at in range(min(steps, count)):
            inputs = [array[at::steps] for array in self.inputs]
            for state, result in pairs if results else ():
                inputs[state] = results[-1][result][: len(inputs[state])]
            results.append(step(inputs))
        order = np.argsort(np.concatenate([np.arange(at, count, steps) for at in range(len(results))]))
        return [array[order] for array in joined(*results)]


@dataclass(frozen=True)
class Samples:
    """Figures come from `evaluation`, which neither calibration nor the search sees."""

    calibration: Batch
    search: Batch
    evaluation: Batch
    slices: Sequence[Slice] = ()
    spare: Batch | None = None  # more for the search, where there was no time to execute them all
    are_real: bool = False
    metric: Metric | None = None
    came_quantised: bool = False  # the model did, so its outputs are rounded
    first_states: Sequence[np.ndarray] = ()  # for each pair of the loop

    @property
    def unfitted(self) -> Batch:
        return self.search + self.spare if self.spare else self.search


def joined(*parts: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each part has an array for each tensor."""
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def transposed(arrays: Sequence[np.ndarray], permutations: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """Transpose every sample of each array."""
    return [
        np.ascontiguousarray(array.transpose(0, *(axis + 1 for axis in order)))
        for array, order in zip(arrays, permutations, strict=True)
    ]
