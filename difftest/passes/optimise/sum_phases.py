"""Add a lateral layer to an enlarged image phase by phase, as the levels of a feature pyramid do.

Identity: a sum commutes with interleaving, and one phase of a pointwise layer's result is a strided layer.

Cause: the enlarged image is only a view of its phases, so it must be copied before the MAC array can add to it.
Each phase can be written straight beside the lateral layer's own.
"""

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes._linear import bias_of, is_pointwise
from difftest.passes._parts import before_clamps, clamped_like, conv_at, interleave, like
from difftest.passes._resize import Form, Phases
from difftest.passes.base import Kind, rewrite
from difftest.targets.legality import LONGEST_STRIDE


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Add) or node.request or node.rank != 4 or node.shape[0] > 1:
        return []
    if node.inputs[0] is node.inputs[1] or any(x.shape != node.shape for x in node.inputs):
        return []
    for enlarged, lateral in (node.inputs, node.inputs[::-1]):
        resize, layer = before_clamps(enlarged, graph), before_clamps(lateral, graph)
        if not isinstance(resize, ops.Resize) or not isinstance(layer, ops.Conv) or not is_pointwise(layer):
            continue
        phases = None if resize.align_corners else Phases.of(resize)
        if phases and 1 < max(len(phases.rows), len(phases.columns)) <= LONGEST_STRIDE:
            return [_summed(enlarged, lateral, layer, phases, form) for form in phases.forms]
    return []


def _summed(enlarged: Node, lateral: Node, layer: ops.Conv, phases: Phases, form: Form) -> Node:
    down, across = len(phases.rows), len(phases.columns)
    size = layer.shape[1] // down, layer.shape[2] // across
    weight = np.einsum("pw,oi->powi", np.eye(across, dtype=np.float32), layer.weight[:, 0, 0])
    weight, bias = weight.reshape(-1, 1, *weight.shape[2:]), np.tile(bias_of(layer), across)
    sums = []
    for row, phase in enumerate(phases.each_row((0, 0), size, form)):
        beside = like(layer, conv_at(layer.inputs[0], weight, bias, (row, 0), size, (down, across)))
        total = build.binary(ops.Add, clamped_like(enlarged, phase), clamped_like(lateral, beside))
        sums.append(total.asking(Request(by_convolution=True)))
    return interleave(sums, across)
