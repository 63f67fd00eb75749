"""Operators that have no plain form and stay on the CPU in both flows, but that TensorFlow can spell."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from difftest.backends.twin import NoReference
from difftest.backends.twin.kit import Step
from difftest.ir import ops


def _along(x: Any, axis: int) -> Any:
    """With `axis` and the last one exchanged, which undoes itself."""
    order = list(range(len(x.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    return x if order == sorted(order) else tf.transpose(x, order)


def _topk(x: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Any]:  # noqa: A002
    values, indices = tf.math.top_k(_along(x if largest else -x, dim), k)
    return [_along(values if largest else -values, dim), _along(indices, dim)]


def _gather(x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    x, index = _along(x, dim), _along(index, dim)
    x = tf.slice(x, [0] * len(x.shape), [*index.shape[:-1], x.shape[-1]])
    return _along(tf.gather(x, index, axis=len(x.shape) - 1, batch_dims=len(x.shape) - 1), dim)


def _grid_sample(x: Any, grid: Any, interpolation: int, padding: int, align_corners: bool) -> Any:
    """Bilinear or nearest, with zeros or the border outside."""
    if len(x.shape) != 4 or interpolation > 1 or padding > 1:
        raise NoReference("grid_sample of this mode")
    batch, channels, height, width = x.shape
    last = np.array([width - 1, height - 1], np.float32)
    places = (grid + 1) * (last / 2) if align_corners else (grid + 1) * ((last + 1) / 2) - 0.5
    places = tf.minimum(tf.maximum(places, 0), last) if padding else places
    pixels, total = tf.reshape(tf.transpose(x, (0, 2, 3, 1)), (batch, -1, channels)), 0
    for offset in [(0, 0)] if interpolation else [(0, 0), (0, 1), (1, 0), (1, 1)]:
        corner = tf.round(places) if interpolation else tf.floor(places) + np.array(offset, np.float32)
        inside = tf.minimum(tf.maximum(corner, 0), last)
        shares = tf.nn.relu(1 - tf.abs(corner - inside)) * (1 if interpolation else 1 - tf.abs(places - corner))
        whole = tf.cast(inside + 0.5, tf.int32)
        values = tf.gather(pixels, whole[..., 1] * width + whole[..., 0], batch_dims=1)
        total += values * (shares[..., :1] * shares[..., 1:])
    return tf.transpose(total, (0, 3, 1, 2))


_BY_NAME: dict[str, Callable[..., Any]] = {
    "aten.topk.default": _topk,
    "aten.gather.default": _gather,
    "aten.grid_sampler.default": _grid_sample,
    "aten.grid_sampler_2d.default": _grid_sample,
}


def translation(node: ops.Opaque) -> Step:
    if node.name not in _BY_NAME:
        raise NoReference(node.name, node.origin.module)
    (args, kwargs), index = pickle.loads(node.call)

    def step(*operands: Any) -> Any:
        filled = [operands[each.index] if isinstance(each, ops.Operand) else each for each in args]
        result = _BY_NAME[node.name](*filled, **kwargs)
        return result if index is None else result[index]

    return step
