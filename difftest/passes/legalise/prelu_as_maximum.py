"""PReLU as the maximum of a tensor and a scaled copy.

Identity: prelu(x) = max(x, a x) for slopes up to 1, min(x, a x) from 1 up, and (1 - a) relu(x) + a x for any.
That sum is a depthwise convolution over the rows of x and relu(x), interleaved. With equal slopes a PReLU is a
leaky ReLU, which is one table.

Cause: ExecuTorch decomposes it into two clamps, a product and a sum, with transposes around them.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import as_image, copied, total
from difftest.passes.base import Kind, rewrite


@rewrite(Kind.LEGALISES, "takes two operators where ExecuTorch takes four")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Prelu):
        return []
    x, slope = node.inputs[0], node.slope
    if np.ptp(slope) == 0:
        return [ops.LeakyRelu((x,), slope=float(slope[0]))]
    if slope.max() <= 1 or slope.min() >= 1:
        return [build.binary(ops.Maximum if slope.max() <= 1 else ops.Minimum, x, build.affine(x, slope))]
    # The negative half alone has a finer scale than the whole.
    positive, negative = build.clamp(x, low=0), build.affine(build.clamp(x, high=0), slope)
    return [
        build.binary(ops.Add, positive, negative),
        total([build.affine(positive, 1 - slope), build.affine(x, slope)]),
        build.reshape(_as_two_taps(as_image(x), slope), x.shape),
    ]


def _as_two_taps(x: Node, slope: np.ndarray) -> Node:
    _, height, width, depth = x.shape
    rows = build.concat([copied(x), build.clamp(copied(x), low=0).having(explicit=True)], 2)
    weight = np.stack([slope, 1 - slope], 1).reshape(depth, 2, 1, 1)
    return build.conv(build.reshape(rows, (1, 2 * height, width, depth)), weight, stride=(2, 1), groups=depth)
