"""Put a copy between a slice, pad or concatenation and an operator that Vela splits into several.

Identity: max(x, -inf) = x, and a batch is its samples one by one.

Cause: Vela 5.2.0 lets an operator read straight from a part of a larger tensor, or write straight into one, and loses
that place when it later splits the operator. It does so for a matrix product, a resize by 4 or 8, a depthwise
convolution with a multiplier, a transposed convolution, and a padded window on a batch. The values are wrong, or never
written. It does the same to an absolute value at the end of a chain. It also drops an output that is a reshape, when it
merges that with a transpose.
"""

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.ir.windows import extent
from difftest.passes._edges import fitted, reaching_the_edge
from difftest.passes._parts import copied
from difftest.passes.base import Kind, rewrite
from difftest.targets.capabilities import COMMON, Capabilities

_WINDOWS = ops.Conv | ops.Pool
_LARGEST_UNROLLED_BATCH = 8


@rewrite(Kind.AVOIDS, "keeps Vela from losing an operand's place in a larger tensor")
def PASS(node: Node, graph: Graph, capabilities: Capabilities = COMMON) -> list[Node]:
    if isinstance(node, ops.Concat | ops.Pad):
        unsafe = [_writes_badly(_under_reshape(x), capabilities) for x in node.inputs]
        return (
            [node.on(*(copied(x) if bad else x for x, bad in zip(node.inputs, unsafe, strict=True)))]
            if any(unsafe)
            else []
        )
    if isinstance(node, ops.Permute) and isinstance(node.inputs[0], ops.Reshape) and node.inputs[0] in graph.outputs:
        return [node.on(copied(node.inputs[0]))] if node.dtype == "float32" else []
    if not _reads_badly(node):
        return []
    operands = [_read_part(node)] if isinstance(node, _WINDOWS) else node.inputs
    if all(not isinstance(_under_reshape(x), ops.Slice) for x in operands):
        return []
    candidates = [fitted(node, *(copied(x) if isinstance(_under_reshape(x), ops.Slice) else x for x in operands))]
    if isinstance(node, ops.Conv) and not isinstance(_under_reshape(node.inputs[0]), ops.Slice):
        candidates += reaching_the_edge(node)
    if isinstance(node, _WINDOWS) and 1 < node.shape[0] <= _LARGEST_UNROLLED_BATCH:
        samples = [build.narrow(node.inputs[0], 0, index, 1) for index in range(node.shape[0])]
        candidates.append(build.concat([node.resized((1, *node.shape[1:]), sample) for sample in samples], 0))
    return candidates


def _under_reshape(x: Node) -> Node:
    return x.inputs[0] if isinstance(x, ops.Reshape) else x


def _has_multiplier(node: Node) -> bool:
    return isinstance(node, ops.Conv) and node.is_depthwise and node.shape[3] > node.groups


def _writes_badly(node: Node, capabilities: Capabilities) -> bool:
    if isinstance(node, ops.Abs):
        return capabilities.chains
    if isinstance(node, ops.Resize):
        return node.shape[0] > 1 if node.request.native else node.size > 4 * node.inputs[0].size
    return isinstance(node, ops.Matmul) or _has_multiplier(node)


def _reads_badly(node: Node) -> bool:
    return (
        isinstance(node, ops.Matmul | ops.Spread)
        or (isinstance(node, ops.Resize) and node.request.native and node.shape[0] > 1)
        or _has_multiplier(node)
        or (isinstance(node, _WINDOWS) and node.shape[0] > 1 and any(node.padding))
    )


def _read_part(node: ops.Windowed) -> Node:
    """TOSA has a slice wherever the last window stops short of the edge."""
    x = node.inputs[0]
    ends = map(min, extent(node, node.padding[::2]), x.shape[1:3])
    return build.window(x, [0] * 4, (x.shape[0], *ends, x.shape[3]))
