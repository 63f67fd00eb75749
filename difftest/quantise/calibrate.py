"""Every scale, zero point and integer weight of a graph, from samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from difftest.ir import ops
from difftest.ir.encoding import Encoding
from difftest.ir.evaluate import apply, apply_to_each, run
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.quantise.copies import with_shared_biases
from difftest.quantise.grids import encoding_of
from difftest.quantise.groups import Group, groups_of
from difftest.quantise.intervals import worst_spans
from difftest.quantise.joins import columns_of, unshared_joins
from difftest.quantise.patches import pooled_channels, pooled_tails
from difftest.quantise.ranges import EXTREMES, Policy, Tail, fit, unsaturated
from difftest.quantise.weights import Channels, Filter, joined_filter, offset_filter, quantise_filter
from difftest.quantise.widths import match_widths
from difftest.targets.legality import is_primitive

Span = tuple[float, float]
_TABLE_ROOM = 1.125  # The last line of an interpolated table ends at an entry beyond its operand's range.


@dataclass(frozen=True)
class Quantised:
    graph: Graph
    encodings: dict[Node, Encoding]
    filters: dict[Node, Filter]
    policy: Policy = EXTREMES  # by which the ranges were chosen


class Calibration:
    """One run over the samples, from which the graph can be quantised in several ways."""

    def __init__(self, graph: Graph, inputs: Sequence[np.ndarray], offsets_weights: bool = False) -> None:
        """With `offsets_weights`, the lowering can give weights a zero point."""
        self.graph, self._offsets_weights = match_widths(graph), offsets_weights and graph.came_quantised
        self._groups = groups_of(self.graph)
        self._readers = {node: readers for group in self._groups for node, readers in group.read.items()}
        self._tails: dict[Node, tuple[Tail, Tail]] = {}
        self._channels: dict[ops.Conv, Channels] = {}
        run(self.graph, inputs, self._observe)
        self._tails |= pooled_tails(self._groups, self._tails)
        self._patches = pooled_channels(self._channels)

    def _observe(self, node: Node, operands: Sequence[torch.Tensor]) -> torch.Tensor:
        value = apply_to_each(node, operands)
        if isinstance(node, ops.Conv):
            rows = operands[0].reshape(-1, operands[0].shape[-1])
            means = rows.mean(0)
            variances = (rows.square().mean(0) - means.square()).clamp(min=0)
            self._channels[node] = Channels(*(each.nan_to_num(0, 0, 0).numpy() for each in (means, variances)))
        if node in self._readers:
            # An argmax only compares the winners with their nearest rivals.
            axes = {x.axes[0] - x.rank if isinstance(x, ops.Argmax) else None for x in self._readers[node]}
            axis = axes.pop() if len(axes) == 1 else None
            self._tails[node] = _tails(value if axis is None else value.amax(axis))
        if node.request.depth is not None and self._readers.get(node.inputs[0]) == [node]:
            self._tails[node.inputs[0]] = _tails(torch.maximum(operands[0], operands[1] - node.request.depth))
        return value

    def quantise(self, policy: Policy) -> Quantised:
        encodings: dict[Node, Encoding] = {}
        needed = self._spans(policy)
        for group in self._groups:
            spans = [(-needed[x][1], -needed[x][0]) if x in group.mirrored else needed[x] for x in group.read]
            low, high = min((span[0] for span in spans), default=0), max((span[1] for span in spans), default=0)
            encoding = self._given(group) or Encoding.covering(low, high, group.bits)
            encodings |= {node: encoding.mirrored() if node in group.mirrored else encoding for node in group.members}
        filters: dict[Node, Filter] = {}
        scales: dict[object, np.ndarray] = {}
        keep_grid, joins = self.graph.came_quantised, unshared_joins(self.graph)
        for node, own in self._channels.items():
            layer, channels = self._patches.get(node, (node, own))
            if node in joins:
                ends = encodings[node.inputs[0]], encodings[node]
                filters[node] = joined_filter(layer, *ends, channels, columns_of(node, joins[node], encodings))
            elif is_primitive(node):
                # Copies of one layer get the same integers, which are then stored once.
                copies = node if node.request.scale is None else (node.request.scale, node.weight.tobytes())
                ends = encodings[node.inputs[0]], encodings[node]
                offset = offset_filter(node, ends[0]) if self._offsets_weights else None
                filters[node] = offset or quantise_filter(layer, *ends, channels, keep_grid, scales.get(copies))
                scales[copies] = filters[node].scale
        return Quantised(self.graph, encodings, with_shared_biases(filters, encodings), policy)

    def _given(self, group: Group) -> Encoding | None:
        given = [node.request.encoding for node in group.members]
        if self.graph.came_quantised and isinstance(first := group.members[0], ops.Const) and len(given) == 1:
            given = [encoding_of(first.value)]
        return next((each for each in given if each and each.bits == group.bits), None)

    def _spans(self, policy: Policy) -> dict[Node, Span]:
        """From the last tensor back, since values that its readers cannot tell apart may saturate."""
        bits = {node: group.bits for group in self._groups for node in group.read}
        spans: dict[Node, Span] = {}
        ceilings: dict[Node, float] = {}  # of the tensors whose larger values saturate
        worst = worst_spans(self.graph) if policy.is_worst_case else {}
        for node in filter(bits.__contains__, reversed(self.graph.nodes)):
            low, high = worst.get(node) or fit(
                *self._tails[node], bits[node], EXTREMES if isinstance(node, ops.Const) else policy
            )
            if node in worst and isinstance(node, ops.Lookup) and bits[node] == 16:
                low, high = low * _TABLE_ROOM, high * _TABLE_ROOM
            least, most = _bounds(node)
            seen = max(low, least), min(high, most)
            lows, highs = zip(
                *(self._told_apart(x, seen, bits[node], ceilings) for x in self._readers[node]), strict=True
            )
            spans[node] = min(lows), max(highs)
            if max(highs) < seen[1]:
                ceilings[node] = max(highs)
        return spans

    def _told_apart(self, reader: Node | None, span: Span, bits: int, ceilings: Mapping[Node, float]) -> Span:
        """The part of an operand's `span` that matters to one of its readers."""
        if reader is None:
            return span
        result = reader
        while result not in self._readers and isinstance(user := self.graph.only_user(result), ops.Reshape):
            result = user
        (low, high), ceiling = span, ceilings.get(result, np.inf)
        if isinstance(reader, ops.Lookup):
            return unsaturated(lambda points: np.minimum(_table(reader, points), ceiling), low, high, bits)
        if isinstance(reader, ops.Mul) and reader.inputs[0] is reader.inputs[1] and ceiling > 0:
            return max(low, -(ceiling**0.5)), min(high, ceiling**0.5)
        if isinstance(reader, ops.Add) and all(
            x in self._tails and self._tails[x][0].values[0] <= 0 for x in reader.inputs
        ):
            return low, min(high, ceiling)  # No operand is negative, so none can bring the sum back down.
        return span


def _tails(value: torch.Tensor) -> tuple[Tail, Tail]:
    values = value.reshape(len(value), -1).numpy()
    if not np.isfinite(values.sum()):
        values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
    return Tail.of(-values), Tail.of(values)


def _table(node: Node, points: np.ndarray) -> np.ndarray:
    return apply(node, [torch.from_numpy(points)]).numpy()


def _bounds(node: Node) -> tuple[float, float]:
    """What no input can make a tensor exceed."""
    while isinstance(node, ops.Reshape | ops.Permute | ops.Slice):
        node = node.inputs[0]
    if isinstance(node, ops.Clamp):
        return node.low, node.high
    if isinstance(node, ops.Sigmoid | ops.Hardsigmoid | ops.Tanh | ops.Erf | ops.Sin | ops.Cos):
        return -1.0, 1.0
    return node.request.bounds or (-np.inf, np.inf)
