"""Fold a constant pad into the convolution, mean or sum after it.

Identity: conv(pad(x)) = conv(x, padding) for zeros. A sum over a pad is that of x and a constant.

Cause: a pad is a copy of the whole tensor, and the NPU pads a convolution for free. Vela takes a TOSA pad into the
convolution only where the tensor's zero point happens to be 0.
"""

import math

from difftest.ir import build
from difftest.ir.graph import Graph, Node
from difftest.ir.windows import reach_of
from difftest.passes._parts import like
from difftest.passes.base import Decline, Kind, rewrite
from difftest.quantise.widths import wide
from difftest.targets.legality import LONGEST_STRIDE, fits_padding


@rewrite(Kind.FOLDS)
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.op in ("mean", "sum"):
        return _reduced_unpadded(node)
    if node.op != "conv":
        return []
    pad = node.inputs[0]
    lifted = pad.op == "reshape" and pad.inputs[0].shape == (pad.shape[0], *pad.shape[2:]) and pad.shape[1] == 1
    pad = pad.inputs[0] if lifted else pad
    if pad.op != "pad" or pad["mode"] != "constant" or pad["value"] != 0 or max(node["stride"]) > LONGEST_STRIDE:
        return []
    batch, *spatial, channels = pad["pads"]
    if any(batch) or any(channels):
        return []
    extra = [0, 0] * lifted + [side for pair in spatial for side in pair]
    padding = [own + more for own, more in zip(node["padding"], extra, strict=True)]
    if any(side >= reach_of(node)[index // 2] for index, side in enumerate(padding)):
        raise Decline("the pad is as wide as the kernel")
    if not fits_padding(padding) and any(node["padding"]):
        raise Decline("the pad is wider than the NPU's padding registers hold")
    x = pad.inputs[0]
    return [build.reconv(node, build.reshape(x, (x.shape[0], 1, *x.shape[1:])) if lifted else x, padding=padding)]


def _reduced_unpadded(node: Node) -> list[Node]:
    pad = node.inputs[0]
    if pad.op != "pad" or pad["mode"] != "constant" or not math.isfinite(pad["value"]):
        return []
    if any(any(sides) and axis not in node["axes"] for axis, sides in enumerate(pad["pads"])):
        return []
    x = pad.inputs[0]
    reduced, added = build.reduce(node.op, x, node["axes"]), pad["value"] * (pad.size - x.size) / node.size
    scale, share = (x.size / pad.size, node.size / pad.size) if node.op == "mean" else (1.0, 1.0)
    if reduced is not x and scale == 1 and not added:
        return [like(node, reduced)]
    return [like(node, build.affine(x if reduced is x else wide(reduced), scale, added * share))]
