"""What deployed models bring: masks, packed outputs, unlike ranges and signal front ends."""

from collections.abc import Sequence
from random import Random

import numpy as np

from .kind import Kind, Params, Shape, Spelling, Value, average, draw_axis, require


class MaskedSoftmax(Kind):
    """The mask comes from a second operand, and always keeps the first position."""

    ranks = (2, 3, 3, 4)
    arities = (2,)

    def partner(self, rng: Random, p: Params, x: Value) -> Shape:
        return (*(rng.choice((size, 1)) for size in x.shape[:-1]), x.shape[-1])

    def shape(self, p: Params, *xs: Value) -> Shape:
        scores, mask = xs
        require(scores.rank == mask.rank, scores.shape[-1] == mask.shape[-1] > 2)
        require(*(size in (whole, 1) for size, whole in zip(mask.shape, scores.shape, strict=True)))
        return scores.shape

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        scores, mask = (x.sample for x in xs)
        require(scores.std() < 8, 0.2 < np.mean(mask > 0) < 0.8, mask.all())
        weights = np.exp(scores - scores.max()) * (np.roll(mask, 1) < 0)
        return weights / max(weights.mean() * xs[0].shape[-1], 1)

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        member, hidden = f"nn.Buffer(torch.arange({xs[0].shape[-1]}) > 0)", "(({1} > 0) & {layer})"
        forms = "{0}.masked_fill(?, -1e9)", '{0}.masked_fill(?, float("-inf"))', "({0} + ?.float() * -1e4)"
        return [(member, f"{form.replace('?', hidden)}.softmax(-1)") for form in forms]


class Packed(Kind):
    """Boxes beside scores, as a detector gives them."""

    def draw(self, rng: Random, x: Value) -> Params:
        return {"axis": draw_axis(rng, x), "gain": rng.choice((30, 320, 640))}

    def shape(self, p: Params, *xs: Value) -> Shape:
        require(p["gain"] > 1)
        return xs[0].resized(p["axis"], 2 * xs[0].along(p["axis"]))

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return (1 + np.tanh(xs[0].sample / 2)) / 2 * np.where(noise > 0, p["gain"], 1)

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        return [f"torch.cat([{{0}}.sigmoid() * {p['gain']}, (-{{0}}).sigmoid()], {p['axis']})"]


class UnlikeRanges(Kind):
    """Gains that differ by up to `ratio` along an axis."""

    def draw(self, rng: Random, x: Value) -> Params:
        return {"axis": draw_axis(rng, x), "ratio": rng.choice((10, 100, 1000))}

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        require(xs[0].along(p["axis"]) > 1, p["ratio"] > 1)
        return xs[0].sample * float(p["ratio"]) ** (noise.argsort() / len(noise))

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        sizes = (xs[0].shape[p["axis"]], *[1] * (-1 - p["axis"]))
        return [(f"nn.Buffer({p['ratio']} ** torch.linspace(0, 1, {sizes[0]}).reshape({sizes}))", "{0} * {layer}")]


class Unfold(Kind):
    ranks = (1, 2, 2, 3, 3, 4)

    def draw(self, rng: Random, x: Value) -> Params:
        axis = draw_axis(rng, x)
        return {"axis": axis, "size": rng.randint(1, x.shape[axis]), "step": rng.choice((1, 2, 2, 3, 4, 8))}

    def shape(self, p: Params, *xs: Value) -> Shape:
        require(1 < p["size"] <= xs[0].along(p["axis"]), p["step"] > 0)
        return (*xs[0].resized(p["axis"], (xs[0].shape[p["axis"]] - p["size"]) // p["step"] + 1), p["size"])

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        return [f"{{0}}.unfold({p['axis']}, {p['size']}, {p['step']})"]


class RunningSum(Kind):
    def draw(self, rng: Random, x: Value) -> Params:
        return {"axis": draw_axis(rng, x)}

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        count = xs[0].along(p["axis"])
        require(count > 1)
        return average(xs[0], count, noise) * np.linspace(1, count, len(noise))

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        return [f"{{0}}.cumsum({p['axis']})", f"torch.cumsum({{0}}, {p['axis']})"]


class Spectrogram(Kind):
    ranks = (1, 2)

    def draw(self, rng: Random, x: Value) -> Params:
        return {"size": rng.choice((4, 8, 8, 16)), "step": rng.choice((1, 2, 4, 8)), "centred": rng.random() < 0.5}

    def shape(self, p: Params, *xs: Value) -> Shape:
        require(4 <= p["size"] <= xs[0].shape[-1], p["step"] > 0, p["size"] % 2 == 0)
        return xs[0].resized(
            -1, p["size"] // 2 + 1, (xs[0].shape[-1] - (p["size"] if not p["centred"] else 0)) // p["step"] + 1
        )

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return xs[0].magnitude * np.abs(noise) * p["size"] ** 0.5

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        arguments = f"{p['size']}, {p['step']}, window={{layer}}, center={p['centred']}, return_complex=True"
        return [(f"nn.Buffer(torch.hann_window({p['size']}))", f"torch.stft({{0}}, {arguments}).abs()")]


class NearestByFactor(Kind):
    ranks = (3, 4, 4)

    def draw(self, rng: Random, x: Value) -> Params:
        return {"tenths": rng.choice((4, 7, 13, 16, 17, 23)), "exact": rng.random() < 0.3}

    def shape(self, p: Params, *xs: Value) -> Shape:
        return (*xs[0].shape[:2], *(int(size * (p["tenths"] / 10)) for size in xs[0].shape[2:]))

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        arguments = f"scale_factor={p['tenths'] / 10}" + (', mode="nearest-exact"' if p["exact"] else "")
        return [f"nn.Upsample({arguments})", f"F.interpolate({{0}}, {arguments})"]


class TwoPaths(Kind):
    """A shallow path and one that is wide in the middle, so that the order in which they run sets the peak."""

    ranks = (4,)

    def draw(self, rng: Random, x: Value) -> Params:
        return {"channels": rng.choice((2, 4, 8)), "middle": rng.choice((32, 48, 96))}

    def shape(self, p: Params, *xs: Value) -> Shape:
        require(xs[0].rank == 4, p["channels"] > 0, p["middle"] > 0)
        return xs[0].resized(-3, p["channels"])

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return xs[0].magnitude * noise / 4

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        depth, out, middle = xs[0].shape[1], p["channels"], p["middle"]
        sizes = (depth, out), (depth, middle), (middle, middle), (middle, out)
        member = f"nn.ModuleList([{', '.join(f'nn.Conv2d({a}, {b}, 1, bias=False)' for a, b in sizes)}])"
        paths = "{layer}[0]({0})", "{layer}[3]({layer}[2]({layer}[1]({0}).relu()).relu()).sigmoid()"
        return [(member, f"({' * '.join(each)})") for each in (paths, paths[::-1])]


KINDS = (
    TwoPaths("two_paths", 0.5),
    *(MaskedSoftmax("masked_softmax", 1.2), Packed("packed", 0.8), UnlikeRanges("unlike_ranges", 0.8)),
    *(Unfold("unfold", 0.8), RunningSum("cumsum", 0.6), Spectrogram("stft", 0.8), NearestByFactor("nearest_by", 0.6)),
)
