"""Which tensors have 16 bits, with conversions wherever an operator needs its operands alike."""

from difftest.ir import build
from difftest.ir.graph import Graph, Node
from difftest.targets.legality import ARITHMETIC, TABLES, is_primitive, selects


def wide(node: Node) -> Node:
    """Ask for a 16-bit result. Only a convolution or arithmetic can change the width."""
    return node if node.op == "const" else node.hinted(bits=16)


def rescaled(x: Node, bits: int = 8) -> Node:
    """The same values in a scale and width of their own."""
    flat = x if x.rank <= 4 else build.reshape(x, (-1, *x.shape[-2:]))
    return build.reshape(build.binary("mul", flat, 1.0).hinted(bits=bits), x.shape)


def bits_of(graph: Graph) -> dict[Node, int]:
    """For a graph whose widths are matched."""
    bits: dict[Node, int] = {}
    for node in graph.nodes:
        bits[node] = _result_bits(node, [bits[operand] for operand in node.inputs if operand.op != "const"])
    for node in graph.nodes:
        if node.op == "const" and graph.users[node]:
            user = graph.users[node][0]
            bits[node] = max((bits[other] for other in user.inputs if other.op != "const"), default=8)
    return bits


def _result_bits(node: Node, operands: list[int]) -> int:
    if not node.inputs or not is_primitive(node):
        return 8
    if (node.op == "conv" and not selects(node)) or node.op in ARITHMETIC:
        return node.hints.get("bits", 8)
    return max(operands, default=8) if node.op in TABLES or selects(node) or node.op == "avg_pool" else 8


def match_widths(graph: Graph) -> Graph:
    """Also give each reader a constant of its own, and make the NPU write every output.

    An input that is only handed back needs no NPU, and stays as it is.
    """
    built: dict[Node, Node] = {}
    bits: dict[Node, int] = {}
    converted: dict[tuple[Node, int], Node] = {}

    def having(node: Node, width: int, reader: Node) -> Node:
        if node.op == "const":
            return node.on()
        if bits[node] != width and (node, width) not in converted:
            converted[node, width] = made = rescaled(node, width)
            made.origin, bits[made] = reader.origin, width
        return converted.get((node, width), node)

    for node in graph.nodes:
        operands = [built[operand] for operand in node.inputs]
        width = max((bits[operand] for operand in operands), default=8)
        if not is_primitive(node) or node.op in ("matmul", "argmax", "table", "abs") or node.hints.get("narrow"):
            width = 8
        matched = tuple(having(operand, width, node) for operand in operands)
        built[node] = node if matched == node.inputs else node.on(*matched)
        bits[built[node]] = _result_bits(node, [width])

    def is_only_viewed(source: Node) -> bool:
        return all(user.op == "reshape" or not is_primitive(user) for user in graph.users[source])

    def output(node: Node) -> Node:
        source = node.inputs[0] if node.op == "reshape" else node
        if node.op == "input" and not graph.users[node]:
            return node
        if source.op == "input" and node.dtype == "float32" and (node is source or is_only_viewed(source)):
            return rescaled(node)
        return having(node, 8, node)

    outputs = tuple(output(built[node]) for node in graph.outputs)
    return Graph(graph.inputs, outputs, graph.input_permutations, graph.output_permutations)
