"""Dilated convolutions without dilation above 2.

Identity: a dilated kernel is a larger one with zeros between its taps. It is also one tap on shifted slices laid along
the channels. Positions that are equal modulo the dilation form a phase, on which the kernel has no gaps. A reshape
lays the phases of the rows side by side, and those of the columns along the channels.

Cause: the NPU dilates by 2 at most, and Vela builds more from many small convolutions and copies.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import conv_at, copied, corner_of, like, spread, total
from difftest.passes._phases import in_phases
from difftest.passes.base import Kind, rewrite
from difftest.targets.legality import WIDEST_DILATION

_MOST_SUMMED_TAPS = 5


@rewrite(Kind.LEGALISES, "keeps the dilation within what the NPU does by itself")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Conv) or max(node.dilation) <= WIDEST_DILATION:
        return []
    x, weight, dilation = node.inputs[0], node.weight, node.dilation
    kept = [2 - step % 2 for step in dilation]
    filled = spread(weight, [step // part for step, part in zip(dilation, kept, strict=True)])
    candidates = [_like(node, x, filled, node.bias, corner_of(node), kept)]
    if node.stride == (1, 1):
        candidates += in_phases(node)
    axis = 0 if dilation[0] > WIDEST_DILATION else 1
    rest = [1 if a == axis else step for a, step in enumerate(dilation)]
    taps = np.split(weight, weight.shape[1 + axis], 1 + axis)
    corners = [
        [at + (tap * dilation[a] if a == axis else 0) for a, at in enumerate(corner_of(node))]
        for tap in range(len(taps))
    ]
    if node.groups == 1:
        length = (node.shape[1 + axis] - 1) * node.stride[axis] + 1
        shifts = [
            [(-c[axis], c[axis] + length - x.shape[1 + axis]) if a == 1 + axis else (0, 0) for a in range(4)]
            for c in corners
        ]
        stacked = build.concat([copied(build.pad(x, shift)) for shift in shifts], 3)
        corner = [0 if a == axis else at for a, at in enumerate(corner_of(node))]
        candidates.append(_like(node, stacked, np.concatenate(taps, 3), node.bias, corner, rest))
    elif 1 < len(taps) <= _MOST_SUMMED_TAPS:
        biases = [node.bias, *[None] * (len(taps) - 1)]
        candidates.append(
            like(node, total([_like(node, x, *each, rest) for each in zip(taps, biases, corners, strict=True)]))
        )
    return candidates


def _like(
    node: ops.Conv,
    x: Node,
    weight: np.ndarray,
    bias: np.ndarray | None,
    corner: list[int] | tuple[int, int],
    dilation: list[int],
) -> Node:
    return like(node, conv_at(x, weight, bias, corner, node.shape[1:3], node.stride, dilation, node.groups))
