"""Keeping each layer's own bias where several layers have the same weights.

Vela 5.2.0 encodes a layer's weights, scales and biases together. It uses that encoding again for any layer with the
same weights and scales, and never compares the biases. So such a layer is given a slightly different scale.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from difftest.quantise.calibrate import Quantised
from difftest.quantise.weights import Filter

_STEP = 2.0**-13  # Twice what a 16-bit layer's multipliers resolve, and at most 1/32 of an int8 result's step.


def with_biases_kept(model: Quantised) -> Quantised:
    filters = dict(model.filters)
    earlier: dict[object, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    for node, stored in model.filters.items():
        gain = model.encodings[node.inputs[0]].scale / model.encodings[node].scale
        tied = earlier[stored.weight.shape, stored.weight.tobytes()]
        rivals = [scales for scales, bias in tied if not np.array_equal(bias, stored.bias)]
        filters[node] = next(
            each
            for each in _nudged(stored)
            if not any(np.allclose(each.scale * gain, scales, rtol=0.6 * _STEP, atol=0) for scales in rivals)
        )
        tied.append((filters[node].scale * gain, stored.bias))
    return replace(model, filters=filters)


def _nudged(stored: Filter) -> Iterator[Filter]:
    """The filter itself, and then with one channel's scale raised. The channels take turns, so no error grows far."""
    yield stored
    for steps in count(1):
        for channel in reversed(range(len(stored.scale))):  # `fused_rescales` may overwrite the first.
            scale = stored.scale.copy()
            scale[channel] *= 1 + steps * _STEP
            yield replace(stored, scale=scale)
