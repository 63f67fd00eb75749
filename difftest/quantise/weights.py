"""Int8 weights with a scale for each output channel, and 32-bit biases."""

from dataclasses import dataclass

import numpy as np

from difftest.graph.ir import Node
from difftest.quantise.ranges import Encoding

# Mapping the largest weight a little below 127 often rounds the rest better, and makes small ratios exact.
_PEAKS = (127, 126, 125, 124, 123, 122, 121, 120)
_LARGEST_BIAS = 2.0**30


@dataclass(frozen=True)
class Filter:
    weight: np.ndarray
    scale: np.ndarray
    bias: np.ndarray


def rounded(weight: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.rint(weight / scale.reshape(-1, 1, 1, 1)).astype(np.int8)


def plain_scale(weight: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(weight).max((1, 2, 3)), 1e-20) / 127


def quantise_filter(node: Node, source: Encoding, result: Encoding, channel_means: np.ndarray) -> Filter:
    weight = node["weight"]
    bias = np.zeros(len(weight)) if node["bias"] is None else node["bias"].astype(np.float64)
    choices = np.stack([plain_scale(weight) * np.float32(127 / peak) for peak in _PEAKS])
    errors = [((rounded(weight, s) * s.reshape(-1, 1, 1, 1) - weight) ** 2).sum((1, 2, 3)) for s in choices]
    scale = choices[np.argmin(errors, 0), np.arange(len(weight))]
    # A channel of tiny weights still needs room for its bias, and a multiplier that the NPU can hold.
    floor = np.maximum(np.abs(bias) / _LARGEST_BIAS, result.scale * 2.0**-24) / source.scale
    scale = np.maximum(scale, floor).astype(np.float32)
    codes = rounded(weight, scale)

    # Rounded weights shift each channel's mean, which no later average removes; the bias takes the shift back.
    lost = (weight - codes * scale.reshape(-1, 1, 1, 1)).sum((1, 2)).reshape(node["groups"], -1, weight.shape[3])
    shift = (lost * channel_means.reshape(node["groups"], 1, -1)).sum(2).reshape(-1)
    steps = np.rint((bias + shift) / (scale.astype(np.float64) * source.scale))
    return Filter(codes, scale, np.clip(steps, -1.9 * _LARGEST_BIAS, 1.9 * _LARGEST_BIAS).astype(np.int32))
