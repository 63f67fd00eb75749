"""Int8 weights with a scale for each output channel, and 32-bit biases."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from difftest.ir import ops
from difftest.ir.encoding import Encoding
from difftest.ir.windows import tap_shares
from difftest.quantise.grids import encoding_of, row_steps
from difftest.quantise.joins import Columns

# Mapping the largest weight a little below 127 often rounds the rest better, and makes small ratios exact.
_PEAKS = (127, 126, 125, 124, 123, 122, 121, 120)
# The NPU's codec has a palette, so few codes pack far tighter. That is worth twice the noise from the weights.
_FEW_CODES, _LEAST_PACKED, _COMMON_NOISE = 64, 1024, 2.0
_LARGEST_BIAS = 2.0**30
_BIAS_ERROR = 1 / 64  # of the result's step


class Channels(NamedTuple):
    """Of a convolution's input."""

    means: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True)
class Filter:
    """As the NPU has it. With a `zero_point`, `weight` is each code less that, and so has 9 bits."""

    weight: np.ndarray
    scale: np.ndarray
    bias: np.ndarray
    zero_point: int = 0
    columns: Columns | None = None  # where the channels that it reads have several encodings

    @property
    def real_weight(self) -> np.ndarray:
        weight = self.weight * self.scale.reshape(-1, 1, 1, 1)
        return weight if self.columns is None else weight / self.columns.gains

    def real_bias(self, source: Encoding) -> np.ndarray:
        steps = self.bias if self.columns is None else self.bias - (self.weight * self.columns.offsets).sum((1, 2, 3))
        return (steps * self.scale * source.scale).astype(np.float32)


def rounded(weight: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.rint(weight / scale.reshape(-1, 1, 1, 1)).astype(np.int8)


def plain_scale(weight: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(weight).max((1, 2, 3)), 1e-20) / 127


def quantise_filter(
    node: ops.Conv,
    source: Encoding,
    result: Encoding,
    channels: Channels,
    keep_grid: bool = False,
    given: np.ndarray | None = None,
) -> Filter:
    """With `keep_grid`, a row that already holds whole steps keeps them. A `given` scale is not chosen again."""
    shares = tap_shares(node)[:, :, None]
    weight = node.weight * (shares > 0)  # A tap that only reads padding has no say in the scale.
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
    scale = _chosen(weight, choices, np.stack([noise(lost(each)) for each in choices]))
    if keep_grid:
        scale = np.where((steps := _own_steps(node, source, result)) > 0, steps, scale)
    scale = np.maximum(scale if given is None else given, finest_scale(node, source, result)).astype(np.float32)
    # Rounded weights shift each channel's mean, which no later average removes; the bias takes the shift back.
    shift = (lost(scale) * shares * means).sum((1, 2, 3))
    return Filter(rounded(weight, scale), scale, stored_bias(node, shift, scale, source))


def joined_filter(node: ops.Conv, source: Encoding, result: Encoding, channels: Channels, columns: Columns) -> Filter:
    """The weights make up for the scales of the channels, and the bias for their zero points."""
    gains = columns.gains
    as_told = Channels(channels.means / gains, channels.variances / gains**2)
    made = quantise_filter(node.having(weight=node.weight * gains), source, result, as_told)
    bias = made.bias + (made.weight * columns.offsets).sum((1, 2, 3))
    return replace(made, bias=bias.astype(np.int32), columns=columns)


def _chosen(weight: np.ndarray, choices: np.ndarray, noises: np.ndarray) -> np.ndarray:
    """Each row's best scale, unless one peak for all keeps the few codes that they share, as a Fourier matrix's do."""
    own, common = choices[noises.argmin(0), np.arange(len(weight))], choices[noises.sum(1).argmin()]
    if weight.size < _LEAST_PACKED or noises.sum(1).min() > _COMMON_NOISE * noises.min(0).sum():
        return own
    return common if len(np.unique(rounded(weight, common))) <= _FEW_CODES else own


def offset_filter(node: ops.Conv, source: Encoding) -> Filter | None:
    """For weights that came with a zero point, and that int8 cannot hold without one."""
    if (encoding := encoding_of(node.weight)) is None or row_steps(node.weight).all():
        return None
    scale = np.full(len(node.weight), encoding.scale, np.float32)
    codes = encoding.encode(node.weight).astype(np.int16) - encoding.zero_point
    return Filter(codes, scale, stored_bias(node, np.zeros(len(scale)), scale, source), encoding.zero_point)


def finest_scale(node: ops.Conv, source: Encoding, result: Encoding) -> np.ndarray:
    """A channel of tiny weights still needs room for its bias, and a multiplier that the NPU can hold."""
    return np.maximum(np.abs(_bias(node)) / _LARGEST_BIAS, result.scale * 2.0**-24) / source.scale


def stored_bias(node: ops.Conv, shift: np.ndarray, scale: np.ndarray, source: Encoding) -> np.ndarray:
    steps = np.rint((_bias(node) + shift) / (scale.astype(np.float64) * source.scale))
    return np.clip(steps, -1.9 * _LARGEST_BIAS, 1.9 * _LARGEST_BIAS).astype(np.int32)


def _bias(node: ops.Conv) -> np.ndarray:
    return np.zeros(len(node.weight)) if node.bias is None else node.bias.astype(np.float64)


def _own_steps(node: ops.Conv, source: Encoding, result: Encoding) -> np.ndarray:
    """The smallest codes take the least flash, but each step must also be fine enough to hold its row's bias."""
    steps = row_steps(node.weight)
    coarse = np.maximum(steps, 1e-30)
    biases = _bias(node) / (coarse * source.scale)
    tolerance = _BIAS_ERROR * result.scale / (coarse * source.scale)
    room = 127 // np.clip(np.rint(np.abs(node.weight).max((1, 2, 3)) / coarse), 1, 127)
    parts = np.arange(1, 128)[:, None]
    holds = np.abs(np.rint(biases * parts) / parts - biases) <= tolerance
    return steps / ((holds | (parts >= room)).argmax(0) + 1)
