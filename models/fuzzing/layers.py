"""Products, norms, reductions and recurrent layers: operators that combine the elements along an axis."""

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from .kind import (
    CHANNELS,
    Kind,
    Params,
    Shape,
    Spelling,
    Value,
    average,
    broadcast,
    compact,
    draw_axes,
    draw_axis,
    extreme,
    keywords,
    require,
    require_axes,
)

_MOST_STEPS = 3  # A recurrent layer is unrolled, and takes seconds a step to compile.
_FEWEST_TO_NORMALISE = 3


class Linear(Kind):
    def draw(self, rng: Random, x: Value) -> Params:
        return {"channels": rng.choice(CHANNELS), "bias": rng.random() < 0.8}

    def shape(self, p: Params, *xs: Value) -> Shape:
        return xs[0].resized(-1, p["channels"])

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return xs[0].magnitude * noise

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        module = f"nn.Linear({xs[0].shape[-1]}, {p['channels']}{keywords(bias=(p['bias'], True))})"
        product = "{0} @ {layer}.weight.T" + (" + {layer}.bias" if p["bias"] else "")
        return [module, (module, "F.linear({0}, {layer}.weight, {layer}.bias)"), module, (module, product)]


class TiedLinears(Linear):
    """Two layers with one weight and two biases, joined so that their results share a scale."""

    def draw(self, rng: Random, x: Value) -> Params:
        return {"channels": rng.choice(CHANNELS)}

    def shape(self, p: Params, *xs: Value) -> Shape:
        return xs[0].resized(-1, 2 * p["channels"])

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        layer = f"nn.Linear({xs[0].shape[-1]}, {p['channels']})"
        both = "torch.cat([{layer}[0]({0}), F.linear({0}, {layer}[0].weight, {layer}[1].bias)], -1)"
        return [(f"nn.ModuleList([{layer}, {layer}])", both)]


class Matmul(Kind):
    ranks = (2, 3, 3, 4, 4, 4)
    arities = (2,)

    def partner(self, rng: Random, p: Params, x: Value) -> Shape:
        leading = rng.choice([x.shape[:-2]] * 5 + [(), (1,) * (x.rank - 2)])
        return (*leading, x.shape[-1], rng.choice(CHANNELS))

    def shape(self, p: Params, *xs: Value) -> Shape:
        a, b = xs
        require(a.along(-1) == b.along(-2))
        return (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        a, b = xs
        return a.shape[-1] * average(Value(a.shape, a.sample * np.roll(b.sample, 1)), a.shape[-1], noise)

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        a, b = xs
        special = {2: ["torch.mm({0}, {1})"], 3: ["torch.bmm({0}, {1})"]} if a.shape[:-2] == b.shape[:-2] else {}
        return ["{0} @ {1}", "torch.matmul({0}, {1})", "{0}.matmul({1})", *special.get(a.rank, [])]


class Reduce(Kind):
    def draw(self, rng: Random, x: Value) -> Params:
        axes = rng.choice([[-1], [-2, -1][-x.rank :], draw_axes(rng, x), draw_axes(rng, x)])
        return {"axes": axes, "keep": len(axes) == x.rank or rng.random() < 0.5}

    def shape(self, p: Params, *xs: Value) -> Shape:
        require_axes(p["axes"], xs[0])
        sizes = list(enumerate(xs[0].shape, -xs[0].rank))
        return tuple(1 if axis in p["axes"] else n for axis, n in sizes if p["keep"] or axis not in p["axes"])

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        count = math.prod(xs[0].shape[axis] for axis in p["axes"])
        if self.name in ("amax", "amin"):
            return extreme(xs[0], count, noise, self.name == "amax")
        return average(xs[0], count, noise) * (count if self.name == "sum" else 1)

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        arguments = f"{compact(p['axes'])}{keywords(keepdim=(p['keep'], False))}"
        found = [f"{{0}}.{self.name}({arguments})", f"torch.{self.name}({{0}}, {arguments})"]
        if self.name in ("amax", "amin") and len(p["axes"]) == 1:
            found.append(f"{{0}}.{self.name[1:]}({arguments}).values")
        return found


class ArgReduce(Reduce):
    gives_indices = True

    def draw(self, rng: Random, x: Value) -> Params:
        return {"axes": [draw_axis(rng, x)], "keep": x.rank == 1 or rng.random() < 0.5}

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        # With ties, the answer depends on the order of the search.
        require(xs[0].along(p["axes"][0]) > 1, len(np.unique(xs[0].sample)) == len(noise))
        return noise


class Softmax(Kind):
    def draw(self, rng: Random, x: Value) -> Params:
        return {"axis": rng.choice((-1, draw_axis(rng, x)))}

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        count, sample = xs[0].along(p["axis"]), xs[0].sample
        require(count > 1, sample.std() < 8)
        logs = sample - np.logaddexp(sample, np.log((count - 1) * np.exp(sample).mean()))
        return np.exp(logs) if self.name == "softmax" else logs

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        name, axis = self.name, p["axis"]
        return [f"{{0}}.{name}({axis})", f"F.{name}({{0}}, {axis})", f"nn.{name.title().replace('_', '')}({axis})"]


class BatchNorm(Kind):
    ranks = (2, 3, 4, 4, 4, 4, 5)

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return xs[0].sample + 0.1 * noise

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        return [f"nn.BatchNorm{max(xs[0].rank - 2, 1)}d({xs[0].shape[1]})"]


class _Normalising(Kind):
    def count(self, p: Params, x: Value) -> int:
        raise NotImplementedError

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        sample = xs[0].sample
        require(self.count(p, xs[0]) >= _FEWEST_TO_NORMALISE, sample.std() > 0.01 * xs[0].magnitude)
        return (sample - sample.mean()) / sample.std() + 0.1 * noise


class LayerNorm(_Normalising):
    def draw(self, rng: Random, x: Value) -> Params:
        return {"count": min(rng.choice((1, 1, 1, 2, 3)), x.rank)}

    def count(self, p: Params, x: Value) -> int:
        require(1 <= p["count"] <= x.rank)
        return math.prod(x.shape[-p["count"] :])

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        sizes = xs[0].shape[-p["count"] :]
        return [f"nn.LayerNorm({sizes})", f"F.layer_norm({{0}}, {sizes})"]


class GroupNorm(_Normalising):
    ranks = (3, 4, 4, 4)

    def draw(self, rng: Random, x: Value) -> Params:
        return {"groups": rng.choice([g for g in (1, 2, 3, 4, x.shape[1]) if x.shape[1] % g == 0])}

    def count(self, p: Params, x: Value) -> int:
        require(p["groups"] >= 1 and x.shape[1] % p["groups"] == 0)
        return math.prod(x.shape[1:]) // p["groups"]

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        groups, channels = p["groups"], xs[0].shape[1]
        instance = [f"nn.InstanceNorm{xs[0].rank - 2}d({channels}, affine=True)"] if groups == channels else []
        return [f"nn.GroupNorm({groups}, {channels})", f"F.group_norm({{0}}, {groups})", *instance]


class Recurrent(Kind):
    ranks = (3,)

    def draw(self, rng: Random, x: Value) -> Params:
        return {"channels": rng.choice(CHANNELS), "both_ways": x.shape[1] < _MOST_STEPS and rng.random() < 0.2}

    def shape(self, p: Params, *xs: Value) -> Shape:
        require(xs[0].shape[1] <= _MOST_STEPS)
        return xs[0].resized(-1, p["channels"] * (1 + p["both_ways"]))

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        require(xs[0].magnitude < 5)
        return np.tanh(xs[0].magnitude * noise) / 2

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        options = keywords(batch_first=(True, False), bidirectional=(p["both_ways"], False))
        return [(f"nn.{self.name.upper()}({xs[0].shape[-1]}, {p['channels']}{options})", "{layer}({0})[0]")]


KINDS = (
    *(Linear("linear", 5), Matmul("matmul", 6), Softmax("softmax", 2), Softmax("log_softmax", 0.5)),
    TiedLinears("tied_linears", 0.5),
    *(Reduce("mean", 4), Reduce("sum", 2), Reduce("amax", 2), Reduce("amin", 1)),
    *(ArgReduce("argmax", 1), ArgReduce("argmin", 0.6)),
    *(BatchNorm("batch_norm", 1.5), LayerNorm("layer_norm", 1), GroupNorm("group_norm", 0.7)),
    *(Recurrent("gru", 0.4), Recurrent("lstm", 0.4), Recurrent("rnn", 0.4)),
)
