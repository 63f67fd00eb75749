"""Division as a product with a reciprocal.

Identity: a / b = a * (1 / b).

Cause: the NPU cannot divide. TFLite leaves division on the CPU, and ExecuTorch always takes the reciprocal in int8.
"""

from difftest.ir import ops
from difftest.ir.build import binary, unary
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import like
from difftest.passes.base import Kind, rewrite
from difftest.quantise.widths import rescaled


@rewrite(Kind.LEGALISES, "divides with a table of reciprocals")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Div):
        return []
    dividend, divisor = node.inputs
    if isinstance(divisor, ops.Const):
        return [binary(ops.Mul, dividend, 1 / divisor.value)]
    return [like(node, binary(ops.Mul, dividend, unary(ops.Reciprocal, b))) for b in (divisor, rescaled(divisor, 16))]
