"""The patches of a tiled layer are quantised as the whole layer would be: with one range and one filter."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from difftest.ir import ops
from difftest.ir.node import Node
from difftest.ir.windows import tap_shares
from difftest.quantise.groups import Group
from difftest.quantise.ranges import Tail
from difftest.quantise.weights import Channels


def is_patch(node: Node) -> bool:
    return isinstance(node.request.scale, tuple) and node.request.scale[0] == "tile"


def pooled_tails(groups: Iterable[Group], tails: Mapping[Node, tuple[Tail, Tail]]) -> dict[Node, tuple[Tail, Tail]]:
    """Each patch alone would leave room for a tail of its own, and the widest of many such guesses is too wide."""
    found: dict[Node, tuple[Tail, Tail]] = {}
    for group in groups:
        patches = [x for x, readers in group.read.items() if any(each and is_patch(each) for each in readers)]
        if patches and not group.mirrored:
            below, above = zip(*(tails[x] for x in patches), strict=True)
            found |= dict.fromkeys(patches, (Tail.joined(below), Tail.joined(above)))
    return found


def pooled_channels(channels: Mapping[ops.Conv, Channels]) -> dict[ops.Conv, tuple[ops.Conv, Channels]]:
    """For each patch: the one that reads the least padding, and the channels of them all.

    So the layer's weights and biases are stored once.
    """
    layers: dict[object, list[ops.Conv]] = defaultdict(list)
    for node in channels:
        if is_patch(node):
            bias = None if node.bias is None else node.bias.tobytes()
            layers[node.request.scale, node.weight.tobytes(), bias].append(node)
    found: dict[ops.Conv, tuple[ops.Conv, Channels]] = {}
    for patches in layers.values():
        inner = max(patches, key=lambda node: tap_shares(node).min())
        if tap_shares(inner).all():  # A tap that only reads padding there would lose its weight everywhere.
            sizes = [node.inputs[0].size for node in patches]
            means, variances = np.average([channels[node] for node in patches], 0, sizes).astype(np.float32)
            found |= dict.fromkeys(patches, (inner, Channels(means, variances)))
    return found
