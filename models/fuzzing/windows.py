"""Operators that slide a window over (batch, channel, space...) tensors, or resize them."""

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from .kind import CHANNELS, Kind, Params, Shape, Spelling, Value, average, compact, extreme, keywords, require

_KERNELS = (1, 1, 1, 2, 2, 3, 3, 3, 3, 4, 5, 7, 8, 9, 11)
_STRIDES = (1, 1, 1, 1, 1, 2, 2, 2, 3, 4, 4, 5, 8)
_PLAIN_SHARE = 0.6


def _per_axis(rng: Random, x: Value, options: Sequence[int]) -> list[int]:
    first = rng.choice(options)
    return [first if rng.random() < 0.75 else rng.choice(options) for _ in x.shape[2:]]


def _draw_window(rng: Random, x: Value, dilations: Sequence[int] = (1,)) -> Params:
    dilation = _per_axis(rng, x, dilations)
    kernel = _per_axis(rng, x, _KERNELS)
    kernel = [min(k, (n + 1) // d + 1) for k, n, d in zip(kernel, x.shape[2:], dilation, strict=True)]
    style = rng.choice(("none", "half", "half", "any"))
    padding = [{"none": 0, "half": k // 2, "any": rng.randint(0, k // 2)}[style] for k in kernel]
    stride = _per_axis(rng, x, _STRIDES)
    if max(stride) > 3 and rng.random() < _PLAIN_SHARE:
        # With padding or dilation, a long stride is only refused; without, it reaches the compilers.
        kernel = [min(k, n) for k, n in zip(kernel, x.shape[2:], strict=True)]
        padding, dilation = [0] * len(stride), [1] * len(stride)
    return {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation}


def _axes(p: Params, x: Value) -> list[tuple[int, int, int, int]]:
    """The size, the window's reach, the stride and the padding along each spatial axis."""
    lists = p["kernel"], p["stride"], p["padding"], p["dilation"]
    require(*(len(each) == x.rank - 2 for each in lists))
    require(min(p["kernel"] + p["stride"] + p["dilation"]) >= 1)
    axes = list(zip(x.shape[2:], *lists, strict=True))
    # A dilated window could otherwise step over the whole input.
    require(*(pad <= k // 2 and (d <= n or not pad) for n, k, _, pad, d in axes))
    return [(n, d * (k - 1) + 1, s, pad) for n, k, s, pad, d in axes]


def _geometry(p: Params, stride: object = 1) -> str:
    return keywords(
        stride=(compact(p["stride"]), stride), padding=(compact(p["padding"]), 0), dilation=(compact(p["dilation"]), 1)
    )


class Conv(Kind):
    ranks: Sequence[int] = (3, 3, *[4] * 12, 5)

    def draw(self, rng: Random, x: Value) -> Params:
        groups = rng.choice([1] * 8 + [g for g in (2, 3, 4) if x.shape[1] % g == 0])
        window = _draw_window(rng, x, (1, 1, 1, 1, 1, 1, 2, 3))
        return {**window, "channels": -(-rng.choice(CHANNELS) // groups) * groups, "groups": groups, **_bias(rng)}

    def widths(self, p: Params, x: Value) -> tuple[int, int]:
        """Output channels and groups."""
        return p["channels"], p["groups"]

    def space(self, p: Params, x: Value) -> list[int]:
        return [(n + 2 * pad - reach) // s + 1 for n, reach, s, pad in _axes(p, x)]

    def shape(self, p: Params, *xs: Value) -> Shape:
        channels, groups = self.widths(p, xs[0])
        require(groups >= 1)
        require(channels % groups == 0, xs[0].shape[1] % groups == 0)
        return (xs[0].shape[0], channels, *self.space(p, xs[0]))

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return xs[0].magnitude * noise

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        (channels, groups), n = self.widths(p, xs[0]), xs[0].rank - 2
        options = _geometry(p) + keywords(groups=(groups, 1))
        start, bias = f"nn.Conv{n}d({xs[0].shape[1]}, {channels}, {compact(p['kernel'])}", keywords(bias=(p["bias"], 1))
        module = f"{start}{options}{bias})"
        found: list[Spelling] = [module, (module, f"F.conv{n}d({{0}}, {{layer}}.weight, {{layer}}.bias{options})")]
        if set(p["stride"]) == {1} and self.space(p, xs[0]) == list(xs[0].shape[2:]):
            same = keywords(dilation=(compact(p["dilation"]), 1), groups=(groups, 1))
            found.append(f'{start}, padding="same"{same}{bias})')
        return found


def _bias(rng: Random) -> Params:
    return {"bias": rng.random() < 0.8}


class Depthwise(Conv):
    ranks = (3, 4, 4, 4, 4, 4)

    def draw(self, rng: Random, x: Value) -> Params:
        window = _draw_window(rng, x, (1, 1, 1, 1, 1, 2))
        return {**window, "multiplier": rng.choice((1, 1, 1, 1, 2, 3)), **_bias(rng)}

    def widths(self, p: Params, x: Value) -> tuple[int, int]:
        return x.shape[1] * p["multiplier"], x.shape[1]


class Deconv(Conv):
    ranks = (3, 4, 4, 4, 4)

    def draw(self, rng: Random, x: Value) -> Params:
        stride = _per_axis(rng, x, (1, 2, 2, 2, 3, 4))
        extra = [rng.choice((0, 0, s - 1)) for s in stride]
        return {**super().draw(rng, x), "stride": stride, "extra": extra}

    def space(self, p: Params, x: Value) -> list[int]:
        axes = list(zip(_axes(p, x), p["extra"], strict=True))
        require(*(extra < s and (n - 1) * s + reach > 2 * pad for (n, reach, s, pad), extra in axes))
        return [(n - 1) * s - 2 * pad + reach + extra for (n, reach, s, pad), extra in axes]

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        n = xs[0].rank - 2
        options = _geometry(p) + keywords(output_padding=(compact(p["extra"]), 0), groups=(p["groups"], 1))
        sizes = f"{xs[0].shape[1]}, {p['channels']}, {compact(p['kernel'])}"
        module = f"nn.ConvTranspose{n}d({sizes}{options}{keywords(bias=(p['bias'], True))})"
        return [module, (module, f"F.conv_transpose{n}d({{0}}, {{layer}}.weight, {{layer}}.bias{options})")]


class Pool(Kind):
    ranks = (3, 4, 4, 4, 4, 4)

    def draw(self, rng: Random, x: Value) -> Params:
        p = {**_draw_window(rng, x), "ceil": rng.random() < 0.2}
        if rng.random() < 0.35:
            p["stride"] = list(p["kernel"])
        return p if self.name == "max_pool" else {**p, "skip_padding": rng.random() < 0.4}

    def shape(self, p: Params, *xs: Value) -> Shape:
        def steps(n: int, reach: int, stride: int, pad: int) -> int:
            require(n + 2 * pad >= reach)
            count = (n + 2 * pad - reach + (stride - 1) * p["ceil"]) // stride + 1
            return count - ((count - 1) * stride >= n + pad)

        return (*xs[0].shape[:2], *(steps(*axis) for axis in _axes(p, xs[0])))

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        return (extreme if self.name == "max_pool" else average)(xs[0], math.prod(p["kernel"]), noise)

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        n, kernel = xs[0].rank - 2, compact(p["kernel"])
        options = keywords(ceil_mode=(p["ceil"], False), count_include_pad=(not p.get("skip_padding"), True))
        arguments = f"{kernel}{_geometry(p, kernel)}{options}"
        return [f"nn.{self.name[:3].title()}Pool{n}d({arguments})", f"F.{self.name}{n}d({{0}}, {arguments})"]


class AdaptivePool(Kind):
    ranks = (3, 4, 4, 4)

    def draw(self, rng: Random, x: Value) -> Params:
        return {"size": _per_axis(rng, x, (1, 1, 1, 1, 2, 3))}

    def shape(self, p: Params, *xs: Value) -> Shape:
        require(len(p["size"]) == xs[0].rank - 2)
        require(*(1 <= size <= n for size, n in zip(p["size"], xs[0].shape[2:], strict=True)))
        return (*xs[0].shape[:2], *p["size"])

    def sample(self, p: Params, noise: np.ndarray, *xs: Value) -> np.ndarray:
        count = math.prod(xs[0].shape[2:]) // math.prod(p["size"])
        return (extreme if "max" in self.name else average)(xs[0], count, noise)

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        n, size = xs[0].rank - 2, compact(p["size"])
        return [f"nn.{self.name.title().replace('_', '')}{n}d({size})", f"F.{self.name}{n}d({{0}}, {size})"]


class Resize(Kind):
    ranks = (3, 4, 4, 4, 4, 4)

    def draw(self, rng: Random, x: Value) -> Params:
        halves = _per_axis(rng, x, (1, 3, 4, 4, 4, 4, 6, 8))
        return {"halves": halves, "align_corners": self.name == "bilinear" and rng.random() < 0.4}

    def shape(self, p: Params, *xs: Value) -> Shape:
        require(len(p["halves"]) == xs[0].rank - 2)
        return (*xs[0].shape[:2], *(n * halves // 2 for n, halves in zip(xs[0].shape[2:], p["halves"], strict=True)))

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        mode = "linear" if (self.name, xs[0].rank) == ("bilinear", 3) else self.name
        options = keywords(mode=(mode, "nearest"), align_corners=(p["align_corners"], False))
        sizes = [f"size={self.shape(p, *xs)[2:]}"]
        if not any(halves % 2 for halves in p["halves"]):
            sizes.append(f"scale_factor={compact([halves // 2 for halves in p['halves']])}")
        return [
            form.replace("?", size + options) for size in sizes for form in ("nn.Upsample(?)", "F.interpolate({0}, ?)")
        ]


class Shuffle(Kind):
    ranks = (4,)

    def draw(self, rng: Random, x: Value) -> Params:
        return {"block": rng.choice((2, 2, 2, 3, 4))}

    def shape(self, p: Params, *xs: Value) -> Shape:
        (n, c, h, w), block = xs[0].shape, p["block"]
        require(block > 1)
        if self.name == "pixel_shuffle":
            require(c % block**2 == 0)
            return n, c // block**2, h * block, w * block
        require(h % block == 0, w % block == 0)
        return n, c * block**2, h // block, w // block

    def spellings(self, p: Params, *xs: Value) -> Sequence[Spelling]:
        return [f"nn.{self.name.title().replace('_', '')}({p['block']})", f"F.{self.name}({{0}}, {p['block']})"]


KINDS = (
    *(Conv("conv", 15), Depthwise("depthwise", 7), Deconv("deconv", 2.5), Pool("max_pool", 3.5), Pool("avg_pool", 3.5)),
    *(AdaptivePool("adaptive_avg_pool", 1.5), AdaptivePool("adaptive_max_pool", 0.4)),
    *(Resize("nearest", 1.5), Resize("bilinear", 1.5), Shuffle("pixel_shuffle", 0.6), Shuffle("pixel_unshuffle", 0.6)),
)
