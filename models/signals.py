"""The distributions that a case's inputs are drawn from."""

from dataclasses import dataclass

import numpy as np

Shape = tuple[int, ...]

_KNOTS = 4  # Along each spatial axis of a scene's smooth part.


@dataclass(frozen=True)
class Noise:
    """White Gaussian noise."""

    shape: Shape
    deviation: float = 1.0

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return self.deviation * rng.standard_normal(self.shape)


@dataclass(frozen=True)
class Uniform:
    shape: Shape
    low: float
    high: float

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self.low, self.high, self.shape)


@dataclass(frozen=True)
class Scene:
    """A smooth pattern, a level for each channel and some grain, in (batch, channel, space...) order.

    White noise averages out in a global pool, so a classifier fed with it gives the same answer every time.
    """

    shape: Shape

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        batch, channels, *space = self.shape
        pattern = rng.standard_normal((batch, channels, *[_KNOTS] * len(space)))
        for size in space:  # Each step interpolates the first axis that still holds knots, and moves it last.
            distance = np.abs(np.arange(_KNOTS)[:, None] - np.linspace(0, _KNOTS - 1, size))
            pattern = np.tensordot(pattern, np.maximum(1 - distance, 0), (2, 0))
        point = [1] * len(space)
        level = rng.standard_normal((batch, channels, *point))
        contrast = rng.uniform(0.7, 1.3, (batch, 1, *point))
        return contrast * (0.9 * pattern + 0.5 * level + 0.45 * rng.standard_normal(self.shape))


Signal = Noise | Uniform | Scene
