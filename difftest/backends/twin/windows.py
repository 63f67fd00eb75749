"""Convolutions, pools and resizing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from keras import layers

from difftest.backends.twin.kit import Kit, Step, Translation
from difftest.backends.twin.tensors import replicate
from difftest.ir import ops
from difftest.ir.node import Node, Shape

# Past these, Vela takes an operator only with `valid` padding.
_LARGEST_PADDED_STRIDE = 3
_LARGEST_SAME_AVERAGE = 8

Pads = list[tuple[int, int]]


def _padding(node: ops.Windowed, reach: Sequence[int], allow_same: bool = True) -> tuple[str, Pads | None]:
    """Keras's padding for a window of `reach`, and the explicit padding to put first if neither kind is exact."""
    valid, same, explicit = True, allow_same, []
    for axis, (span, stride) in enumerate(zip(reach, node.stride, strict=True)):
        size, count, before = node.inputs[0].shape[1 + axis], node.shape[1 + axis], node.padding[2 * axis]
        needed = max((count - 1) * stride + span - size, 0)
        explicit.append((before, max(needed - before, 0)))
        valid &= explicit[-1] == (0, 0)
        same &= count == -(-size // stride) and before == needed // 2
    if valid or same:
        return "valid" if valid else "same", None
    return "valid", [(0, 0), *explicit, (0, 0)]


def _padded(node: ops.Windowed, step: Step, pads: Pads | None) -> Step:
    if pads is None:
        return step
    # Vela would merge a PAD into the operator, and then fail on its stride.
    pad = tf.pad if max(node.stride) <= _LARGEST_PADDED_STRIDE else _join_zeros
    return lambda x: step(pad(x, pads))


def _join_zeros(x: Any, pads: Pads) -> Any:
    for axis, sides in enumerate(pads):
        before, after = (np.zeros([*x.shape[:axis], side, *x.shape[axis + 1 :]], np.float32) for side in sides)
        if any(sides):
            x = tf.concat([part for part in (before, x, after) if part.shape[axis]], axis)
    return x


def _biased(step: Step, bias: np.ndarray | None) -> Step:
    return step if bias is None else lambda x: tf.nn.bias_add(step(x), bias)


def _conv(node: ops.Convolution, kit: Kit) -> Step:
    kernel, bias, groups = np.moveaxis(node.weight, 0, -1), node.bias, node.groups
    size, stride, dilation, shape = kernel.shape[:-2], node.stride, node.dilation, node.inputs[0].shape
    reach = [(taps - 1) * step + 1 for taps, step in zip(size, dilation, strict=True)]
    padding, pads = _padding(node, reach)
    if pads is not None:
        shape = tuple(extent + sum(sides) for extent, sides in zip(shape, pads, strict=True))
    options = {"kernel_size": size, "strides": stride, "padding": padding, "use_bias": bias is not None}
    depthwise = isinstance(node, ops.Conv) and groups == shape[-1] > 1
    if depthwise and max(dilation) == 1 and stride[0] == stride[1]:
        weights = {"depthwise": kernel, "bias": bias}
        step = kit.layer(layers.DepthwiseConv2D, shape, weights, depth_multiplier=node.shape[-1] // groups, **options)
    elif isinstance(node, ops.Conv3d):
        # Keras's dilation allows no stride and does not always convert, so it becomes zero taps.
        spread = np.zeros((*reach, *kernel.shape[-2:]), np.float32)
        spread[tuple(slice(None, None, step) for step in dilation)] = kernel
        options |= {"filters": node.shape[-1] // groups, "kernel_size": reach}
        step = _by_group(node, shape, kit, layers.Conv3D, np.split(spread, groups, -1), options)
    elif groups == 1 and max(dilation) == 1:
        step = kit.layer(layers.Conv2D, shape, {"kernel": kernel, "bias": bias}, filters=node.shape[-1], **options)
    elif groups > 1 and not depthwise and max(stride) > _LARGEST_PADDED_STRIDE and max(dilation) == 1:
        # Vela fails on groups beside a long stride.
        options["filters"] = node.shape[-1] // groups
        step = _by_group(node, shape, kit, layers.Conv2D, np.split(kernel, groups, -1), options)
    else:
        step = _biased(_single_operator(kernel, depthwise, stride, padding, dilation), bias)
    return _padded(node, step, pads)


def _single_operator(
    kernel: np.ndarray, depthwise: bool, stride: Sequence[int], padding: str, dilation: Sequence[int]
) -> Step:
    """Keras wraps a grouped convolution in XLA and a dilated one in SPACE_TO_BATCH. TFLite needs neither."""
    geometry = {"strides": [1, *stride, 1], "padding": padding.upper(), "dilations": [1, *dilation, 1]}

    def step(x: Any) -> Any:
        # TensorFlow's own depthwise kernel has no dilation and no unequal strides, though TFLite's has both.
        if depthwise and not tf.executing_eagerly():
            taps = kernel.reshape(*kernel.shape[:2], x.shape[-1], -1)
            return tf.raw_ops.DepthwiseConv2dNative(input=x, filter=taps, **geometry)
        return tf.raw_ops.Conv2D(input=x, filter=kernel, **geometry)

    return step


def _by_group(
    node: ops.Convolution, shape: Shape, kit: Kit, kind: type, kernels: list[np.ndarray], options: dict[str, Any]
) -> Step:
    """One layer for each group, where TFLite's operator has no groups."""
    groups = len(kernels)
    biases = [None] * groups if node.bias is None else np.split(node.bias, groups)
    parts = [
        kit.layer(kind, (*shape[:-1], shape[-1] // groups), {"kernel": kernel, "bias": bias}, **options)
        for kernel, bias in zip(kernels, biases, strict=True)
    ]
    if groups == 1:
        return parts[0]
    return lambda x: tf.concat([part(share) for part, share in zip(parts, tf.split(x, groups, -1), strict=True)], -1)


def _deconv(node: ops.Deconv, kit: Kit) -> Step:
    weight, stride, (rows, columns) = node.weight, node.stride, node.dilation
    reach = [(taps - 1) * step + 1 for taps, step in zip(weight.shape[1:3], (rows, columns), strict=True)]
    before, after = node.padding[::2], node.padding[1::2]
    same = all(
        node.shape[1 + a] == node.inputs[0].shape[1 + a] * stride[a] and before[a] == max(reach[a] - stride[a], 0) // 2
        for a in range(2)
    )
    # Keras has no dilation beside a stride and cannot extend the result, so both become zero taps.
    lead = [max(-side, 0) for side in before]
    size = reach if same else [lead[a] + reach[a] + max(-after[a], 0) for a in range(2)]
    kernel = np.zeros((*size, len(weight), weight.shape[-1]), np.float32)
    kernel[lead[0] : lead[0] + reach[0] : rows, lead[1] : lead[1] + reach[1] : columns] = weight.transpose(1, 2, 0, 3)
    options = {
        "filters": len(weight) // node.groups,
        "kernel_size": size,
        "strides": stride,
        "padding": "same" if same else "valid",
        "use_bias": node.bias is not None,
    }
    step = _by_group(node, node.inputs[0].shape, kit, layers.Conv2DTranspose, np.split(kernel, node.groups, 2), options)
    return step if same else lambda x: tf.slice(step(x), [0, max(before[0], 0), max(before[1], 0), 0], node.shape)


def _max_pool(node: ops.Pool, _kit: Kit) -> Step:
    padding, pads = _padding(node, node.kernel)
    source = node.inputs[0]

    def pool(x: Any) -> Any:
        return tf.nn.max_pool2d(x, node.kernel, node.stride, padding.upper())

    if pads is None or (isinstance(source, ops.Clamp) and source.low >= 0):
        return _padded(node, pool, pads)
    return lambda x: pool(replicate(x, pads))  # Padding with minus infinity cannot be quantised.


def _avg_pool(node: ops.Pool, _kit: Kit) -> Step:
    padding, pads = _padding(node, node.kernel, max(node.kernel) <= _LARGEST_SAME_AVERAGE)
    pool = _padded(node, lambda x: tf.nn.avg_pool2d(x, node.kernel, node.stride, padding.upper()), pads)
    if pads is None:
        return pool
    real_share = pool(np.ones((1, *node.inputs[0].shape[1:3], 1), np.float32)).numpy()
    return lambda x: pool(x) * (1 / real_share)


def _resize(node: ops.Resize, _kit: Kit) -> Step:
    """Keras's UpSampling2D would become TILE, which costs more than a resize."""
    size, (batch, height, width, channels) = node.shape[1:3], node.inputs[0].shape
    if node.mode == "nearest" and batch > 1 and size[0] % height == 0:
        # Vela fails on a batch, but at a whole factor the images can stand one above the other.
        def stacked(x: Any) -> Any:
            tall = tf.reshape(x, (1, batch * height, width, channels))
            return tf.reshape(
                tf.raw_ops.ResizeNearestNeighbor(images=tall, size=(batch * size[0], size[1])), node.shape
            )

        return stacked
    if node.mode == "nearest":
        return lambda x: tf.raw_ops.ResizeNearestNeighbor(images=x, size=size)
    corners = node.align_corners
    return lambda x: tf.raw_ops.ResizeBilinear(
        images=x, size=size, align_corners=corners, half_pixel_centers=not corners
    )


TRANSLATIONS: dict[type[Node], Translation] = {
    ops.Conv: _conv,
    ops.Conv3d: _conv,
    ops.Deconv: _deconv,
    ops.MaxPool: _max_pool,
    ops.AvgPool: _avg_pool,
    ops.Resize: _resize,
}
