"""Let a folded layer compute the filling that the next one needs.

Identity: where every result that reads a pad is cropped away, the pad may hold any values, such as further results of
the layer before.

Cause: `fold_dilation` pads a row to whole phases and crops its result, and Vela copies a crop into a pad.
"""

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import conv_at, corner_of, like
from difftest.passes.base import Kind, rewrite


@rewrite(Kind.SPEEDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if not _is_head(node) or (conv := _folded(node.inputs[0], graph)) is None:
        return []
    rows = conv.inputs[0]
    if not isinstance(rows, ops.Reshape) or not isinstance(pad := rows.inputs[0], ops.Pad):
        return []
    (batch, height, width, channels), x = rows.shape, pad.inputs[0]
    if pad.shape != (batch, 1, height * width, channels) or pad.size - x.size != batch * pad.pads[2][1] * channels:
        return []
    is_down_columns = conv.stride == (1, 1) and conv.taps[1] == 1 and conv.shape[2] == width
    if not is_down_columns or node.shape[2] + (conv.reach[0] - 1 - conv.padding[0]) * width > x.shape[2]:
        return []
    if (longer := _longer(x, pad.shape[2], graph)) is None:
        return []
    return [node.on(node.inputs[0].on(conv.on(build.reshape(longer, rows.shape))))]


def _is_head(x: Node) -> bool:
    """The start of a row, with all its channels."""
    if not isinstance(x, ops.Slice) or x.rank != 4 or any(x.starts) or max(x.steps) > 1:
        return False
    return x.shape == (x.inputs[0].shape[0], 1, x.shape[2], x.inputs[0].shape[3]) and x.inputs[0].shape[1] == 1


def _folded(row: Node, graph: Graph) -> ops.Conv | None:
    """The convolution whose result is read only as this row."""
    if not isinstance(row, ops.Reshape) or not isinstance(conv := row.inputs[0], ops.Conv):
        return None
    is_row = row.shape == (conv.shape[0], 1, conv.shape[1] * conv.shape[2], conv.shape[3])
    return conv if is_row and graph.only_user(row) and graph.only_user(conv) else None


def _longer(x: Node, length: int, graph: Graph) -> Node | None:
    shape = (x.shape[0], 1, length, x.shape[3])
    if graph.only_user(x) is None:
        return None
    if isinstance(x, ops.Clamp | ops.Lookup):
        return (inner := _longer(x.inputs[0], length, graph)) and x.resized(shape, inner)
    conv = _folded(x.inputs[0] if _is_head(x) else x, graph)
    if conv is None or length % conv.shape[2]:
        return None
    geometry = corner_of(conv), (length // conv.shape[2], conv.shape[2]), conv.stride, conv.dilation, conv.groups
    taller = like(conv, conv_at(conv.inputs[0], conv.weight, conv.bias, *geometry))
    taller.origin = conv.origin
    return build.reshape(taller, shape)
