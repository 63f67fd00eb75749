"""Have a layer write the repeated border of its own result.

Identity: a repeated row or column of a convolution's result is the same convolution at that row or column. A
pointwise layer keeps a border that its input has, so the layer before it can write the other one.

Cause: a border is otherwise joined on by copying the whole image, once for its rows and once for its columns.
"""

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._linear import is_pointwise
from difftest.passes._parts import before_clamps, clamped_like, conv_at, corner_of, like
from difftest.passes.base import Kind, rewrite

_WIDEST = 2


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not isinstance(node, ops.Pad) or node.mode != "replicate" or node.rank != 4:
        return []
    x, pads = node.inputs[0], dict(enumerate(node.pads))
    if not isinstance(layer := before_clamps(x, graph), ops.Conv):
        return []

    def rest(made: Node, *done: int) -> Node:
        return build.pad(made, [(0, 0) if axis in done else pair for axis, pair in pads.items()], "replicate")

    axes = [axis for axis in (1, 2) if min(pads[axis]) >= 0 and 0 < max(pads[axis]) <= _WIDEST]
    candidates = [rest(_bordered(x, layer, axis, pads[axis]), axis) for axis in axes]
    earlier = before_clamps(layer.inputs[0], graph)
    if len(axes) == 2 and is_pointwise(layer) and isinstance(earlier, ops.Conv):
        taller = build.reconv(layer, _bordered(layer.inputs[0], earlier, 1, pads[1]))
        candidates.append(rest(_bordered(x, taller, 2, pads[2]), 1, 2))
    return candidates


def _bordered(x: Node, layer: ops.Conv, axis: int, pads: tuple[int, int]) -> Node:
    """`layer` with a border along one axis, and then the clamps that `x` ends in."""
    firsts = [_line(layer, axis, 0) for _ in range(pads[0])]
    lasts = [_line(layer, axis, layer.shape[axis] - 1) for _ in range(pads[1])]
    return clamped_like(x, build.concat([*firsts, layer, *lasts], axis))


def _line(layer: ops.Conv, axis: int, at: int) -> Node:
    corner, size = list(corner_of(layer)), list(layer.shape[1:3])
    corner[axis - 1] += at * layer.stride[axis - 1]
    size[axis - 1] = 1
    steps = layer.stride, layer.dilation, layer.groups
    return like(layer, conv_at(layer.inputs[0], layer.weight, layer.bias, corner, size, *steps))
