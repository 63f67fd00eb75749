"""Compute only the part of each tensor that some output depends on.

Identity: a slice of a result is the same operator on a slice of its operands; for a window, on its receptive field.

Cause: neither flow looks past a slice, so a network that reads one time step or one token computes all of them.
"""

from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._crop import cropped, plans_for, whole
from difftest.passes.base import Kind, rewrite


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[dict[Node, Node]]:
    if node is not graph.nodes[-1]:
        return []
    boxes = {output: whole(output) for output in graph.outputs if output.inputs}
    plans = plans_for(graph.nodes, boxes)
    return [] if all(plan[0] == whole(each) for each, plan in plans.items()) else [cropped(plans, boxes)]
