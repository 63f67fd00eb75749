"""Int8 weights with a scale for each output channel, and 32-bit biases."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from difftest.ir import ops
from difftest.ir.encoding import Encoding
from difftest.ir.windows import tap_shares

# Mapping the largest weight a little below 127 often rounds the rest better, and makes small ratios exact.
_PEAKS = (127, 126, 125, 124, 123, 122, 121, 120)
_LARGEST_BIAS = 2.0**30


class Channels(NamedTuple):
    """Of a convolution's input."""

    means: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True)
class Filter:
    weight: np.ndarray
    scale: np.ndarray
    bias: np.ndarray


def rounded(weight: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.rint(weight / scale.reshape(-1, 1, 1, 1)).astype(np.int8)


def plain_scale(weight: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(weight).max((1, 2, 3)), 1e-20) / 127


def quantise_filter(node: ops.Conv, source: Encoding, result: Encoding, channels: Channels) -> Filter:
    shares = tap_shares(node)[:, :, None]
    weight = node.weight * (shares > 0)  # A tap that only reads padding has no say in the scale.
    bias = np.zeros(len(weight)) if node.bias is None else node.bias.astype(np.float64)
    means, variances = (
        np.repeat(values.reshape(node.groups, 1, 1, -1), len(weight) // node.groups, 0) for values in channels
    )

    def lost(scale: np.ndarray) -> np.ndarray:
        return weight - rounded(weight, scale) * scale.reshape(-1, 1, 1, 1)

    def noise(error: np.ndarray) -> np.ndarray:
        # Near the edges a tap's share of the mean comes and goes, and the bias cannot follow it.
        at_edges = (error * means).sum(3, keepdims=True) ** 2 * shares * (1 - shares)
        return (error**2 * variances * shares).sum((1, 2, 3)) + at_edges.sum((1, 2, 3))

    choices = np.stack([plain_scale(weight) * np.float32(127 / peak) for peak in _PEAKS])
    scale = choices[np.argmin([noise(lost(each)) for each in choices], 0), np.arange(len(weight))]
    # A channel of tiny weights still needs room for its bias, and a multiplier that the NPU can hold.
    floor = np.maximum(np.abs(bias) / _LARGEST_BIAS, result.scale * 2.0**-24) / source.scale
    scale = np.maximum(scale, floor).astype(np.float32)

    # Rounded weights shift each channel's mean, which no later average removes; the bias takes the shift back.
    shift = (lost(scale) * shares * means).sum((1, 2, 3))
    steps = np.rint((bias + shift) / (scale.astype(np.float64) * source.scale))
    limit = 1.9 * _LARGEST_BIAS
    return Filter(rounded(weight, scale), scale, np.clip(steps, -limit, limit).astype(np.int32))
