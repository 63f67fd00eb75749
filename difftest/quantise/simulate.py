"""The fake-quantised graph. It guides the search and shows what the compilers lose; it is never a leg's score."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from difftest.ir import ops
from difftest.ir.encoding import Encoding
from difftest.ir.evaluate import apply_to_each, run
from difftest.ir.node import Node
from difftest.quantise.calibrate import Quantised
from difftest.quantise.tables import SEGMENTS, entries_of

_TIE = 1e-3  # of a step, which is more than float32's own error


def simulate(model: Quantised, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return run(model.graph, inputs, lambda node, operands: quantised_step(model, node, operands))


def quantised_step(model: Quantised, node: Node, operands: Sequence[Tensor]) -> Tensor:
    encoding = model.encodings.get(node)
    if node in model.filters:
        stored, source = model.filters[node], model.encodings[node.inputs[0]]
        node = node.having(weight=stored.real_weight, bias=stored.real_bias(source))
    if encoding is not None and encoding.bits == 16 and isinstance(node, ops.Lookup):
        return encoding.fake(_interpolated(node, operands[0], model.encodings[node.inputs[0]], encoding))
    value = apply_to_each(node, operands)
    if encoding is not None and isinstance(node, ops.Resize) and node.mode != "nearest":
        value = value + _TIE * encoding.scale  # A blend of two codes is often a tie, and the NPU rounds each one up.
    return value if encoding is None or isinstance(node, ops.Movement | ops.Concat) else encoding.fake(value)


def _interpolated(node: Node, x: Tensor, source: Encoding, result: Encoding) -> Tensor:
    entries = torch.from_numpy(entries_of(node, source, result).astype(np.float32)) * result.scale
    position = x / (source.scale * 65536 / SEGMENTS) + SEGMENTS // 2
    index = position.floor().clamp(0, SEGMENTS - 1).long()
    return torch.lerp(entries[index], entries[index + 1], position - index)
