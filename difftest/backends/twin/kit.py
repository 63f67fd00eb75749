"""What the translations share."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

Step = Callable[..., Any]  # From a node's operands to its result.


class Kit:
    """Makes a twin's layers and keeps them."""

    def __init__(self) -> None:
        self.layers: list[keras.Layer] = []

    def layer(self, kind: type, shape: Sequence[int], weights: dict[str, np.ndarray | None], **options: Any) -> Step:
        """A native layer for inputs of `shape`. `weights` are keyed by the names of the layer's initialisers."""
        initialisers = {f"{name}_initializer": _Given(value) for name, value in weights.items() if value is not None}
        # Keras's own counters would make the names in a .tflite depend on earlier conversions.
        layer = kind(name=f"{kind.__name__.lower()}_{len(self.layers)}", **initialisers, **options)
        layer.build(tuple(shape))
        self.layers.append(layer)
        return layer


class _Given(keras.Initializer):
    def __init__(self, value: np.ndarray) -> None:
        self.value = value

    def __call__(self, shape: Sequence[int], dtype: str | None = None) -> np.ndarray:
        return np.ascontiguousarray(self.value, dtype).reshape(shape)


Translation = Callable[[Any, Kit], Step]  # Each takes the operator that it is filed under.
