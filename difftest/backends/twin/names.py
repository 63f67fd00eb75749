"""How a tensor's name in the .tflite leads back to the user's module."""

import re

from difftest.backends.twin.idioms import respell
from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Origin

_SCOPE = re.compile(r"\bnode(\d+)/")
_OUTPUT = re.compile(r"Identity(?:_(\d+))?")
_WEIGHTED_IN_VELA = {"Conv2D", "DepthwiseConv2D", "TransposeConv2D", "FullyConnected"}
_WEIGHTED_IN_TFLITE = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"}


def scope(index: int) -> str:
    """The name scope of a node, by its place in the respelled graph."""
    return f"node{index}"


class Origins:
    """Looks up the tensors of the twin of `graph`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = respell(graph)

    def of(self, tensor: str, op: str = "") -> Origin:
        """The origin of the operator `op`, in Vela's or TFLite's spelling, that writes `tensor`."""
        nodes = [self._graph.nodes[int(index)] for index in _SCOPE.findall(tensor)]  # Fusing joins the names.
        if not nodes and (output := _OUTPUT.match(tensor)):
            nodes = [self._graph.outputs[min(int(output[1] or 0), len(self._graph.outputs) - 1)]]
        if op in _WEIGHTED_IN_VELA | _WEIGHTED_IN_TFLITE:
            nodes = [head for head in map(_head, nodes) if isinstance(head, ops.Weighted)] or nodes
        return nodes[0].origin if nodes else Origin()


def _head(node: Node) -> Node:
    """A fused group's tensor is named after its last member, but the layer with the weights does the work."""
    head = node
    while isinstance(head, ops.Clamp | ops.Affine | ops.Reshape | ops.Arithmetic):
        variable = [operand for operand in head.inputs if not isinstance(operand, ops.Const)]
        if len(variable) != 1:
            break
        head = variable[0]
    return head
