"""Give elementwise operators and transposes the shape in which the NPU does them fastest.

Identity: an elementwise operator does not care about its shape, and axes that stay together in a transpose are one.

Cause: the NPU works on sixteen channels at a time and has no batch axis, so a short last axis leaves lanes idle, and
Vela makes one operation for every index of the axes beyond the last three. With a broadcast at rank 5 it can also
allocate too little memory for the result.
"""

import itertools
import math

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import divisors, grid
from difftest.passes.base import Kind, rewrite
from difftest.targets.capabilities import COMMON, Capabilities
from difftest.targets.legality import LANES, is_primitive

_SMALLEST = 128


@rewrite(Kind.LEGALISES, "brings an elementwise operator down to rank 4")
def PASS(node: Node, graph: Graph, capabilities: Capabilities = COMMON) -> list[Node]:
    if node.dtype != "float32" or (node.size < _SMALLEST and node.rank <= 4):
        return []
    if isinstance(node, ops.Permute):
        return _merged_transpose(node)
    if not isinstance(node, ops.Elementwise):
        return []
    if node.rank <= 4:
        is_packed = node.shape[-1] % LANES == 0 and math.prod(node.shape[:-3]) == 1
        is_chained = capabilities.chains and any(_starts_a_chain(x, graph) for x in node.inputs)
        if is_packed or is_chained or not is_primitive(node):
            return []
    # Neighbouring axes that every operand has in full, or lacks alike, are one axis.
    axes = [axis for axis, size in enumerate(node.shape) if size > 1]
    runs = [list(run) for _, run in itertools.groupby(axes, lambda a: [x.shape[a] > 1 for x in node.inputs])]
    merged = [[math.prod(x.shape[axis] for axis in run) for run in runs] for x in (node, *node.inputs)]
    layouts = [[(1,) * (4 - len(runs)) + tuple(shape) for shape in merged]]
    if len(runs) == 1:
        depths = [d for d in divisors(node.size) if LANES <= d <= 16 * LANES]
        for depth in sorted(depths, key=lambda d: (-d % LANES / d, d))[:1]:
            layouts.insert(0, [(1, *grid(node.size // depth), depth) if size > 1 else (1,) * 4 for [size] in merged])
    return [
        build.reshape(node.resized(shape, *map(build.reshape, node.inputs, operands)), node.shape)
        for shape, *operands in layouts
        if shape != node.shape and len(shape) == 4
    ]


def _starts_a_chain(x: Node, graph: Graph) -> bool:
    """Vela runs a chain in its first operation's shape, but sizes its result by the last one's, which may be less."""
    return isinstance(x, ops.Slice | ops.Elementwise) and graph.only_user(x) is not None and x.shape[-1] % LANES > 0


def _merged_transpose(node: ops.Permute) -> list[Node]:
    x = node.inputs[0]
    real = [axis for axis, size in enumerate(x.shape) if size > 1]
    order = [real.index(axis) for axis in node.order if axis in real]
    runs = [[axis for _, axis in run] for _, run in itertools.groupby(enumerate(order), lambda pair: pair[1] - pair[0])]
    if len(runs) == node.rank:
        return []
    stored = sorted(runs)
    merged = build.reshape(x, [math.prod(x.shape[real[axis]] for axis in run) for run in stored])
    return [build.reshape(build.permute(merged, [stored.index(run) for run in runs]), node.shape)]
