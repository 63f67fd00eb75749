"""Round the weights to coarser steps, which the NPU's codec stores in fewer bits.

Identity: none; this spends accuracy, down to the bound. Each rounding error is made up for in the weights not yet
rounded, through the covariance of the layer's inputs (GPTQ, arXiv 2210.17323). Each channel's step, and whether a
weight is worth its bits, follow from how much the outputs depend on that channel.

Cause: the NPU reads flash at about a byte a cycle. Where the rounding of activations sets a model's error, weights
of 8 bits have precision that does no good.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from difftest.ir import ops
from difftest.ir.node import Node
from difftest.quantise.calibrate import Quantised
from difftest.quantise.covariance import Windows, windows_of
from difftest.quantise.weights import Filter, finest_scale, plain_scale, stored_bias
from difftest.targets.legality import selects

_FEWEST_WEIGHTS, _FEWEST_LEVELS = 64, 8  # A mean or a resize has a few exact weights, which must stay so.
_DAMPING = 0.02  # the variance, of the layer's mean one, that any value may have on data unlike the samples
_DULLEST = 0.05  # likewise the least that a channel is taken to matter, of its layer's mean
_THRIFT = 0.5  # how much of the codec's price of a larger weight enters each rounding
_BLOCK = 64


@dataclass(frozen=True)
class _Layer:
    """Convolutions with the same weights. Arrays are [groups, channels, values], with the values in `order`."""

    nodes: list[ops.Conv]
    means: list[np.ndarray]
    weight: np.ndarray
    order: np.ndarray
    feedback: np.ndarray | None  # [groups, values, values]: how the error in one value is passed to a later one
    variances: np.ndarray  # of each value, where the later ones are known
    matters: np.ndarray  # the noise at the outputs for unit noise in each channel

    def as_filter(self, values: np.ndarray) -> np.ndarray:
        return values[:, :, np.argsort(self.order)].reshape(self.nodes[0].weight.shape)


class Form(NamedTuple):
    """What a layer's codes must keep to."""

    scale: np.ndarray | None = None  # of each channel
    table: np.ndarray | None = None  # the only codes, in order
    kept: np.ndarray | None = None  # the weights that may be other than zero


class Formed(NamedTuple):
    filters: dict[Node, Filter]
    noise: float  # that they add at the outputs


_Code = Callable[[np.ndarray, int | slice], np.ndarray]  # from the wanted values, at these places, to their codes


class Rounder:
    """One run over the samples, after which the weights can be rounded at any price."""

    def __init__(self, model: Quantised, inputs: Sequence[np.ndarray], matters: Mapping[Node, np.ndarray]) -> None:
        self._model = model
        alike: dict[tuple, list[ops.Conv]] = {}
        for node, stored in model.filters.items():
            if isinstance(node, ops.Conv) and node in matters and not selects(node) and _may_coarsen(stored):
                alike.setdefault((node.weight.shape, node.groups, node.weight.tobytes()), []).append(node)
        windows = windows_of(model.graph, {node for nodes in alike.values() for node in nodes}, inputs)
        self._layers = [
            self._layer(nodes, [windows.pop(node) for node in nodes], np.sum([matters[node] for node in nodes], 0))
            for nodes in alike.values()
        ]

    @property
    def nodes(self) -> list[ops.Conv]:
        """One of each set that shares its weights."""
        return [layer.nodes[0] for layer in self._layers]

    def rounded(self, prices: Sequence[float]) -> Quantised:
        """For each of `nodes`, the noise at the outputs that one bit of its weights is worth. 0 keeps all 8."""
        filters = dict(self._model.filters)
        for layer, price in zip(self._layers, prices, strict=True):
            filters |= self._filters(layer, price)
        return replace(self._model, filters=filters)

    def formed(self, index: int, form_of: Callable[[np.ndarray, np.ndarray], Form]) -> Formed:
        """One of `nodes`. `form_of` is given its weights, and the noise that leaving out each would add."""
        layer = self._layers[index]
        weight = layer.nodes[0].weight
        scale, table, kept = form_of(weight, layer.as_filter(layer.weight**2 * layer.variances))
        steps = self._floor(layer, plain_scale(weight) if scale is None else scale).astype(np.float32)
        allowed = None if kept is None else kept.reshape(layer.weight.shape)[:, :, layer.order].transpose(2, 0, 1)

        def code(wanted: np.ndarray, at: int | slice) -> np.ndarray:
            if table is not None:
                return table[np.searchsorted((table[1:] + table[:-1]) / 2, wanted)]
            return np.rint(wanted).clip(-127, 127) * (1 if allowed is None else allowed[at])

        codes = _compensated(layer, steps, code)
        lost = layer.weight - codes * steps
        left = lost if layer.feedback is None else lost @ layer.feedback  # which no later weight has made up for
        return Formed(self._stored(layer, codes, steps), float((left**2 * layer.variances * layer.matters).sum()))

    def _layer(self, nodes: list[ops.Conv], windows: list[Windows], matters: np.ndarray) -> _Layer:
        node, rows = nodes[0], sum(each.rows for each in windows)
        covariance = sum(each.covariance * (each.rows / rows) for each in windows)
        assert isinstance(covariance, torch.Tensor)
        own = (covariance.diagonal(0, 1, 2) if covariance.dim() == 3 else covariance).clamp(min=0)
        order = own.mean(0).argsort(descending=True, stable=True)
        floor = _DAMPING * own.mean(1, keepdim=True) + self._model.encodings[node.inputs[0]].scale ** 2 / 12
        variances, feedback = (own + floor)[:, order], None
        if covariance.dim() == 3:
            # The fewer the windows, the more of their correlation is chance.
            backwards = order.flip(0)
            shrunk = covariance[:, backwards][:, :, backwards] * min(rows / (rows + len(order)), 0.999)
            shrunk.diagonal(0, 1, 2).copy_(variances.flip(1))
            factor, failed = torch.linalg.cholesky_ex(shrunk)
            if not failed.any():
                factor = factor.flip(1, 2)
                roots = factor.diagonal(0, 1, 2).clone()
                variances, feedback = roots.square(), (factor / roots[:, None]).numpy()
        weight = node.weight.reshape(node.groups, -1, len(order))[:, :, order.numpy()]
        matters = (matters + _DULLEST * matters.mean() + 1e-30).reshape(node.groups, -1, 1)
        means = [each.mean[:, None, order].numpy() for each in windows]
        return _Layer(nodes, means, weight, order.numpy(), feedback, variances[:, None].numpy(), matters)

    def _floor(self, layer: _Layer, wanted: np.ndarray) -> np.ndarray:
        """The `wanted` step of each channel, unless its bias or its multiplier needs a larger one."""
        encodings = self._model.encodings
        floors = [finest_scale(node, encodings[node.inputs[0]], encodings[node]) for node in layer.nodes]
        return np.max([wanted, *floors], 0).reshape(layer.matters.shape)

    def _filters(self, layer: _Layer, price: float) -> dict[Node, Filter]:
        steps, magnitude = _steps(layer, price, self._floor(layer, plain_scale(layer.nodes[0].weight)))
        # In the codec's Rice code a larger value is longer, and any but zero has a sign.
        worth = _THRIFT * price / (2 * layer.matters * steps.astype(np.float64) ** 2)
        penalties = (np.minimum(worth, 1e20).astype(np.float32) / layer.variances).transpose(2, 0, 1)
        bits_a_step = math.log2(1 + 1 / magnitude)

        def code(wanted: np.ndarray, at: int | slice) -> np.ndarray:
            size = np.abs(wanted) + 0.5 - penalties[at] * bits_a_step
            return np.copysign(np.floor(np.minimum(size, 127)) * (size >= 1 + penalties[at]), wanted)

        return self._stored(layer, _compensated(layer, steps, code), steps)

    def _stored(self, layer: _Layer, codes: np.ndarray, steps: np.ndarray) -> dict[Node, Filter]:
        encodings, weight = self._model.encodings, layer.as_filter(codes).astype(np.int8)
        lost, scale = layer.weight - codes * steps, steps.reshape(-1)
        return {
            node: Filter(
                weight, scale, stored_bias(node, (lost * mean).sum(2).ravel(), scale, encodings[node.inputs[0]])
            )
            for node, mean in zip(layer.nodes, layer.means, strict=True)
        }


def _may_coarsen(stored: Filter) -> bool:
    """A layer that holds a skip connection has no steps to spare."""
    levels = np.count_nonzero(np.bincount(stored.weight.view(np.uint8).ravel()))
    return stored.weight.size >= _FEWEST_WEIGHTS and levels > _FEWEST_LEVELS and stored.columns is None


def _steps(layer: _Layer, price: float, finest: np.ndarray) -> tuple[np.ndarray, float]:
    """Each channel's step, and the mean size of a code. The channels share one Rice code, so theirs stay alike."""
    alone = 6 * price / (math.log(2) * layer.matters * layer.variances.mean(2, keepdims=True))
    sizes = np.abs(layer.weight).mean(2, keepdims=True)
    coarsest = np.maximum(np.abs(layer.weight).max(2, keepdims=True), finest)
    steps = np.sqrt(alone).clip(finest, coarsest)
    for _ in range(3):
        magnitude = max(float((sizes / steps).mean()), 0.5)
        steps = np.cbrt(alone * sizes / magnitude).clip(finest, coarsest)
    return steps.astype(np.float32), magnitude


def _compensated(layer: _Layer, steps: np.ndarray, code: _Code) -> np.ndarray:
    """The codes, value by value. Within a block the errors are passed on one by one, and between blocks at once."""
    exact = np.ascontiguousarray((layer.weight / steps).transpose(2, 0, 1))
    if layer.feedback is None:
        return code(exact, slice(None)).transpose(1, 2, 0)
    codes, errors = np.zeros_like(exact), np.zeros((len(steps), len(exact), steps.shape[1]), np.float32)
    for start in range(0, len(exact), _BLOCK):
        stop = min(start + _BLOCK, len(exact))
        passed = (
            torch.from_numpy(layer.feedback[:, :start, start:stop]).mT @ torch.from_numpy(errors[:, :start])
        ).numpy()
        for at in range(start, stop):
            nearby = (layer.feedback[:, None, start:at, at] @ errors[:, start:at])[:, 0]
            codes[at] = code(exact[at] + passed[:, at - start] + nearby, at)
            errors[:, at] = exact[at] - codes[at]
    return codes.transpose(1, 2, 0)
