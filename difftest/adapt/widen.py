"""Give chosen tensors 16 bits, inputs and outputs among them.

Identity: none is needed; only encodings change.

Cause: a few tensors of a wide range, or with unlike quantities side by side, can set the accuracy of a whole model.
The NPU reads 16 bits at half the speed, so the search widens the fewest that reach the bound.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.quantise.calibrate import Quantised
from difftest.quantise.groups import groups_of
from difftest.quantise.widths import reads_narrow, sets_width
from difftest.targets.legality import is_primitive

_JUMPS = ops.Comparison | ops.Floor | ops.Ceil | ops.Sign
_MACS_A_VALUE = 64  # about what the array does while one more byte is written and read


@dataclass(frozen=True, eq=False)
class Choice:
    """Tensors that share an encoding, and so widen together."""

    nodes: list[Node]
    outputs: list[int]
    noise: float  # that they give at the outputs
    work: int  # in MACs, roughly what widening them adds


def choices(model: Quantised, noise: Mapping[Node, float], ports: bool) -> list[Choice]:
    """Without `ports`, the inputs and outputs keep their 8 bits."""
    graph, found = model.graph, []
    for group in groups_of(graph):
        nodes = [node for node in group.members if not isinstance(node, ops.Const)]
        outputs = [index for index, node in enumerate(graph.outputs) if node in nodes]
        is_port = outputs or any(isinstance(node, ops.Input) for node in nodes)
        readers = [reader for each in group.read.values() for reader in each]
        if group.bits > 8 or not nodes or any(node.request.encoding for node in nodes) or (is_port and not ports):
            continue
        if all(reader is not None and reads_narrow(reader) and not _is_smooth(reader) for reader in readers):
            continue
        macs = sum(each.size * each.weight[0].size for each in readers if isinstance(each, ops.Conv))
        work = macs + _MACS_A_VALUE * (sum(node.size for node in group.read) + 64)
        found.append(Choice(nodes, outputs, sum(noise.get(node, 0.0) for node in nodes), work))
    return found


def widened(graph: Graph, chosen: Collection[Choice], ports: bool = True) -> Graph:
    """`chosen` come from the quantised form of `graph`."""
    wanted = {node.identity for each in chosen for node in each.nodes}
    outputs = frozenset(index for each in chosen for index in each.outputs)
    wanted |= {graph.outputs[index].identity for index in outputs}
    asked = set()
    for node in reversed(graph.nodes):
        if node.identity not in wanted or not is_primitive(node) or node.request.encoding:
            continue
        if sets_width(node) or _is_smooth(node) or (isinstance(node, ops.Input) and ports):
            asked.add(node.identity)
        # Any other operator gives the width that it reads.
        if not sets_width(node) and (_is_smooth(node) or not reads_narrow(node)):
            wanted |= {operand.identity for operand in node.inputs}

    def asking(node: Node) -> Node:
        is_asked = node.identity in asked and node.request.bits != 32
        return replace(node, request=node.request | Request(bits=16)) if is_asked else node

    return replace(graph.rebuilt(asking), wide_outputs=graph.wide_outputs | outputs)


def _is_smooth(node: Node) -> bool:
    return isinstance(node, ops.Table) and not any(isinstance(step, _JUMPS) for step in node.steps)
