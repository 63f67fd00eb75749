"""Softmax and log-softmax with 16-bit exponentials, and with constant masks applied exactly.

Identity: softmax(x) = e / sum(e), with e = exp(x - max(x)). A masked position has e = 0.

Cause: ExecuTorch keeps every step in int8, so long rows lose their small terms, and a mask's huge negative constant
takes over the scores' range or falls back to the CPU. Vela's own softmax for TFLite is some thirty 32-bit operators.
"""

import numpy as np

from difftest.ir import build
from difftest.ir.build import binary, unary
from difftest.ir.graph import Graph, Node
from difftest.passes._parts import as_image
from difftest.passes.base import Kind, rewrite
from difftest.quantise.widths import wide

_MASKED_BELOW = -1000.0


@rewrite(Kind.LOWERS, "keeps the exponentials and their sum in 16 bits")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.op not in ("softmax", "log_softmax"):
        return []
    x, kept = _unmasked(node.inputs[0]) if node.op == "softmax" else (node.inputs[0], None)
    x = as_image(x)

    def masked(values: Node, fill: float) -> Node:
        if kept is None:
            return values
        return binary("minimum", values, np.where(np.broadcast_to(kept, node.shape), np.inf, fill).reshape(x.shape))

    last = [3]
    shifted = wide(binary("sub", x, build.reduce("amax", masked(x, -np.inf), last)))
    terms = masked(unary("exp", shifted if kept is None else build.clamp(shifted, high=0)), 0)
    total = wide(build.reduce("sum", terms, last)) if x.shape[3] > 1 else terms
    if node.op == "log_softmax":
        return [build.reshape(binary("sub", shifted, unary("log", total)), node.shape)]
    shares = binary("mul", terms, unary("reciprocal", total))
    ways = [shares.hinted(bounds=(0.0, 1.0))]
    if x.shape[3] > 64:
        # A table is a poor reciprocal over a wide range, but the shares' own sum is near 1 and corrects it.
        rough = wide(shares)
        again = binary("mul", rough, unary("reciprocal", wide(build.reduce("sum", rough, last))))
        ways.insert(0, again.hinted(bounds=(0.0, 1.0)))
    return [build.reshape(way, node.shape) for way in ways]


def _unmasked(x: Node) -> tuple[Node, np.ndarray | None]:
    """The scores without a constant mask, and which of them it keeps."""
    constants = [operand.op == "const" for operand in x.inputs]
    scores, kept = x, None
    if x.op == "where" and constants in ([True, False, True], [True, True, False]):
        scores, fill = x.inputs[1:] if constants[2] else x.inputs[:0:-1]
        if fill["value"].max() <= _MASKED_BELOW:
            kept = x.inputs[0]["value"] == constants[2]
    elif x.op == "add" and constants in ([False, True], [True, False]):
        scores, offsets = x.inputs if constants[1] else x.inputs[::-1]
        kept = offsets["value"] > _MASKED_BELOW
        if (rest := np.where(kept, offsets["value"], 0)).any():
            scores = binary("add", scores, rest)
    usable = kept is not None and not kept.all() and kept.any(-1).all() and scores.shape == x.shape
    return (scores, kept) if usable else (x, None)
