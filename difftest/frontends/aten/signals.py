"""Plain forms of ATen's operators on signals: frames, running sums and Fourier transforms."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from difftest.frontends.aten import tensors
from difftest.frontends.aten.call import Call, Handler, NoPlainForm, on_last_axis, registrar
from difftest.ir import build, ops
from difftest.ir.node import Node

HANDLERS: dict[str, Handler] = {}
handles = registrar(HANDLERS)

_MOST_SHIFTS = 16
_LONGEST_TRIANGLE = 128
_MOVES = "view reshape flatten squeeze unsqueeze permute transpose slice select contiguous clone"


class Complex(NamedTuple):
    real: Node
    imag: Node


@handles("unfold")
def _frames(call: Call) -> Node:
    """Frames are a few shifted copies of the signal, once that is cut into blocks that divide both size and step."""
    x, size, step = call.x, call["size"], call["step"]
    axis, block = call["dimension"] % x.rank, math.gcd(size, step)
    count, before, after = call.shape[axis], math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    x = build.reshape(build.narrow(x, axis, 0, (count - 1) * step + size), (1, before, -1, block * after))
    if size // block <= _MOST_SHIFTS:
        frames = build.concat([build.narrow(x, 2, at, count, step // block) for at in range(size // block)], 3)
    else:
        depth, taps = block * after, size // block
        picks = np.eye(taps * depth).reshape(-1, 1, taps, depth)
        frames = build.conv(x, picks, stride=(1, step // block))
    return build.reshape(build.transpose(build.reshape(frames, (-1, size, after)), (0, 2, 1)), call.shape)


@handles("im2col")
def _patches(call: Call) -> Node:
    (rows, columns), (top, left) = call["kernel_size"], call["padding"]
    x = build.reshape(call.x, (-1, *call.x.shape[-3:]))
    picks = np.tile(np.eye(rows * columns).reshape(-1, rows, columns, 1), (x.shape[1], 1, 1, 1))
    geometry = call["stride"], (top, top, left, left), call["dilation"], x.shape[1]
    return build.reshape(on_last_axis(x, 1, lambda image: build.conv(image, picks, None, *geometry)), call.shape)


@handles("cumsum")
def _running_sum(call: Call) -> Node:
    return on_last_axis(call.x, call["dim"], _summed) if call.x.rank else call.x


def _summed(x: Node) -> Node:
    """A product with a triangle of ones. A long axis is summed in blocks, each on top of those before it."""
    length = x.shape[-1]
    if length <= _LONGEST_TRIANGLE:
        return build.linear(x, np.tri(length))
    block = math.isqrt(length - 1) + 1
    count = -(-length // block)
    rows = build.pad(build.reshape(x, (-1, length)), [(0, 0), (0, count * block - length)])
    within = build.linear(build.reshape(rows, (-1, count, block)), np.tri(block))
    totals = build.reshape(build.narrow(within, 2, block - 1, 1), (-1, count))
    earlier = build.reshape(build.linear(totals, np.tri(count, k=-1)), (-1, count, 1))
    whole = build.reshape(build.binary(ops.Add, within, earlier), (-1, count * block))
    return build.reshape(build.narrow(whole, 1, 0, length), x.shape)


def _basis(bins: int, length: int) -> np.ndarray:
    """The rows that give a transform's real parts, then those that give its imaginary parts."""
    angles = 2 * np.pi * (np.outer(np.arange(bins), np.arange(length)) % length) / length
    return np.concatenate([np.cos(angles), -np.sin(angles)])


def _halves(both: Node, finish: Callable[[Node], Node]) -> Complex:
    bins = both.shape[-1] // 2
    return Complex(*(finish(build.narrow(both, both.rank - 1, start, bins)) for start in (0, bins)))


@handles("stft")
def _stft(call: Call) -> Any:
    x, length = build.reshape(call.x, (-1, 1, call.x.shape[-1], 1)), call["n_fft"]
    if call["center"] or call["align_to_window"]:
        raise NoPlainForm
    window = np.ones(call["win_length"] or length) if call["window"] is None else call.array("window")
    spare = length - len(window)
    window = np.pad(window, (spare // 2, spare - spare // 2)) / (math.sqrt(length) if call["normalized"] else 1)
    shape = call.shape if call.example.is_complex() else call.shape[:-1]
    weight = (_basis(shape[-2], length) * window)[:, None, :, None]
    both = build.conv(x, weight, stride=(1, call["hop_length"] or length // 4))
    parts = _halves(both, lambda part: build.reshape(build.permute(part, (0, 3, 1, 2)), shape))
    return parts if call.example.is_complex() else _paired(parts)


@handles("fft_rfft")
def _rfft(call: Call) -> Complex:
    axis = call["dim"] % call.x.rank
    length, order = call["n"] or call.x.shape[axis], [*range(axis), *range(axis + 1, call.x.rank), axis]
    gain = {"forward": 1 / length, "ortho": length**-0.5}.get(call["norm"], 1)
    x = build.permute(build.narrow(call.x, axis, 0, min(length, call.x.shape[axis])), order)
    both = build.linear(x, _basis(length // 2 + 1, length)[:, : x.shape[-1]] * gain)
    return _halves(both, lambda part: build.permute(part, build.inverse(order)))


def _paired(z: Complex) -> Node:
    return build.concat([build.reshape(part, (*part.shape, 1)) for part in z], -1)


def of_complex(call: Call) -> Any:
    """An operator whose first argument is the result of a transform."""
    name, z = next(iter(call.arguments.items()))
    if not isinstance(z, Complex):
        raise NoPlainForm
    if call.name in _MOVES.split():
        calls = (replace(call, arguments=call.arguments | {name: part}) for part in z)
        return Complex(*map(tensors.HANDLERS[call.name], calls))
    if call.name == "abs":
        return build.unary(ops.Sqrt, build.binary(ops.Add, *(build.binary(ops.Mul, part, part) for part in z)))
    if call.name == "view_as_real":
        return _paired(z)
    if call.name in Complex._fields:
        return getattr(z, call.name)
    raise NoPlainForm
