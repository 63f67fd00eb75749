"""Graphs that start with an operator just inside, or just beyond, one of the NPU's limits."""

from collections.abc import Callable
from random import Random

from .kind import Params, Shape

Step = tuple[Shape, str, Params]  # the input's shape, the kind and its parameters


def _window(kernel: list[int], padding: list[int] | None = None, stride: int = 1, dilation: int = 1) -> Params:
    rank = len(kernel)
    return {
        "kernel": kernel,
        "stride": [stride] * rank,
        "padding": padding or [0] * rank,
        "dilation": [dilation] * rank,
    }


def _conv(shape: Shape, window: Params) -> Step:
    return shape, "conv", {**window, "channels": 4, "groups": 1, "bias": True}


def _pool(kind: str, shape: Shape, window: Params) -> Step:
    return shape, kind, {**window, "ceil": False, **({"skip_padding": True} if kind == "avg_pool" else {})}


# Each takes how far it is beyond its limit: 0 for the last value that fits.
LIMITS: dict[str, Callable[[int], Step]] = {
    "padding": lambda by: _conv((1, 3, 150), _window([257 + 2 * by], [127 + by])),
    "depthwise padding": lambda by: (
        (1, 4, 150),
        "depthwise",
        {**_window([257 + 2 * by], [127 + by]), "multiplier": 1, "bias": True},
    ),
    "pool padding": lambda by: _pool("max_pool", (1, 3, 200), _window([256], [min(127 + by, 128)], 3)),
    "padded average": lambda by: _pool("avg_pool", (1, 4, 12, 12), _window([8 + by] * 2, [2, 2])),
    "kernel height": lambda by: _conv((1, 3, 70, 3), _window([64 + by, 1])),
    "kernel area": lambda by: _conv((1, 1, 66, 70), _window([64, 64 + by])),
    "pool height": lambda by: _pool("avg_pool", (1, 4, 260, 2), _window([256 + by, 1])),
    "stride": lambda by: _conv((1, 4, 14, 14), _window([3, 3], [1, 1], 3 + by)),
    "dilation": lambda by: _conv((1, 4, 12, 12), _window([3, 3], [1, 1], 1, 2 + by)),
    "classes": lambda by: ((1, 6, 127 + by), "argmax", {"axes": [-1], "keep": False}),
}


def draw_limit(rng: Random) -> Step:
    return rng.choice(list(LIMITS.values()))(rng.choice((0, 1, 1, 2)))
