"""PReLU as the maximum of a tensor and a scaled copy.

Identity: prelu(x) = max(x, a x) for slopes up to 1, min(x, a x) from 1 up, and (1 - a) relu(x) + a x for any.
With equal slopes it is a leaky ReLU, which is one table.

Cause: ExecuTorch decomposes it into two clamps, a product and a sum, with transposes around them.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import total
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
    ]
