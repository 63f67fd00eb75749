"""Which tensors have 16 bits, with conversions wherever an operator needs its operands alike."""

from dataclasses import replace

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.targets.legality import is_primitive, selects


def wide(node: Node) -> Node:
    """Ask for a 16-bit result. Only a convolution or arithmetic can change the width."""
    return node if isinstance(node, ops.Const) else node.asking(Request(bits=16))


def rescaled(x: Node, bits: int = 8) -> Node:
    """The same values in a scale and width of their own."""
    flat = x if x.rank <= 4 else build.reshape(x, (-1, *x.shape[-2:]))
    return build.reshape(build.binary(ops.Mul, flat, 1.0).asking(Request(bits=bits)), x.shape)


def sets_width(node: Node) -> bool:
    return (isinstance(node, ops.Conv) and not selects(node)) or isinstance(node, ops.Arithmetic | ops.Standardise)


def reads_narrow(node: Node) -> bool:
    """A table of steps is interpolated only where it asks to be, since it may have a jump."""
    if isinstance(node, ops.Table):
        return node.request.bits != 16
    return not is_primitive(node) or isinstance(node, ops.Matmul | ops.Argmax | ops.Abs) or node.request.narrow


def bits_of(graph: Graph) -> dict[Node, int]:
    """For a graph whose widths are matched."""
    bits: dict[Node, int] = {}
    for node in graph.nodes:
        bits[node] = _result_bits(
            node, [bits[operand] for operand in node.inputs if not isinstance(operand, ops.Const)]
        )
    for node in graph.nodes:
        if isinstance(node, ops.Const) and graph.users[node]:
            user = graph.users[node][0]
            bits[node] = max((bits[other] for other in user.inputs if not isinstance(other, ops.Const)), default=8)
    return bits


def _result_bits(node: Node, operands: list[int]) -> int:
    if isinstance(node, ops.Input):
        return node.request.bits or 8
    if not node.inputs or not is_primitive(node):
        return 8
    if sets_width(node):
        return node.request.bits or 8
    return (
        max(operands, default=8)
        if isinstance(node, ops.Lookup) or selects(node) or isinstance(node, ops.AvgPool)
        else 8
    )


def match_widths(graph: Graph) -> Graph:
    """Also give each reader a constant of its own, and make the NPU write every output.

    An input that is only handed back needs no NPU, and stays as it is.
    """
    built: dict[Node, Node] = {}
    bits: dict[Node, int] = {}
    converted: dict[tuple[Node, int], Node] = {}

    def having(node: Node, width: int, reader: Node) -> Node:
        if isinstance(node, ops.Const):
            return node.on()
        if bits[node] != width and (node, width) not in converted:
            converted[node, width] = made = rescaled(node, width)
            made.origin, bits[made] = reader.origin, width
        return converted.get((node, width), node)

    for node in graph.nodes:
        operands = [built[operand] for operand in node.inputs]
        width = 8 if reads_narrow(node) else max((bits[operand] for operand in operands), default=8)
        matched = tuple(having(operand, width, node) for operand in operands)
        built[node] = node if matched == node.inputs else replace(node, inputs=matched)
        bits[built[node]] = _result_bits(node, [width])

    def is_only_viewed(source: Node) -> bool:
        return all(isinstance(user, ops.Reshape) or not is_primitive(user) for user in graph.users[source])

    def output(node: Node, width: int) -> Node:
        source = node.inputs[0] if isinstance(node, ops.Reshape) else node
        if isinstance(node, ops.Input) and not graph.users[node]:
            return node
        if isinstance(source, ops.Input) and node.dtype == "float32" and (node is source or is_only_viewed(source)):
            return rescaled(node, width)
        return having(node, width, node)

    widths = {index: bits[built[graph.outputs[index]]] for index in graph.wide_outputs}
    widths |= {result: bits[graph.inputs[state]] for state, result in graph.states}
    return replace(graph, outputs=tuple(output(built[x], widths.get(i, 8)) for i, x in enumerate(graph.outputs)))
