"""The encodings that a model brings with it, as clamps that carry them."""

import math
from dataclasses import replace

from difftest.ir import build, ops
from difftest.ir.encoding import Encoding
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.quantise.widths import rescaled


def rounded(x: Node, encoding: Encoding, span: tuple[float, float] | None = None) -> Node:
    """`x` where the model rounds it to `encoding`, of whose codes it may use only a `span`."""
    if span is None and _is_on_grid(x, encoding):
        return x
    low, high = span or encoding.span
    while isinstance(x, ops.Clamp) and x.request.encoding in (None, encoding):
        low, high = max(low, x.low), min(high, x.high)
        x = x.inputs[0]
    if isinstance(x, ops.Concat | ops.Extremum):
        x = x.on(*(part if _is_free(part, encoding) else rescaled(part, encoding.bits) for part in x.inputs))
    return ops.Clamp((x,), low=low, high=high, explicit=True, request=Request(encoding=encoding))


def whole(x: Node, bits: int) -> Node:
    """Rounded to whole numbers, and held exactly."""
    encoding = Encoding(1.0, 0, bits)
    return build.clamp(x, *encoding.span).having(explicit=True, rounds=True, request=Request(encoding=encoding))


def is_rounding(node: Node) -> bool:
    return isinstance(node, ops.Clamp) and node.request.encoding is not None


def has_all_ranges(graph: Graph) -> bool:
    """Whether every layer's result has an encoding of the model's own, so that no sample is needed for a range."""

    def is_ranged(node: Node) -> bool:
        if is_rounding(node) or (isinstance(node, ops.Lstm) and node.hidden):
            return True
        users = graph.users[node]
        return bool(users) and not any(isinstance(user, ops.Weighted) or not is_ranged(user) for user in users)

    layers = [node for node in graph.nodes if isinstance(node, ops.Weighted | ops.Matmul | ops.Recurrent)]
    return graph.came_quantised and all(map(is_ranged, layers))


def _blends(x: Node) -> bool:
    """It keeps an encoding, but gives values between its steps."""
    if isinstance(x, ops.Pad):
        return x.value != 0
    return x.mode != "nearest" if isinstance(x, ops.Resize) else isinstance(x, ops.Clamp)


def _is_on_grid(x: Node, encoding: Encoding) -> bool:
    if (own := x.request.encoding) is not None:
        # A converter gives a uint8 input and its int8 copy scales that differ in the last digit, which changes no code.
        is_near = isinstance(x, ops.Input) and math.isclose(own.scale, encoding.scale, rel_tol=1e-6)
        return (replace(own, scale=encoding.scale) if is_near else own) == encoding
    return isinstance(x, ops.Selecting) and not _blends(x) and all(_is_on_grid(each, encoding) for each in x.inputs)


def _is_free(x: Node, encoding: Encoding) -> bool:
    """Whether `x`, and all that shares its scale, can take this encoding."""
    if x.request.encoding is not None:
        return x.request.encoding == encoding
    return not isinstance(x, ops.Selecting | ops.AvgPool) or all(_is_free(each, encoding) for each in x.inputs)
