"""The entries of a lookup table, for the simulation and the program alike."""

import numpy as np
import torch

from difftest.ir.encoding import Encoding
from difftest.ir.evaluate import apply
from difftest.ir.node import Node

SEGMENTS = 512  # of a 16-bit table, which is a line between each two of its entries
_STEEPEST = 32767  # The NPU stores each line's rise in 16 bits.


def entries_of(node: Node, source: Encoding, result: Encoding) -> np.ndarray:
    if source.bits == 8:
        codes = torch.arange(-128 - source.zero_point, 128 - source.zero_point)
    else:
        codes = (torch.arange(SEGMENTS + 1) - SEGMENTS // 2) * (65536 // SEGMENTS)
    entries = result.encode(apply(node, [codes * source.scale]).nan_to_num().numpy())
    if source.bits == 8:
        return entries
    # A jump is nearly always at or below zero, as in a reciprocal, so the entries above it keep their values.
    values = entries.tolist()
    for index in reversed(range(SEGMENTS)):
        values[index] = min(max(values[index], values[index + 1] - _STEEPEST), values[index + 1] + _STEEPEST)
    return np.array(values, np.int16)
