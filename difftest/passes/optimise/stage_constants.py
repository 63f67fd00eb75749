"""Copy a broadcast constant into SRAM before it is used.

Identity: max(c, min(x, -inf)) = c, for any one value x. Reading x keeps the compilers from folding the copy away.

Cause: the NPU fetches a broadcast operand again for every position, and a constant lies in flash, which is slow and
slower still in short bursts. A mask or a positional table can then cost thirty times what the operator does.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import least_after
from difftest.passes.base import Kind, rewrite

_SMALLEST = 128


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Arithmetic | ops.Extremum) or node.size < _SMALLEST or node.dtype != "float32":
        return []
    constant, x = sorted(node.inputs, key=lambda operand: not isinstance(operand, ops.Const))
    if not isinstance(constant, ops.Const) or isinstance(x, ops.Const) or not 1 < constant.size < node.size:
        return []
    staged = build.reshape(build.binary(ops.Maximum, build.reshape(constant, [-1]), least_after(x)), constant.shape)
    whole = build.const(np.broadcast_to(constant.value, node.shape))
    return [
        node.on(*(candidate if operand is constant else operand for operand in node.inputs))
        for candidate in (staged, whole)
    ]
