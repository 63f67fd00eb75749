"""Mirror or repeat the edges of a product's operands, and not those of the product.

Identity: such a pad only picks positions, so it commutes with elementwise arithmetic. An operand that is broadcast
along an axis needs no pad there.

Cause: each padded axis copies the whole tensor, and an outer product is far larger than its operands.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import moving
from difftest.passes.base import Kind, rewrite


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Pad) or node.mode == "constant" or graph.only_user(x := node.inputs[0]) is None:
        return []
    is_outer = isinstance(x, ops.Matmul) and x.inputs[0].shape[-1] == 1
    if not (is_outer or isinstance(x, ops.Arithmetic)) or sum(operand.size for operand in x.inputs) >= x.size:
        return []
    if any(isinstance(operand, ops.Const) for operand in x.inputs):
        return []
    kind = ops.Mul if is_outer else type(x)
    operands = [_padded(operand, node) for operand in x.inputs]
    choices = [operands]
    if all(operand.shape != node.shape for operand in operands):
        # The NPU broadcasts only one operand, and Vela tiles a single channel value by value.
        choices.append([_repeated(each, node) if each.shape == (*node.shape[:-1], 1) else each for each in operands])
    return [kind(choice).asking(x.request) for choice in dict.fromkeys(map(tuple, choices))]


def _padded(operand: Node, pad: ops.Pad) -> Node:
    axes = zip(pad.pads, operand.shape, pad.inputs[0].shape, strict=True)
    return build.pad(operand, [pair if size == whole else (0, 0) for pair, size, whole in axes], pad.mode)


def _repeated(x: Node, like: Node) -> Node:
    return moving(build.linear(x, np.ones((like.shape[-1], 1))))
