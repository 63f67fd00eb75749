"""A softmax over two classes as a sigmoid of their difference, which the layer before it can compute.

Identity: softmax(a, b) = (sigmoid(a - b), sigmoid(b - a)).

Cause: in general a softmax is a maximum, a difference, two tables, a sum and a product. The NPU applies one table as it
writes a layer's result.
"""

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._linear import bias_of, unrounded
from difftest.passes._parts import like
from difftest.passes.base import Kind, rewrite


@rewrite(Kind.SPEEDS, rounds_anew=True)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Softmax) or node.shape[-1] != 2:
        return []
    layer = unrounded(node.inputs[0], graph)
    if isinstance(layer, ops.Reshape) and graph.only_user(layer):
        layer = unrounded(layer.inputs[0], graph)
    if not isinstance(layer, ops.Conv | ops.Linear) or layer.shape[-1] != 2 or not graph.only_user(layer):
        return []
    if layer.request.selects or (isinstance(layer, ops.Conv) and layer.groups > 1):
        return []
    bias = bias_of(layer)
    margins = layer.having(weight=layer.weight - layer.weight[::-1], bias=bias - bias[::-1])
    return [build.reshape(like(node, build.unary(ops.Sigmoid, margins)), node.shape)]
