"""Which tensors have 16 bits, with conversions wherever an operator needs its operands alike."""

from dataclasses import replace

from difftest.ir import build, ops
from difftest.ir.encoding import Encoding
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.quantise.joins import unshared_joins
from difftest.targets.legality import averages, is_primitive, selects

_NARROW = ops.Matmul | ops.Argmax | ops.Abs | ops.Gather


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
    if isinstance(node, ops.Table | ops.FloatEnd):
        return node.request.bits != 16
    return not is_primitive(node) or isinstance(node, _NARROW) or node.request.narrow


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
    if isinstance(node, ops.Input | ops.FloatEnd):
        return node.request.bits or 8
    if not node.inputs or not is_primitive(node):
        return 8
    if sets_width(node):
        return node.request.bits or 8
    return max(operands, default=8) if isinstance(node, ops.Lookup) or _shares(node) else 8


def _with_given_encodings(graph: Graph) -> Graph:
    """Whatever the passes did, the tensor at a clamp that brings an encoding can take it, and no other has to."""
    if not any(isinstance(node, ops.Clamp) and node.request.encoding for node in graph.nodes):
        return graph
    wanted = set[Node]()
    for node in reversed(graph.nodes):
        given = node.request.encoding
        if (given.bits == 16 if given else node in wanted) and (_shares(node) or isinstance(node, ops.Lookup)):
            wanted.update(node.inputs)
    originals, grids = iter(graph.nodes), dict[Node, set[Encoding]]()
    unshared = set(unshared_joins(graph).values())

    def apart(node: Node) -> Node:
        original, given = next(originals), node.request.encoding
        if original in wanted and (sets_width(node) or isinstance(node, ops.Table)) and not node.request.bits:
            node = replace(node, request=node.request | Request(bits=16))
        shares = _shares(node) and original not in unshared
        held = {grid for x in node.inputs for grid in grids.get(x, ())} if shares else set()
        if given and isinstance(node, ops.Clamp):
            is_read_unrounded = not held and len(graph.users[original.inputs[0]]) > 1
            if held - {given} or is_read_unrounded:
                node = replace(node, inputs=(_copy(node.inputs[0], given.bits, node),))
        elif len(held) > 1:
            bits, held = max(each.bits for each in held), set()
            node = replace(node, inputs=tuple(_copy(x, bits, node) if grids.get(x) else x for x in node.inputs))
        grids[node] = {given} if given else held
        return node

    return graph.rebuilt(apart)


def _shares(node: Node) -> bool:
    return selects(node) or averages(node)


def _copy(x: Node, bits: int, reader: Node) -> Node:
    made = rescaled(x, bits)
    made.origin = reader.origin
    return made


def match_widths(graph: Graph) -> Graph:
    """Also give each reader a constant of its own, and make the NPU write every output.

    An input that is only handed back needs no NPU, and stays as it is.
    """
    graph = _with_given_encodings(graph)
    built: dict[Node, Node] = {}
    bits: dict[Node, int] = {}
    converted: dict[tuple[Node, int], Node] = {}

    def having(node: Node, width: int, reader: Node) -> Node:
        if isinstance(node, ops.Const):
            return node.on()
        if bits[node] != width and (node, width) not in converted:
            converted[node, width] = _copy(node, width, reader)
            bits[converted[node, width]] = width
        return converted.get((node, width), node)

    for node in graph.nodes:
        operands = [built[operand] for operand in node.inputs]
        width = 8 if reads_narrow(node) else max((bits[operand] for operand in operands), default=8)
        if isinstance(node, ops.Clamp) and node.request.encoding:
            width = node.request.encoding.bits
        matched = tuple(having(operand, width, node) for operand in operands)
        built[node] = node if matched == node.inputs else replace(node, inputs=matched)
        bits[built[node]] = _result_bits(node, [width])

    def is_only_viewed(source: Node) -> bool:
        return all(isinstance(user, ops.Reshape) or not is_primitive(user) for user in graph.users[source])

    def written(node: Node, width: int) -> Node:
        source = node.inputs[0] if isinstance(node, ops.Reshape) else node
        if (isinstance(node, ops.Input) and not graph.users[node]) or isinstance(node, ops.FloatEnd):
            return node
        if isinstance(source, ops.Input) and node.dtype == "float32" and (node is source or is_only_viewed(source)):
            return rescaled(node, width).asking(Request(encoding=source.request.encoding))
        return having(node, width, node)

    def output(index: int, node: Node) -> Node:
        node = written(node, widths.get(index, 8))
        is_unsigned = index in graph.unsigned_outputs and not isinstance(node, ops.Unsigned | ops.Input)
        return ops.Unsigned((node,), origin=node.origin) if is_unsigned else node

    widths = {index: bits[built[graph.outputs[index]]] for index in graph.wide_outputs}
    widths |= {result: bits[graph.inputs[state]] for state, result in graph.states}
    return replace(graph, outputs=tuple(output(i, built[x]) for i, x in enumerate(graph.outputs)))
