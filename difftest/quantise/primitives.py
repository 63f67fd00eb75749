"""The operators that ExecuTorch and Vela put on the NPU, correctly, as they stand. Passes rewrite the rest."""

import math

from difftest.graph.ir import Node
from difftest.graph.windows import is_depthwise, pool_padding, reach_of

LONGEST_AXIS = 65536
LONGEST_KERNEL = 64
LONGEST_POOL = 256
LONGEST_PADDED_AVERAGE = 8
LONGEST_STRIDE = 3
WIDEST_DILATION = 2
MOST_ARGMAX_CLASSES = 127
HIGHEST_RANK = 6

TABLES = frozenset(
    {"sigmoid", "tanh", "silu", "hardswish", "hardsigmoid", "gelu", "elu", "leaky_relu", "softplus", "erf"}
    | {"exp", "log", "rsqrt", "reciprocal", "pow", "sin", "cos", "floor", "ceil"}
)
ARITHMETIC = frozenset({"add", "sub", "mul"})
# These only pick among their inputs' values, so inputs and output share one scale and may saturate alike.
SELECTING = frozenset(
    {
        "reshape",
        "permute",
        "slice",
        "pad",
        "concat",
        "flip",
        "tile",
        "resize",
        "clamp",
        "max_pool",
        "maximum",
        "minimum",
    }
)


def is_primitive(node: Node) -> bool:
    if node.op in ("input", "const"):
        return True
    if (
        any(each.dtype != "float32" for each in node.inputs)
        or max(each.rank for each in (node, *node.inputs)) > HIGHEST_RANK
    ):
        return False
    x = node.inputs[0]
    match node.op:
        case "conv":
            return _is_primitive_conv(node)
        case "max_pool" | "avg_pool":
            return _is_primitive_pool(node)
        case "resize":
            factors = {node.shape[axis] / x.shape[axis] for axis in (1, 2)}
            return node["mode"] == "nearest" and x.shape[0] == 1 and factors in ({2}, {4}, {8}) and x.size > x.shape[3]
        case "matmul":
            return x.rank == 3 and x.shape[0] == node.inputs[1].shape[0]
        case "argmax":
            return x.rank == 3 and node["axes"] == (2,) and 1 < x.shape[2] <= MOST_ARGMAX_CLASSES
        case "slice":
            return set(node["steps"]) == {1}
        case "pad":
            return node["mode"] == "constant"
        case "flip":
            return x.rank == 4 and x.shape[0] == 1 and node["axes"] in ((1,), (2,))
        case "pow":
            return not node["exponent"].is_integer() or node["exponent"] < 0
    if node.op in ARITHMETIC or node.op in ("maximum", "minimum"):
        return any(operand.shape == node.shape for operand in node.inputs)
    return node.op in TABLES | SELECTING


def _is_primitive_conv(node: Node) -> bool:
    x, strided = node.inputs[0], max(node["stride"]) > LONGEST_STRIDE
    if max(reach_of(node)) > LONGEST_KERNEL or max(node["dilation"]) > WIDEST_DILATION:
        return False
    if any(side >= reach_of(node)[index // 2] for index, side in enumerate(node["padding"])):
        return False
    if is_depthwise(node) or x.shape[3] == 1:
        # Vela dies on a depthwise convolution with a long stride, and ExecuTorch takes one channel as depthwise.
        return not strided and max(x.shape) <= LONGEST_AXIS
    plain = not any(node["padding"]) and node["dilation"] == (1, 1)
    return node["groups"] == 1 and x.shape[3] <= LONGEST_AXIS and (plain or not strided)


def _is_primitive_pool(node: Node) -> bool:
    x, kernel = node.inputs[0], node["kernel"]
    if max(node["stride"]) > LONGEST_STRIDE or max(kernel) > LONGEST_POOL or max(x.shape) > LONGEST_AXIS:
        return False
    if node.op == "avg_pool":
        # Without padding to leave out, a convolution is always the more accurate way to average.
        return (
            any(node["padding"])
            and max(kernel) <= LONGEST_PADDED_AVERAGE
            and x.shape[0] == 1
            and bool(pool_padding(node))
        )
    return math.prod(kernel) <= LONGEST_AXIS and bool(pool_padding(node))
