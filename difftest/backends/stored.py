"""How a program stores the tensors of a quantised graph."""

from dataclasses import replace

from difftest.ir import ops
from difftest.ir.encoding import Encoding
from difftest.ir.node import Node, Shape
from difftest.ir.windows import extent
from difftest.quantise.calibrate import Quantised
from difftest.records.schema import Io, Tensor
from difftest.targets.legality import LONGEST_STRIDE, is_primitive


def describe_io(model: Quantised) -> Io:
    def tensor(node: Node, permutation: Shape) -> Tensor:
        encoding = model.encodings.get(node)
        return {
            "shape": list(node.shape),
            "dtype": stored_dtype(model, node),
            "permutation": list(permutation),
            "scale": None if encoding is None else encoding.scale,
            "zero_point": None if encoding is None else stored_zero_point(model, node),
        }

    graph = model.graph
    return {
        "inputs": list(map(tensor, graph.inputs, graph.input_permutations)),
        "outputs": list(map(tensor, graph.outputs, graph.output_permutations)),
        "state": list(map(list, graph.states)),
    }


def is_unsigned(node: Node) -> bool:
    return (isinstance(node, ops.Input) and node.unsigned) or isinstance(node, ops.Unsigned)


def with_bytes_read_directly(model: Quantised) -> Quantised:
    """A uint8 input that one convolution alone reads is converted to 16 bits, which costs nothing.

    Vela takes a conversion into its reader only where the result has no zero point. The convolution then runs on the
    bytes themselves, and the wide tensor never exists.
    """
    graph, encodings = model.graph, dict(model.encodings)
    for source in filter(is_unsigned, graph.inputs):
        user = graph.only_user(source)
        view = user if isinstance(user, ops.Reshape) else source
        reader = graph.only_user(view)
        if isinstance(source, ops.Input) and source.is_converted_apart:
            continue
        if isinstance(reader, ops.Conv) and is_primitive(reader) and _reads_whole_image(reader):
            encodings[source] = encodings[view] = Encoding(encodings[source].scale, 0, 16)
    return replace(model, encodings=encodings)


def _reads_whole_image(conv: ops.Conv) -> bool:
    """Vela splits any other convolution, or puts a slice before it."""
    batch, *size, _ = conv.inputs[0].shape
    reaches = all(end >= length for end, length in zip(extent(conv, conv.padding[::2]), size, strict=True))
    return reaches and batch == conv.groups == 1 and max(conv.stride) <= LONGEST_STRIDE


def stored_zero_point(model: Quantised, node: Node) -> int:
    return model.encodings[node].zero_point + (128 if is_unsigned(node) else 0)


def byte_zero_points(model: Quantised, written: Quantised, node: Node) -> tuple[int, int]:
    """Before and after the conversion of a uint8 input. `written` is from `with_bytes_read_directly`."""
    return (stored_zero_point(model, node), 0) if written.encodings[node].bits == 16 else (0, -128)


def stored_dtype(model: Quantised, node: Node) -> str:
    if is_unsigned(node):
        return "uint8"
    if node in model.encodings:
        return f"int{model.encodings[node].bits}"
    return "int32" if is_npu_index(node) else node.dtype


def is_npu_index(node: Node) -> bool:
    if isinstance(node, ops.Reshape):
        return is_npu_index(node.inputs[0])
    return isinstance(node, ops.Argmax) and is_primitive(node)
