"""Write functions that the NPU lacks with the tables and elementwise operators that it has.

Identity: |x| is a leaky ReLU of slope -1; sqrt(x) = x ** 0.5; x * x = x ** 2; a / b = a * (1 / b);
mish(x) = x * tanh(softplus(x)); sign(x) = ceil(c) + floor(c), with c = clamp(x, -0.5, 0.5).

Cause: ExecuTorch takes some of these through 32-bit rescales, decomposes others into comparisons, which the U55 does
not have, and divides by an int8 reciprocal.
"""

from difftest.graph import build
from difftest.graph.build import binary, unary
from difftest.graph.ir import Graph, Node
from difftest.passes._parts import copied, like
from difftest.passes.base import Kind, rewrite
from difftest.quantise.widths import rescaled


@rewrite(Kind.LOWERS, "uses a lookup table on the NPU")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not node.inputs or node.dtype != "float32":
        return []
    x = node.inputs[0]
    match node.op:
        case "abs":
            return [unary("leaky_relu", x, slope=-1.0)]
        case "sqrt":
            return [unary("pow", x, exponent=0.5)]
        case "mish":
            return [binary("mul", x, unary("tanh", unary("softplus", x)))]
        case "sign":
            near_zero = build.clamp(x, -0.5, 0.5)
            return [binary("add", unary("ceil", near_zero), unary("floor", near_zero))]
        case "mul" if x is node.inputs[1]:
            # A table keeps its input's width, so it can only stand in where that is the width asked for.
            same_width = x.hints.get("bits", 8) == node.hints.get("bits", 8)
            return [unary("pow", x, exponent=2.0)] * same_width + [node.on(x, copied(x))]
        case "div" if node.inputs[1].op == "const":
            return [binary("mul", x, 1 / node.inputs[1]["value"])]
        case "div":
            divisor = node.inputs[1]
            return [like(node, binary("mul", x, unary("reciprocal", b))) for b in (divisor, rescaled(divisor, 16))]
    return []
