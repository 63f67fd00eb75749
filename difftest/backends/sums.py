"""A sum that asks for it, as a depthwise convolution over its operands' interleaved rows.

The rows are joined as bytes, each in its own encoding. The two weights make up for the scales, and the bias for the
zero points.
"""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from difftest.ir import build, ops
from difftest.ir.encoding import Encoding
from difftest.ir.node import Node
from difftest.quantise.calibrate import Quantised
from difftest.quantise.weights import Filter

_WORST_RATIO = 2e-3  # of the larger scale: a quarter of a step at the end of the range


def with_sums_expanded(model: Quantised) -> Quantised:
    if not any(node.request.by_convolution for node in model.graph.nodes):
        return model
    encodings, filters = dict[Node, Encoding](), dict[Node, Filter]()
    originals = iter(model.graph.nodes)

    def expanded(node: Node) -> Node:
        original = next(originals)
        if original in model.filters:
            filters[node] = model.filters[original]
        if (stored := _filter(original, model)) is not None:
            _, height, width, channels = node.shape
            joined = ops.Concat(node.inputs, axis=2, origin=node.origin)
            rows = ops.Reshape((joined,), (1, 2 * height, width, channels), origin=node.origin)
            node = replace(build.conv(rows, stored.weight, stride=(2, 1), groups=channels), origin=node.origin)
            filters[node] = stored
            encodings.update(dict.fromkeys((joined, rows), model.encodings[original.inputs[0]]))
        if original in model.encodings:
            encodings[node] = model.encodings[original]
        return node

    return Quantised(model.graph.rebuilt(expanded), encodings, filters)


def _filter(node: Node, model: Quantised) -> Filter | None:
    if not (node.request.by_convolution and isinstance(node, ops.Add | ops.Sub) and node.rank == 4):
        return None
    first, second = (model.encodings[x] for x in node.inputs)
    if first.bits != 8 or node.shape[0] > 1 or any(x.shape != node.shape for x in node.inputs):
        return None
    small, large = sorted((first.scale, second.scale))
    ratio = Fraction(small / large).limit_denominator(127)
    if abs(ratio - small / large) > _WORST_RATIO:
        return None
    step = large / ratio.denominator
    taps = round(first.scale / step), round(second.scale / step) * (1 if isinstance(node, ops.Add) else -1)
    channels, bias = node.shape[3], taps[1] * (first.zero_point - second.zero_point)
    return Filter(
        np.tile(np.array(taps, np.int8).reshape(1, 2, 1, 1), (channels, 1, 1, 1)),
        np.full(channels, step / first.scale, np.float32),
        np.full(channels, bias, np.int32),
    )
