"""Copies of one layer, such as the steps of an unrolled RNN, share one bias, so that it is stored once."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from difftest.ir import ops
from difftest.ir.encoding import Encoding
from difftest.ir.node import Node
from difftest.quantise.weights import Filter


def with_shared_biases(filters: Mapping[Node, Filter], encodings: Mapping[Node, Encoding]) -> dict[Node, Filter]:
    """Their biases differ only in the correction for rounded weights, which each has from its own input's mean."""
    layers: dict[object, list[Node]] = defaultdict(list)
    for node, stored in filters.items():
        if isinstance(node, ops.Conv) and stored.columns is None:
            bias = None if node.bias is None else node.bias.tobytes()
            scales = stored.scale.tobytes(), encodings[node.inputs[0]].scale, encodings[node].scale
            layers[stored.weight.shape, stored.weight.tobytes(), bias, scales].append(node)
    shared = dict(filters)
    for copies in (each for each in layers.values() if len(each) > 1):
        mean = np.average([filters[node].bias for node in copies], 0, [node.size for node in copies])
        shared |= {node: replace(filters[node], bias=np.rint(mean).astype(np.int32)) for node in copies}
    return shared
