"""Spread each pixel's channels over two or three pixels, so that a kernel's taps fill the MAC array.

Identity: in channels-last order, one pixel of f C channels is f pixels of C channels, so the reshape is free. The
kernel becomes f times as wide, and so does its stride.

Cause: on up to 24 channels the array takes taps four at a time, so a 3 x 3 kernel pays for 12. As 3 x 6 on half the
channels it pays for 20 in place of 24.
"""

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import like
from difftest.passes.base import Kind, rewrite
from difftest.targets.legality import LONGEST_STRIDE
from difftest.targets.npu import DOT_PRODUCT


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Conv) or node.groups > 1 or node.dilation[1] > 1 or node.taps[1] == 1:
        return []
    batch, height, _, depth = node.inputs[0].shape
    parts = -(-depth // DOT_PRODUCT)
    if parts == 1 or depth % parts or parts * node.stride[1] > LONGEST_STRIDE or node.weight[0, ..., 0].size % 4 == 0:
        return []
    top, bottom, left, right = node.padding
    unfolded = build.reconv(
        node,
        build.reshape(node.inputs[0], (batch, height, -1, depth // parts)),
        weight=node.weight.reshape(*node.weight.shape[:2], -1, depth // parts),
        stride=(node.stride[0], parts * node.stride[1]),
        padding=(top, bottom, parts * left, parts * right),
    )
    return [like(node, unfolded).having(folded=True)]
