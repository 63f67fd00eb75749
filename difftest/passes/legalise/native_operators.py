"""Keep a resize or a gather as it is, where the target has an operation for it.

Identity: nothing is computed in another way. A gather along any axis is one along the first, between two transposes.

Cause: the other passes build these operators from convolutions and products, which takes many times as long as the
NPU's own operation. They still compete with it, and win where they are measured to be cheaper.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.ir.resize_steps import fits_tosa
from difftest.passes.base import Kind, rewrite
from difftest.targets.capabilities import COMMON, Capabilities
from difftest.targets.legality import is_primitive

_NATIVE = Request(native=True)


@rewrite(Kind.LEGALISES, "uses the NPU's own operation")
def PASS(node: Node, graph: Graph, capabilities: Capabilities = COMMON) -> list[Node]:
    if node.request.native and is_primitive(node):
        return []
    if isinstance(node, ops.Resize) and capabilities.resizes and fits_tosa(node):
        return [node.asking(_NATIVE)]
    if isinstance(node, ops.Gather) and capabilities.gathers:
        return _gathered(node)
    return []


def _gathered(node: ops.Gather) -> list[Node]:
    (x, given), axis = node.inputs, node.axis
    indices = given.inputs[0] if isinstance(given, ops.Reshape) else given
    first = build.transpose(x, [axis, *range(axis), *range(axis + 1, x.rank)])
    rows = ops.Gather((build.reshape(first, (x.shape[axis], -1)), indices), axis=0, request=_NATIVE)
    if not is_primitive(rows):
        return []
    picked = build.reshape(rows, (indices.size, *first.shape[1:]))
    return [build.reshape(build.transpose(picked, np.insert(np.arange(1, x.rank), axis, 0).tolist()), node.shape)]
