"""A lone batch norm, or any constant scale and shift, as a depthwise 1x1 convolution.

Identity: a x + b, for each channel, is a convolution with weight a and bias b.

Cause: both flows make it a product and a sum, at four times the cycles and with two roundings; with constants read
from flash for every pixel, it can be a hundred times.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._parts import as_image, divisors, grid, like
from difftest.passes.base import Kind, rewrite
from difftest.passes.optimise.fold_scales import as_affine
from difftest.quantise.widths import wide
from difftest.targets.capabilities import COMMON, Capabilities
from difftest.targets.legality import LANES


@rewrite(Kind.LEGALISES, "takes one operator, with one rounding")
def PASS(node: Node, graph: Graph, capabilities: Capabilities = COMMON) -> list[Node]:
    if isinstance(node, ops.Neg) and not node.rank:
        return [build.binary(ops.Mul, node.inputs[0], -1.0)]
    if (form := as_affine(node)) is None:
        return []
    x, scale, shift = form
    uniform = np.ptp(scale) == np.ptp(shift) == 0
    period = 1 if uniform else len(scale)
    # Few channels leave the NPU's lanes idle, and many cost a weight record each.
    depths = [d * period for d in divisors(x.size // period) if LANES <= d * period <= 4 * LANES]
    packed = sorted(depths, key=lambda depth: (depth % LANES > 0, depth))[:1]
    images = [
        as_image(x),
        *(build.reshape(x, (1, *grid(x.size // depth), depth)) for depth in packed if depth != len(scale)),
    ]

    def convolved(image: Node) -> Node:
        depth = image.shape[3]
        conv = build.conv(image, np.resize(scale, (depth, 1, 1, 1)), np.resize(shift, depth), groups=depth)
        return build.reshape(like(node, conv), node.shape)

    candidates = list(map(convolved, images))
    if isinstance(node, ops.Affine | ops.Neg) and not shift.any():
        candidates.append(build.binary(ops.Mul, x, scale[:period]).asking(Request(bits=8) | node.request))
    elif isinstance(node, ops.Affine) and capabilities.chains:  # As one chain, the two can work in place.
        candidates.append(
            like(node, build.binary(ops.Add, wide(build.binary(ops.Mul, x, scale[:period])), shift[:period]))
        )
    return candidates
