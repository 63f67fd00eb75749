"""The patches of a tiled layer, which get one filter between them, so that its weights and biases are stored once."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from difftest.ir import ops
from difftest.ir.windows import tap_shares
from difftest.quantise.weights import Channels


def pooled(channels: Mapping[ops.Conv, Channels]) -> dict[ops.Conv, tuple[ops.Conv, Channels]]:
    """For each patch: the one that reads the least padding, and the channels of them all."""
    layers: dict[object, list[ops.Conv]] = defaultdict(list)
    for node in channels:
        if isinstance(name := node.request.scale, tuple) and name[0] == "tile":
            layers[name, node.weight.tobytes(), None if node.bias is None else node.bias.tobytes()].append(node)
    found: dict[ops.Conv, tuple[ops.Conv, Channels]] = {}
    for patches in layers.values():
        inner = max(patches, key=lambda node: tap_shares(node).min())
        if tap_shares(inner).all():  # A tap that only reads padding there would lose its weight everywhere.
            sizes = [node.inputs[0].size for node in patches]
            means, variances = np.average([channels[node] for node in patches], 0, sizes).astype(np.float32)
            found |= dict.fromkeys(patches, (inner, Channels(means, variances)))
    return found
