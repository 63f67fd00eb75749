"""The geometry of convolutions and pools."""

from collections.abc import Sequence

import numpy as np

from difftest.ir import ops


def extent(node: ops.Windowed, margins: Sequence[int]) -> list[int]:
    """Where the last window ends, along each axis of an input that is padded by `margins` at its start."""
    return [(node.shape[1 + a] - 1) * node.stride[a] + reach - margins[a] for a, reach in enumerate(node.reach)]


def even_padding(node: ops.Convolution) -> tuple[list[int], list[int]]:
    """Split padding into the even kind that PyTorch's layers take and a remainder, (before, after) for each axis."""
    even, rest = [], []
    for axis, reach in enumerate(node.reach):
        before, after = node.padding[2 * axis : 2 * axis + 2]
        count = (node.inputs[0].shape[1 + axis] + 2 * before - reach) // node.stride[axis] + 1
        even.append(before)
        rest += [0, 0] if count == node.shape[1 + axis] else [before, after]
    return ([0] * len(even), list(node.padding)) if any(rest) else (even, rest)


def pool_padding(node: ops.Pool) -> tuple[list[int], bool] | None:
    """The padding and ceil mode with which PyTorch's pool does the same, if there are any."""
    margins = list(node.padding[::2])
    if any(2 * margin > size for margin, size in zip(margins, node.kernel, strict=True)):
        return None
    for ceil in (False, True):
        counts = []
        for size, margin, kernel, step in zip(
            node.inputs[0].shape[1:3], margins, node.kernel, node.stride, strict=True
        ):
            count = (size + 2 * margin - kernel + ceil * (step - 1)) // step + 1
            counts.append(count - (ceil and (count - 1) * step >= size + margin))
        if tuple(counts) == node.shape[1:3]:
            return margins, ceil
    return None


def tap_shares(node: ops.Conv) -> np.ndarray:
    """For each tap of a convolution, [rows, columns], the share of the windows in which it does not read padding."""
    shares = []
    for axis, taps in enumerate(node.taps):
        starts = np.arange(node.shape[1 + axis]) * node.stride[axis] - node.padding[2 * axis]
        offsets = np.arange(taps) * node.dilation[axis]
        inside = np.searchsorted(starts, node.inputs[0].shape[1 + axis] - offsets) - np.searchsorted(starts, -offsets)
        shares.append(inside / len(starts))
    return np.outer(*shares).astype(np.float32)


def real_share(node: ops.Pool) -> np.ndarray:
    """For each window of a pool, [rows, columns], the share of it that is not padding."""
    shares = []
    for axis, (kernel, step) in enumerate(zip(node.kernel, node.stride, strict=True)):
        starts = np.arange(node.shape[1 + axis]) * step - node.padding[2 * axis]
        shares.append((np.minimum(starts + kernel, node.inputs[0].shape[1 + axis]) - np.maximum(starts, 0)) / kernel)
    return np.outer(*shares).astype(np.float32)
