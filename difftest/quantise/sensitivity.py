"""How much a model's outputs depend on each of its tensors, from gradients along random directions of the outputs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from difftest.ir import ops
from difftest.ir.evaluate import apply_to_each
from difftest.ir.node import Node
from difftest.quantise.calibrate import Quantised
from difftest.targets.legality import selects

_VALUES_AT_ONCE = 1 << 24


@dataclass
class Sensitivity:
    """Noise at the outputs, for one sample, as a share of their signal."""

    # What unit noise in each channel of a convolution's result would give.
    channels: dict[Node, np.ndarray] = field(default_factory=lambda: defaultdict(float))  # type: ignore[arg-type]
    rounding: dict[Node, float] = field(default_factory=lambda: defaultdict(float))  # what each tensor's encoding gives
    weights: dict[Node, float] = field(default_factory=lambda: defaultdict(float))  # and each filter's


def sensitivity(model: Quantised, inputs: Sequence[np.ndarray], gains: Sequence[np.ndarray]) -> Sensitivity:
    """`gains` have the outputs' shapes, and bring each of their slices to unit signal."""
    found, count = Sensitivity(), len(inputs[0])
    step = max(_VALUES_AT_ONCE // sum(node.size for node in model.graph.nodes), 1)
    generator = torch.Generator().manual_seed(0)
    for at in range(0, count, step):
        values = _forward(model, [array[at : at + step] for array in inputs])
        total = torch.zeros(())
        for node, gain in zip(model.graph.outputs, gains, strict=True):
            value, scale = _scaled(node, values, gain)
            total = total + (value * scale * (torch.randint(2, value.shape, generator=generator) * 2 - 1)).sum()
        nodes = [node for node in model.encodings if values[node].requires_grad]
        if total.requires_grad and nodes:
            gradients = torch.autograd.grad(total, [values[node] for node in nodes], allow_unused=True)
            with torch.no_grad():
                for node, gradient in zip(nodes, gradients, strict=True):
                    if gradient is not None:
                        _add(found, model, node, gradient.nan_to_num(0, 0, 0).square() / count, values)
    return found


def _forward(model: Quantised, inputs: Sequence[np.ndarray]) -> dict[Node, torch.Tensor]:
    values = {}
    with torch.enable_grad():
        for node, array in zip(model.graph.inputs, inputs, strict=True):
            values[node] = torch.tensor(array, dtype=getattr(torch, node.dtype), requires_grad=node.dtype == "float32")
        for node in model.graph.nodes[len(inputs) :]:
            operands = [values[x] for x in node.inputs]
            # Not every PyTorch operator has a derivative, so one that stays on the CPU hides what lies before it.
            value = apply_to_each(node, [x.detach() for x in operands] if isinstance(node, ops.Opaque) else operands)
            is_source = node.inputs and value.is_floating_point() and not value.requires_grad
            values[node] = value.detach().requires_grad_() if is_source else value
    return values


def _scaled(node: Node, values: dict[Node, torch.Tensor], gain: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """An index has no gradient, so the scores that it was chosen from stand for it."""
    if node.dtype == "float32":
        return values[node], torch.tensor(gain)
    while node.dtype != "float32" and node.inputs:
        node = node.inputs[0]
    value = values[node].float()
    return value, (value.detach().var(correction=0) * node.size + 1e-30).rsqrt()


def _add(found: Sensitivity, model: Quantised, node: Node, squares: torch.Tensor, values: dict) -> None:
    def noise(error: torch.Tensor) -> float:
        return float((squares * error.nan_to_num(0, 0, 0).square()).nan_to_num(0, 0, 0).sum())

    if not selects(node):
        found.rounding[node] += noise(model.encodings[node].fake(values[node]) - values[node])
    if isinstance(node, ops.Conv) and node in model.filters:
        found.channels[node] += squares.reshape(-1, node.shape[-1]).sum(0).double().numpy()
        lost = node.having(weight=node.weight - model.filters[node].real_weight, bias=None)
        error = apply_to_each(lost, [values[node.inputs[0]]])
        if error.numel() > node.shape[-1]:  # The bias takes back the mean.
            error = error - error.mean((0, 1, 2, 3))
        found.weights[node] += noise(error)
