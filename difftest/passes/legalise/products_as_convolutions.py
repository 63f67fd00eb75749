"""Linear layers and matrix products in the shapes that the NPU multiplies best.

Identity: a linear layer is a 1x1 convolution over its rows. A product with a constant is a linear layer, and one with
a vector is an elementwise product and a sum.

Cause: Vela emulates a matrix product with two operators for every column, and ExecuTorch leaves a product with a
vector on the CPU.
"""

import math

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._parts import along, as_image, grid, like
from difftest.passes.base import Kind, rewrite
from difftest.quantise.widths import wide
from difftest.targets.legality import is_primitive

_MOST_COLUMNS = 16


@rewrite(Kind.LEGALISES, "runs a matrix product as a convolution")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if isinstance(node, ops.Linear):
        x, weight = node.inputs[0], node.weight
        rows = x.size // x.shape[-1]
        shapes = dict.fromkeys([as_image(x).shape, (1, *grid(rows), x.shape[-1]), (1, 1, rows, x.shape[-1])])
        convs = (build.conv(build.reshape(x, shape), weight[:, None, None], node.bias) for shape in shapes)
        return [build.reshape(like(node, conv), node.shape) for conv in convs]
    if not isinstance(node, ops.Matmul):
        return []
    a, b = node.inputs
    if isinstance(b, ops.Const) and math.prod(b.shape[:-2]) == 1:
        return [like(node, build.linear(a, b.value.reshape(b.shape[-2:]).T))]
    candidates = [] if is_primitive(node) else [_batched(node)]
    if isinstance(a, ops.Const) and math.prod(a.shape[:-2]) == 1:
        candidates.insert(0, along(b, b.rank - 2, lambda x: like(node, build.linear(x, a.value.reshape(a.shape[-2:])))))
        if node.request.bits == 16:  # The NPU's own product has only 8.
            return candidates[:1]
    if a.shape[-2] == 1:
        candidates.append(_summed(build.reshape(a, (*a.shape[:-2], -1, 1)), b, -2, node))
    elif b.shape[-1] == 1:
        candidates.append(_summed(a, build.reshape(b, (*b.shape[:-2], 1, -1)), -1, node))
    elif a.shape[-1] == 1:
        candidates.append(build.binary(ops.Mul, a, b))
    elif not is_primitive(node) or node.shape[-1] > node.shape[-2]:
        # Vela's cost grows with the number of columns, so the transposed product may be the cheaper one.
        swap = [*range(node.rank - 2), node.rank - 1, node.rank - 2]
        candidates.append(
            build.transpose(_batched(build.matmul(build.transpose(b, swap), build.transpose(a, swap))), swap)
        )
    if math.prod(b.shape[:-2]) == 1 < math.prod(a.shape[:-2]):
        candidates.append(_tiled(node))  # Vela fills its blocks better with a batch than with one long column of rows.
    if min(*a.shape[-2:], b.shape[-1]) > 1 and b.shape[-1] <= _MOST_COLUMNS and a.shape[:-2] == node.shape[:-2]:
        candidates.append(_by_columns(node))
    return candidates


def _by_columns(node: Node) -> Node:
    """As Vela does it, but with the rows in a shape that fills the NPU's blocks."""
    a, b = node.inputs
    if math.prod(b.shape[:-2]) == 1:
        rows, b = as_image(a), build.reshape(b, (1, 1, *b.shape[-2:]))
    else:
        b = build.tile(b, [*np.floor_divide(a.shape[:-2], b.shape[:-2]), 1, 1])
        rows, b = (build.reshape(x, (1, -1, *x.shape[-2:])) for x in (a, b))
    columns = build.transpose(b, (0, 1, 3, 2))
    terms = [wide(build.binary(ops.Mul, rows, build.narrow(columns, 2, at, 1))) for at in range(b.shape[3])]
    ones = np.ones((1, 1, 1, a.shape[-1]))
    return build.reshape(build.concat([build.conv(each, ones) for each in terms], 3), node.shape)


def _batched(node: Node) -> Node:
    a, b = node.inputs
    if math.prod(b.shape[:-2]) > 1:
        return _tiled(node)
    product = build.matmul(build.reshape(a, (1, -1, a.shape[-1])), build.reshape(b, (1, *b.shape[-2:])))
    return build.reshape(product, node.shape)


def _tiled(node: Node) -> Node:
    def stacked(x: Node) -> Node:
        full = build.tile(x, [*(np.array(node.shape[:-2], int) // np.array(x.shape[:-2], int)), 1, 1])
        return build.reshape(full, (-1, *x.shape[-2:]))

    return build.reshape(build.matmul(*map(stacked, node.inputs)), node.shape)


def _summed(a: Node, b: Node, axis: int, node: Node) -> Node:
    terms = build.binary(ops.Mul, a, b)
    return build.reshape(build.reduce(ops.Sum, wide(terms), [axis]) if terms.shape[axis] > 1 else terms, node.shape)
