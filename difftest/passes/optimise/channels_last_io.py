"""Take and return tensors channels last, as a TFLite model does.

Identity: a transpose at the boundary is the same as asking the caller for the other layout.

Cause: the NPU works channels last, so ExecuTorch transposes every NCHW input and output on each inference.
"""

from difftest.ir.graph import Graph
from difftest.ir.layout import channels_last
from difftest.ir.node import Node
from difftest.passes.base import Kind, rewrite


@rewrite(Kind.FOLDS, "inputs and outputs are channels last, as in TFLite", always=True)
def PASS(node: Node, graph: Graph) -> list[Graph]:
    orders = (*graph.input_permutations, *graph.output_permutations)
    if node is not graph.nodes[-1] or any(list(order) != sorted(order) for order in orders):
        return []
    moved = channels_last(graph)
    return [] if (*moved.input_permutations, *moved.output_permutations) == orders else [moved]
