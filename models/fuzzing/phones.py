"""The blocks of networks that were made for phones, which spend most of their time outside their convolutions."""

from collections.abc import Sequence
from random import Random

import numpy as np

from .kind import Kind, Params, Shape, Spelling, Value, require


class SkipBlock(Kind):
    """A depthwise and a pointwise layer beside a skip, which may be pooled and padded, and read by one more layer."""

    ranks = (4,)

    def draw(self, rng: Random, x: Value) -> Params:
        added, stride, widened = rng.choice((0, 0, 4, 8, 13)), rng.choice((1, 1, 2)), rng.choice((0, 0, 24, 48))
        return {"taps": rng.choice((3, 3, 5)), "added": added, "step": stride, "widened": widened}

    def shape(self, p: Params, *xs: Value) -> Shape:
        require(xs[0].rank == 4, p["taps"] % 2, p["step"] > 0, p["added"] >= 0, p["widened"] >= 0)
        batch, depth, *size = xs[0].shape
        require(*(length % p["step"] == 0 for length in size))
        return batch, p["widened"] or depth + p["added"], *(length // p["step"] for length in size)

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return xs[0].magnitude * noise * (0.6 if p["widened"] else 1)

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        depth, out, kernel, stride = xs[0].shape[1], xs[0].shape[1] + p["added"], p["taps"], p["step"]
        layers = [f"{depth}, {depth}, {kernel}, {stride}, {kernel // 2}, groups={depth}", f"{depth}, {out}, 1"]
        layers += [f"{out}, {p['widened']}, 1"] if p["widened"] else []
        member = f"nn.ModuleList([{', '.join(f'nn.Conv2d({each}, bias=False)' for each in layers)}])"
        skip = f"F.max_pool2d({{0}}, {stride})" if stride > 1 else "{0}"
        terms = "{layer}[1]({layer}[0]({0}))", f"F.pad({skip}, (0, 0, 0, 0, 0, {p['added']}))" if p["added"] else skip
        return [(member, f"{'{layer}[2]' if p['widened'] else ''}({' + '.join(x)})") for x in (terms, terms[::-1])]


class PyramidLevel(Kind):
    """A pooled and enlarged map, added to a lateral layer."""

    ranks = (4,)

    def draw(self, rng: Random, x: Value) -> Params:
        return {"out": rng.choice((3, 8, 16, 24)), "step": rng.choice((2, 2, 3)), "blends": rng.randrange(2)}

    def shape(self, p: Params, *xs: Value) -> Shape:
        require(xs[0].rank == 4, p["out"] > 0, p["step"] > 0)
        require(*(length % p["step"] == 0 for length in xs[0].shape[2:]))
        return xs[0].resized(-3, p["out"])

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return 0.7 * xs[0].magnitude * noise

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        layers = (f"nn.Conv2d({xs[0].shape[1]}, {p['out']}, {step}, {step}, bias=False)" for step in (p["step"], 1))
        mode = "bilinear" if p["blends"] else "nearest"
        terms = f"F.interpolate({{layer}}[0]({{0}}), scale_factor={p['step']}, mode='{mode}')", "{layer}[1]({0})"
        member = f"nn.ModuleList([{', '.join(layers)}])"
        return [(member, f"({' + '.join(each)})") for each in (terms, terms[::-1])]


class TwoClasses(Kind):
    """A layer and a softmax over its two results."""

    ranks = (2, 3, 4)

    def shape(self, p: Params, *xs: Value) -> Shape:
        require(xs[0].rank > 1, xs[0].magnitude < 8)
        return xs[0].resized(-1, 2)

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return (1 + np.tanh(xs[0].magnitude * noise / 2)) / 2

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        return [(f"nn.Linear({xs[0].shape[-1]}, 2)", "{layer}({0}).softmax(-1)")]


class HeavyHead(Kind):
    """Layers that keep the MAC array busy, and then one with many weights for a single pixel."""

    ranks = (4,)

    def draw(self, rng: Random, x: Value) -> Params:
        return {"middle": rng.choice((16, 32, 40)), "classes": rng.choice((40, 100, 300, 4200))}

    def shape(self, p: Params, *xs: Value) -> Shape:
        require(xs[0].rank == 4, p["middle"] > 0, p["classes"] > 0)
        return xs[0].shape[0], p["classes"]

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return xs[0].magnitude * noise / 4

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        depth, middle = xs[0].shape[1], p["middle"]
        body = [f"nn.Conv2d({each}, {middle}, 3, padding=1, bias=False), nn.ReLU()" for each in (depth, middle)]
        head = f"nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear({middle}, {p['classes']}, bias=False)"
        return [f"nn.Sequential({', '.join(body)}, {head})"]


KINDS = (
    SkipBlock("skip_block", 1.5),
    PyramidLevel("pyramid_level", 0.7),
    TwoClasses("two_classes", 0.5),
    HeavyHead("heavy_head", 0.5),
)
