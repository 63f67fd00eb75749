"""Operators with no weights: elementwise ones, reductions and data movement."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from difftest.ir.graph import Node


def tf_dtype(name: str) -> str:
    """Indices are 32 bits wide on a microcontroller."""
    return "int32" if name == "int64" else name


def _clamp(node: Node, x: Any) -> Any:
    low, high = node["low"], node["high"]
    if (low, high) == (0, 6):
        return tf.nn.relu6(x)
    if (low, high) == (0, math.inf):
        return tf.nn.relu(x)
    x = x if math.isinf(high) else tf.minimum(x, high)
    return x if math.isinf(low) else tf.maximum(x, low)


def _elu(node: Node, x: Any) -> Any:
    if node["alpha"] == 1:
        return tf.nn.elu(x)
    return tf.nn.elu(x) * node["alpha"] + tf.nn.relu(x) * (1 - node["alpha"])


def _pow(node: Node, x: Any) -> Any:
    match node["exponent"]:
        case 2:
            return x * x
        case 3:
            return x * x * x
        case 0.5:
            return tf.sqrt(x)
        case -0.5:
            return tf.math.rsqrt(x)
    return tf.pow(x, node["exponent"])


def mean(x: Any, axes: Sequence[int]) -> Any:
    """A mean that keeps its axes. Vela takes one image only, and a mean over channels only of a flat one."""
    shape = tuple(x.shape)
    *batch, height, width, depth = (1, 1, 1, *shape)
    accepted = math.prod(batch) == 1 and len(shape) <= 4 and (len(shape) - 1 not in axes or 1 in (height, width, depth))
    first, last = min(axes), max(axes)
    if accepted or any(shape[axis] > 1 and axis not in axes for axis in range(first, last)):
        return tf.reduce_mean(x, axes, keepdims=True)
    outer, reduced, inner = (math.prod(part) for part in (shape[:first], shape[first : last + 1], shape[last + 1 :]))
    folded = tf.reshape(x, (1, outer, reduced, inner) if inner > 1 else (1, outer, reduced))
    kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return tf.reshape(tf.reduce_mean(folded, 2, keepdims=True), kept)


def _index(node: Node, x: Any) -> Any:
    [axis] = node["axes"]
    if axis == node.rank - 1 and len(node["wanted_shape"]) < 4:  # Vela fails on an ARG_MAX of rank 5.
        x, axis = tf.reshape(x, (*node["wanted_shape"], -1)), len(node["wanted_shape"])
    return tf.reshape(getattr(tf, node.op)(x, axis, output_type=tf.int32), node.shape)


def _slice(node: Node, x: Any) -> Any:
    if set(node["steps"]) == {1}:
        return tf.slice(x, node["starts"], node.shape)
    ends = np.add(node["starts"], np.multiply(np.subtract(node.shape, 1), node["steps"])) + 1
    return tf.strided_slice(x, node["starts"], ends.tolist(), node["steps"])


def replicate(x: Any, pads: Sequence[Sequence[int]]) -> Any:
    if max(map(max, pads)) <= 1:
        return tf.pad(x, pads, "SYMMETRIC")
    for axis, (before, after) in enumerate(pads):
        if before or after:
            leading = (slice(None),) * axis
            x = tf.concat([x[*leading, :1]] * before + [x] + [x[*leading, -1:]] * after, axis)
    return x


def _pad(node: Node, x: Any) -> Any:
    if node["mode"] == "replicate":
        return replicate(x, node["pads"])
    return tf.pad(x, node["pads"], node["mode"].upper(), constant_values=node["value"] or 0)


def _flip(node: Node, x: Any) -> Any:
    for axis in node["axes"]:  # TFLite reverses only neighbouring axes together.
        x = tf.reverse(x, [axis])
    return x


def _depth_to_space(node: Node, x: Any) -> Any:
    """TFLite's own operator orders the channels differently, so it would need a transpose as well."""
    batch, height, width, _ = x.shape
    blocks = tf.reshape(x, (batch * height, width, -1, node["block"], node["block"]))
    return tf.reshape(tf.transpose(blocks, (0, 3, 1, 4, 2)), node.shape)


def _space_to_depth(node: Node, x: Any) -> Any:
    batch, height, width, _ = node.shape
    blocks = tf.reshape(x, (batch * height, node["block"], width, node["block"], -1))
    return tf.reshape(tf.transpose(blocks, (0, 2, 4, 1, 3)), node.shape)


# From the operands alone.
PLAIN: dict[str, Callable[..., Any]] = {
    "add": tf.add,
    "sub": tf.subtract,
    "mul": tf.multiply,
    "div": tf.divide,
    "maximum": tf.maximum,
    "minimum": tf.minimum,
    "gt": tf.greater,
    "ge": tf.greater_equal,
    "lt": tf.less,
    "le": tf.less_equal,
    "eq": tf.equal,
    "ne": tf.not_equal,
    "where": tf.where,
    "matmul": tf.matmul,
    "abs": tf.abs,
    "neg": lambda x: x * -1,
    "sign": tf.sign,
    "exp": tf.exp,
    "log": tf.math.log,
    "sqrt": tf.sqrt,
    "rsqrt": tf.math.rsqrt,
    "reciprocal": tf.math.reciprocal,
    "sin": tf.sin,
    "cos": tf.cos,
    "floor": tf.floor,
    "ceil": tf.math.ceil,
    "sigmoid": tf.sigmoid,
    "tanh": tf.tanh,
    "silu": lambda x: x * tf.sigmoid(x),
    "softplus": tf.nn.softplus,
    "mish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
    "hardsigmoid": lambda x: tf.nn.relu6(x + 3) * (1 / 6),
    "hardswish": lambda x: x * tf.nn.relu6(x + 3) * (1 / 6),  # The spelling that becomes HARD_SWISH.
    "softmax": tf.nn.softmax,
    "log_softmax": tf.nn.log_softmax,
}

# From the node, then the operands.
WITH_ATTRIBUTES: dict[str, Any] = {
    "clamp": _clamp,
    "elu": _elu,
    "pow": _pow,
    "leaky_relu": lambda node, x: tf.nn.leaky_relu(x, node["slope"]),
    "gelu": lambda node, x: tf.nn.gelu(x, node["approximate"]),
    "mean": lambda node, x: mean(x, node["axes"]),
    "sum": lambda node, x: tf.reduce_sum(x, node["axes"], keepdims=True),
    "amax": lambda node, x: tf.reduce_max(x, node["axes"], keepdims=True),
    "amin": lambda node, x: tf.reduce_min(x, node["axes"], keepdims=True),
    "argmax": _index,
    "argmin": _index,
    "reshape": lambda node, x: tf.reshape(x, node.shape or (1,)),  # Vela refuses a reshape to a scalar.
    "cast": lambda node, x: tf.cast(x, tf_dtype(node.dtype)),
    "permute": lambda node, x: tf.transpose(x, node["order"]),
    "slice": _slice,
    "pad": _pad,
    "concat": lambda node, *parts: tf.concat(parts, node["axis"]),
    "flip": _flip,
    "tile": lambda node, x: tf.tile(x, node["repeats"]),
    "gather": lambda node, x, indices: tf.gather(x, indices, axis=node["axis"]),
    "depth_to_space": _depth_to_space,
    "space_to_depth": _space_to_depth,
}
