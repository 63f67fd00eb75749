"""Pixel shuffle and unshuffle without a rank-6 transpose.

Identity: each row phase of a shuffle is a choice of channels, which the convolution before it can make by itself. An
unshuffle is a strided convolution whose weights are single ones.

Cause: the NPU transposes three axes at most, so both flows take these through several slow transposes or the CPU.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import interleave, moving
from difftest.passes.base import Kind, rewrite

_WIDEST_DENSE = 1024


@rewrite(Kind.LEGALISES, "replaces a rank-6 transpose")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Shuffle):
        return []
    x, block = node.inputs[0], node.block
    small = min(x, node, key=lambda each: each.shape[1])
    rows, width, deep = small.shape[0] * small.shape[1], small.shape[2], small.shape[3]
    if isinstance(node, ops.SpaceToDepth):
        moved = build.transpose(build.reshape(x, (rows, block, width, block, -1)), (0, 2, 4, 1, 3))
        candidates = [build.reshape(moved, node.shape)]
        if deep <= _WIDEST_DENSE:
            candidates.insert(
                0,
                moving(
                    build.conv(
                        x, np.eye(deep).reshape(deep, -1, block, block).transpose(0, 2, 3, 1), stride=(block, block)
                    )
                ),
            )
        return candidates

    picks = np.arange(deep).reshape(-1, block, block).transpose(1, 2, 0).reshape(block, -1)
    candidates = [
        build.reshape(build.transpose(build.reshape(x, (rows, width, -1, block, block)), (0, 3, 1, 4, 2)), node.shape)
    ]
    if deep <= _WIDEST_DENSE:
        candidates.insert(
            0, interleave([moving(build.conv(x, np.eye(deep)[pick, None, None])) for pick in picks], block)
        )
    conv = x.inputs[0] if isinstance(x, ops.Unary) and graph.only_user(x.inputs[0]) else x
    if isinstance(conv, ops.Conv) and conv.groups == 1 and graph.only_user(x):
        biases = [None if conv.bias is None else conv.bias[pick] for pick in picks]
        phases = [
            build.reconv(conv, weight=conv.weight[pick], bias=bias) for pick, bias in zip(picks, biases, strict=True)
        ]
        candidates.insert(
            0, interleave([phase if conv is x else x.resized(phase.shape, phase) for phase in phases], block)
        )
    return candidates
