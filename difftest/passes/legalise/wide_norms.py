"""Layer, group and instance norms with their statistics in 16 bits.

Identity: norm(x) = c * rsqrt(mean(c * c) + eps), with c = x - mean(x). A group's mean is the mean of its channels'.

Cause: both flows square and average in int8, where the variance of a quiet row rounds to nothing.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.build import binary, unary
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._parts import as_image
from difftest.passes.base import Kind, rewrite
from difftest.quantise.widths import rescaled, wide


@rewrite(Kind.LEGALISES, "keeps the variance in 16 bits")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Norm):
        return []
    x = node.inputs[0]
    if isinstance(node, ops.LayerNorm):
        shape = node.shape[-node.axes :]
        x = as_image(build.reshape(x, (*node.shape[: -node.axes], -1)))
    else:
        shape = node.shape[-1:]
        x = x if x.rank == 4 else build.reshape(x, (x.shape[0], 1, -1, x.shape[-1]))

    def mean(values: Node, offset: float = 0.0) -> Node:
        channels = x.shape[3]
        if not isinstance(node, ops.GroupNorm):
            return build.linear(values, np.full((1, channels), 1 / channels), np.array([offset]))
        members = channels // node.groups
        averaging = np.kron(np.eye(node.groups), np.full((members, members), 1 / members))
        means = build.reduce(ops.Mean, values, [1, 2])
        means = means if means is values else wide(means)
        return build.linear(means, averaging, np.full(channels, offset))

    def normalised(centred_bits: int, square_bits: int) -> Node:
        centred = binary(ops.Sub, x, mean(x)).asking(Request(bits=centred_bits))
        variance = wide(mean(binary(ops.Mul, centred, centred).asking(Request(bits=square_bits)), node.eps))
        gain = unary(ops.Rsqrt, variance)
        y = build.reshape(binary(ops.Mul, centred, gain if centred_bits == 16 else rescaled(gain)), node.shape)
        if node.weight is None and node.bias is None:
            return y
        scale, shift = (
            np.full(shape, rest) if values is None else values
            for values, rest in ((node.weight, 1.0), (node.bias, 0.0))
        )
        flat = build.reshape(y, (*node.shape[: -len(shape)], -1))
        return build.reshape(build.affine(flat, scale.reshape(-1), shift.reshape(-1)), node.shape)

    # The narrower ways are for when memory is short.
    return [normalised(16, 16), normalised(8, 16), normalised(8, 8)]
