"""Whether a model's state is computed from its own past, or only holds recent values for a while."""

import networkx

from difftest.ir import ops
from difftest.ir.graph import Graph


def has_feedback(graph: Graph) -> bool:
    """Errors add up in such a state. In a cache, which is only shifted, each is forgotten after some steps."""
    flows = networkx.DiGraph([(operand, node) for node in graph.nodes for operand in node.inputs])
    flows.add_edges_from((graph.outputs[result], graph.inputs[state]) for state, result in graph.states)
    loops = [nodes for nodes in networkx.strongly_connected_components(flows) if len(nodes) > 1]
    return any(not isinstance(node, ops.Input | ops.Selecting) for nodes in loops for node in nodes)
