"""Take masks, counts, positions and token numbers as the integers that they are, and give truth values so.

Identity: an integer is a real value with a scale of 1, a boolean is such a value above a half, and an embedding is
a linear layer on the one-hot form of its index. A division rounds down if half its divisor is taken off first.

Cause: both flows leave the cast, the comparison, the arithmetic or the gather on the CPU. A `uint8` or `int16` input
keeps its type and its bytes. Any other becomes `int8`, or `int16` if its values need that. Arithmetic stays on the CPU
unless its results are within half of 16 bits' range on the samples. Where the target can gather, an input that only
picks rows becomes `int32`.
"""

from collections.abc import Sequence
from dataclasses import replace

import networkx
import numpy as np
import torch

from difftest.adapt import _whole_numbers as numbers
from difftest.adapt._whole_numbers import NoRealForm
from difftest.ir import build, ops
from difftest.ir.encoding import Encoding
from difftest.ir.evaluate import apply_to_each, run
from difftest.ir.graph import Graph, ancestors
from difftest.ir.node import Node, Origin, Request
from difftest.numerics.score import score
from difftest.quantise.given import whole
from difftest.quantise.widths import rescaled
from difftest.targets.npu import Npu

_MOVES = ops.Reshape | ops.Permute | ops.Slice | ops.Tile | ops.Flip
_MOST_COMPUTED = 1 << 14  # Other data may reach twice as far as the samples.
_CHECKED_SAMPLES, _EXACT_DB = 8, 80.0
Spans = dict[Node, tuple[float, float]]


def with_integer_inputs(graph: Graph, inputs: Sequence[np.ndarray]) -> Graph:
    """`graph` itself, if it has no such tensor."""
    masks = {node for node, values in zip(graph.inputs, inputs, strict=True) if _is_mask(node, values, graph)}
    real, spans = set(masks), _spans(graph, inputs)
    few = [array[:_CHECKED_SAMPLES] for array in inputs]
    for group in _groups(graph):
        if _fits(group, spans, graph):
            try:
                trial = _Rewriter(graph, real | group, spans).rewritten()
            except NoRealForm:
                continue
            # Narrow integers wrap round, where reals do not.
            given = [array.astype(node.dtype) for array, node in zip(few, trial.inputs, strict=True)]
            if score(run(graph, few), run(trial, given)).sqnr_db >= _EXACT_DB:
                real |= group
    return _Rewriter(graph, real, spans).rewritten() if real or any(map(_is_test, graph.outputs)) else graph


def with_32_bit_indices(graph: Graph) -> Graph:
    """For a target that gathers: an input that only picks rows stays an integer, in the type that the NPU reads."""

    def only_picks(node: Node) -> bool:
        users = graph.users[node]
        fits = (only_picks(x) if isinstance(x, ops.Reshape) else _picks_by(x, node) for x in users)
        return bool(users) and node not in graph.outputs and all(fits)

    indices = {node.identity for node in graph.inputs if node.dtype in ("int32", "int64") and only_picks(node)}

    def narrowed(node: Node) -> Node:
        if node.identity in indices:
            return replace(node, dtype="int32", request=Request(native=True))
        return replace(node, dtype=node.inputs[0].dtype) if isinstance(node, ops.Reshape) else node

    return graph.rebuilt(narrowed) if indices else graph


def with_bytes_converted(graph: Graph, npu: Npu) -> Graph:
    """For a target on which Vela cannot compile a convolution that reads uint8."""

    def converted(node: Node) -> Node:
        return node.having(is_converted_apart=True) if isinstance(node, ops.Input) and node.unsigned else node

    return graph.rebuilt(converted) if npu.vela_crashes_on_bytes else graph


def _picks_by(node: Node, indices: Node) -> bool:
    return isinstance(node, ops.Gather) and node.inputs[1] is indices and node.dtype == "float32"


def _is_integer(node: Node) -> bool:
    source = node.inputs[0] if isinstance(node, ops.Reshape) else node
    return "int" in node.dtype and not isinstance(node, ops.Const) and not source.request.native


def _is_test(node: Node) -> bool:
    if isinstance(node, _MOVES | ops.Concat):
        return all(map(_is_test, node.inputs))
    return isinstance(node, ops.Comparison)


def _spans(graph: Graph, inputs: Sequence[np.ndarray]) -> Spans:
    spans: Spans = {}

    def observe(node: Node, operands: Sequence[torch.Tensor]) -> torch.Tensor:
        value = apply_to_each(node, operands)
        if _is_integer(node):
            spans[node] = float(value.min()), float(value.max())
        return value

    if integers := list(filter(_is_integer, graph.nodes)):
        run(Graph.of(graph.inputs, integers), inputs, observe)
    return spans


def _groups(graph: Graph) -> list[set[Node]]:
    """Integer tensors that are computed from one another become real together, or not at all."""
    links = networkx.Graph()
    for node in filter(_is_integer, graph.nodes):
        links.add_edges_from((node, x) for x in (node, *node.inputs) if _is_integer(x))
    links.add_edges_from(pair for a, b in graph.states if _is_integer((pair := (graph.inputs[a], graph.outputs[b]))[0]))
    return list(networkx.connected_components(links))


def _fits(group: set[Node], spans: Spans, graph: Graph) -> bool:
    """An index that is only handed back has a pass of its own."""
    is_read = any(user not in group for node in group for user in graph.users[node])
    computes = any(isinstance(node, ops.Opaque) for node in group)
    limits = {node: 1 << 15 if isinstance(node, ops.Input | _MOVES) else _MOST_COMPUTED for node in group}
    return (is_read or computes) and all(-limits[x] <= spans[x][0] <= spans[x][1] < limits[x] for x in group)


def _readers(node: Node, graph: Graph) -> list[Node | None]:
    found: list[Node | None] = [None] if node in graph.outputs else []
    for user in graph.users[node]:
        found += _readers(user, graph) if isinstance(user, _MOVES) else [user]
    return found


def _is_mask(node: Node, values: np.ndarray, graph: Graph) -> bool:
    if node.request or not (readers := _readers(node, graph)):
        return False
    if node.dtype == "float32":  # A mask that is tested for equality needs its values exact.
        return all(isinstance(each, ops.Eq | ops.Ne) for each in readers) and bool(np.isin(values, (0, 1)).all())
    return node.dtype == "bool" and all(isinstance(x, ops.Where | ops.Cast) and x.dtype == "float32" for x in readers)


class _Rewriter:
    """With the `real` tensors as reals."""

    def __init__(self, graph: Graph, real: set[Node], spans: Spans) -> None:
        self._graph, self._real, self._spans = graph, real, spans
        self._built: dict[Node, Node] = {}

    def rewritten(self) -> Graph:
        graph, built = self._graph, self._built
        for node in graph.nodes:
            built[node] = self._placed(self._node(node, [built[x] for x in node.inputs]), node)
        outputs = [
            self._placed(whole(ops.Cast((built[node],)), 8), node) if _is_test(node) else built[node]
            for node in graph.outputs
        ]
        inputs = [ancestors([built[node]])[0] for node in graph.inputs]
        wide = {at for at, node in enumerate(graph.outputs) if node in self._real}
        made = replace(graph, inputs=tuple(inputs), outputs=tuple(outputs), wide_outputs=graph.wide_outputs | wide)
        return made.substitute({})

    def _placed(self, made: Node, node: Node) -> Node:
        for fresh in ancestors([made], stop=lambda known: known.origin != Origin() or isinstance(known, ops.Input)):
            fresh.origin = node.origin
        return made

    def _node(self, node: Node, operands: list[Node]) -> Node:
        if isinstance(node, ops.Input) and node in self._real:
            encoding = self._encoding(node)
            request = Request(bits=encoding.bits, encoding=encoding)
            x = replace(node, dtype="float32", request=request).having(unsigned=node.dtype == "uint8")
            return build.binary(ops.Gt, x, 0.5) if node.dtype == "bool" else x
        if isinstance(node, ops.Comparison) and all(sides := list(map(self._as_whole, node.inputs))):
            return numbers.compared(type(node), *sides)  # type: ignore[arg-type]
        if node not in self._real and not any(_is_integer(x) and x in self._real for x in node.inputs):
            return replace(node, inputs=tuple(operands))
        match node:
            case ops.Cast(dtype="bool"):
                return build.binary(ops.Ne, operands[0], 0.0)
            case ops.Cast(dtype="float32"):
                is_input = all(isinstance(each, ops.Input | _MOVES) for each in ancestors(operands))
                return operands[0] if is_input else rescaled(operands[0], 16)
            case ops.Cast() if node.inputs[0].dtype != "float32":
                return whole(numbers.as_real(operands[0]), 16)
            case ops.Gather() if node.inputs[1] in self._real:
                return numbers.picked(operands[0], operands[1], node.axis)
            case ops.ExtremeIndex():
                return numbers.extreme_index(node.on(*operands))
            case ops.Opaque():
                return numbers.of_opaque(node, operands, any(self._spans.get(x, (0,))[0] < 0 for x in node.inputs))
        if not isinstance(node, _MOVES | ops.Concat):
            raise NoRealForm
        return replace(node, inputs=tuple(map(numbers.as_real, operands)), dtype="float32")

    def _as_whole(self, x: Node) -> Node | None:
        """The operand of a comparison, if it holds only whole numbers."""
        if isinstance(x, ops.Const):
            return None if (x.value % 1).any() else x
        if isinstance(x, ops.Reshape):
            inner = self._as_whole(x.inputs[0])
            return inner and build.reshape(inner, x.shape)
        is_cast = isinstance(x, ops.Cast) and _is_integer(x.inputs[0]) and x.inputs[0] in self._real
        return self._built[x.inputs[0]] if is_cast else None

    def _encoding(self, node: Node) -> Encoding:
        if not _is_integer(node):
            return Encoding(1.0, 0, 8)
        is_state = any(node is self._graph.inputs[state] for state, _ in self._graph.states)
        if node.dtype in ("uint8", "int8") and not is_state:
            return Encoding(1.0, -128 if node.dtype == "uint8" else 0, 8)
        # Samples show only that a mask or an index is small; a count may be larger on other data.
        (low, high), readers = self._spans[node], _readers(node, self._graph)
        tables = [each.inputs[0].shape[each.axis] for each in readers if isinstance(each, ops.Gather)]
        is_mask = high <= 1 and all(isinstance(each, ops.Cast | ops.Gather) for each in readers)
        is_small = (is_mask or len(tables) == len(readers)) and low >= -128 and max([high + 1, *tables]) <= 128
        return Encoding(1.0, 0, 8 if is_small and node.dtype != "int16" and not is_state else 16)
