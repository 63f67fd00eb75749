"""Windows that stop short of their input's edge, for which TOSA needs a slice."""

import numpy as np

from difftest.ir import ops
from difftest.ir.node import Node
from difftest.ir.windows import extent
from difftest.targets.legality import is_primitive


def reaching_the_edge(node: ops.Conv) -> list[Node]:
    """With zero taps over the unread edge, there is no slice."""
    x = node.inputs[0]
    short = [max(size - end, 0) for size, end in zip(x.shape[1:3], extent(node, node.padding[::2]), strict=True)]
    taps = [-(-count // gap) for count, gap in zip(short, node.dilation, strict=True)]
    longer = fitted(node.having(weight=np.pad(node.weight, [(0, 0), (0, taps[0]), (0, taps[1]), (0, 0)])), x)
    return [longer] if any(taps) and is_primitive(longer) else []


def fitted(node: Node, *operands: Node) -> Node:
    if not isinstance(node, ops.Conv | ops.Pool):
        return node.on(*operands)
    starts = node.padding[::2]
    ends = [max(end - size, 0) for end, size in zip(extent(node, starts), operands[0].shape[1:3], strict=True)]
    return node.on(*operands).having(padding=(starts[0], ends[0], starts[1], ends[1]))
