"""A case: a small description from which each framework's model is built, in its own process."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .signals import Signal

if TYPE_CHECKING:
    import keras
    import torch

    from difftest.ir.graph import Graph

# Streams of random numbers, kept apart so that no seed given to `draw` repeats what the weights were fitted to.
_DRAWN, _EXAMPLE, _FITTING = range(3)


@dataclass(frozen=True)
class Pair:
    """`generator` names what builds the module, and `params` are its arguments: see `generators.build`."""

    name: str
    family: str
    generator: str
    inputs: tuple[Signal, ...]
    params: dict[str, Any] = field(default_factory=dict, hash=False)
    tier: Literal["fast", "nightly"] = "nightly"

    def draw(self, count: int, seed: int = 0) -> list[tuple[np.ndarray, ...]]:
        """Samples of this case's own distribution, in PyTorch's layout."""
        return self._samples(count, _DRAWN, seed)

    def torch_model(self) -> tuple["torch.nn.Module", tuple["torch.Tensor", ...]]:
        """The module, in evaluation mode, and example inputs. Every call gives the same weights."""
        import torch

        from .generators import build

        module = build(self.generator, self.inputs[0].shape, self.params, lambda count: self._samples(count, _FITTING))
        return module, tuple(map(torch.from_numpy, self._samples(1, _EXAMPLE)[0]))

    def graph(self) -> "Graph":
        """The model as plain data, channels last: what the twin is made from. This loads PyTorch."""
        import torch

        from difftest.frontends.aten.lift import lift
        from difftest.ir.layout import channels_last

        return channels_last(lift(torch.export.export(*self.torch_model())))

    def keras_model(self) -> "keras.Model":
        """The twin, with the same weights. This loads TensorFlow, so PyTorch's part runs in a child process."""
        from difftest.backends.twin.translate import to_keras

        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            return to_keras(child.submit(self.graph).result())

    def _samples(self, count: int, stream: int, seed: int = 0) -> list[tuple[np.ndarray, ...]]:
        rng = np.random.default_rng([stream, seed])
        return [
            tuple(np.ascontiguousarray(signal.draw(rng), np.float32) for signal in self.inputs) for _ in range(count)
        ]
