"""Let an elementwise operator overwrite its operand.

Identity: reshape(f(a, b)) = f(reshape(a), reshape(b)), and max(y, min(x, -inf)) = y for any one value x.

Cause: Vela reuses an operand's memory only for a result of the same shape and format, so a reshape after the operator
costs a whole tensor of SRAM. So does a convolution or a pool after an operator on the model's inputs: it has the result
stored in blocks of 16 channels, unless something else reads a part of it.
"""

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Shape
from difftest.passes._parts import least_after, operand_shapes
from difftest.passes.base import Kind, rewrite
from difftest.targets.legality import is_primitive

_SMALLEST = 256
_LONGEST_CHAIN = 4


@rewrite(Kind.SPEEDS, "lets an elementwise operator overwrite its operand")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Reshape | ops.Conv | ops.Pool) or node.inputs[0].size < _SMALLEST:
        return []
    x = node.inputs[0]
    last = x.inputs[0] if isinstance(x, ops.Reshape) and graph.only_user(x) else x
    shape = node.shape if isinstance(node, ops.Reshape) else x.shape
    if not _is_movable(last, shape, graph):
        return []
    moved = _moved(last, shape, graph)
    if isinstance(node, ops.Reshape):
        return [moved] if is_primitive(moved) else []
    on_inputs = any(
        isinstance(each.inputs[0] if isinstance(each, ops.Reshape) else each, ops.Input) for each in last.inputs
    )
    least = least_after(moved, node.request.bits or 8)  # Converted to another width, it would no longer be the least.
    return [build.binary(ops.Maximum, node.on(moved), least)] if on_inputs else []


def _is_movable(x: Node, shape: Shape, graph: Graph) -> bool:
    is_elementwise = isinstance(x, ops.Elementwise) and x.dtype == "float32"
    return is_elementwise and graph.only_user(x) is not None and operand_shapes(x, shape) is not None


def _moved(x: Node, shape: Shape, graph: Graph, depth: int = _LONGEST_CHAIN) -> Node:
    if not depth or not _is_movable(x, shape, graph):
        return build.reshape(x, shape)
    shapes = dict(zip(x.inputs, operand_shapes(x, shape) or (), strict=True))
    operands = {operand: _moved(operand, own, graph, depth - 1) for operand, own in shapes.items()}
    return x.resized(shape, *(operands[operand] for operand in x.inputs))
