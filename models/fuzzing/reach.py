"""Kinds that reach further than the NPU's windows do, or that grow a small operand."""

from collections.abc import Sequence
from random import Random

import numpy as np

from .kind import Kind, Params, Shape, Spelling, Value, require


class DilatedStack(Kind):
    """Layers of three taps whose dilation doubles, as in a temporal or an atrous network."""

    ranks = (3, 3, 4)

    def draw(self, rng: Random, x: Value) -> Params:
        layout = {"padded": rng.random() < 0.4, "depthwise": rng.random() < 0.4, "averaged": rng.random() < 0.3}
        return {"dilation": rng.choice((3, 4, 4, 6, 8)), "layers": rng.choice((1, 2, 2)), **layout}

    def shape(self, p: Params, *xs: Value) -> Shape:
        require(p["dilation"] >= 1, p["layers"] >= 1, min(xs[0].shape[2:]) > p["dilation"])
        lost = 0 if p["padded"] else 2 * p["dilation"] * (2 ** p["layers"] - 1)
        *space, last = (size - lost for size in xs[0].shape[2:])
        require(min([*space, last]) > 0)
        return (*xs[0].shape[:2], *space, 1 if p["averaged"] else last)

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return xs[0].magnitude * noise / 2

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        n, channels = xs[0].rank - 2, xs[0].shape[1]
        start = f"nn.Conv{n}d({channels}, {channels}, 3, groups={channels if p['depthwise'] else 1}"
        steps = [p["dilation"] << layer for layer in range(p["layers"])]
        layers = ", nn.ReLU(), ".join(f"{start}, dilation={step}, padding={step * p['padded']})" for step in steps)
        return [(f"nn.Sequential({layers})", "{layer}({0})" + ".mean(-1, keepdim=True)" * p["averaged"])]


class PaddedOuter(Kind):
    """The first column with the first row, and mirrored or repeated edges."""

    ranks = (4,)

    def draw(self, rng: Random, x: Value) -> Params:
        amounts = [rng.randint(0, min(size - 1, 3)) for size in x.shape[:-3:-1] for _ in range(2)]
        return {"amounts": amounts, "mode": rng.choice(("reflect", "replicate"))}

    def shape(self, p: Params, *xs: Value) -> Shape:
        (*rest, height, width), (left, right, top, bottom) = xs[0].shape, p["amounts"]
        require(min(height, width) > 2, 0 < max(p["amounts"]) < min(height, width))
        return (*rest, top + height + bottom, left + width + right)

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return xs[0].sample * np.roll(xs[0].sample, 1)

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        products = (f"{{0}}[..., :1] {times} {{0}}[..., :1, :]" for times in "@*")
        return [f'F.pad({product}, {tuple(p["amounts"])}, "{p["mode"]}")' for product in products]


KINDS = DilatedStack("dilated_stack", 1.5), PaddedOuter("padded_outer", 0.3)
