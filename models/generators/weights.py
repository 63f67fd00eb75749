"""Weights that behave like trained ones.

With PyTorch's initial values a batch norm does nothing and a deep network's signal fades, which hides faults.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

Draw = Callable[[int], list[tuple[np.ndarray, ...]]]

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)
_WEIGHTED = (nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
_MANY_LAYERS = 20
_FITTING_VALUES = 1_000_000  # Large inputs need fewer samples.


def fit_norms(module: nn.Module, draw: Draw) -> nn.Module:
    """Give each norm its own gains and shifts, and each batch norm the statistics of what reaches it."""
    batch_norms = [layer for layer in module.modules() if isinstance(layer, _BATCH_NORMS)]
    # A deep random network with half its units off is chaotic: rounding errors grow until they drown the signal.
    shift = 1.5 if len(batch_norms) > _MANY_LAYERS else 0.3
    for layer in module.eval().modules():
        if isinstance(layer, (*_BATCH_NORMS, nn.LayerNorm, nn.GroupNorm)) and layer.weight is not None:
            layer.weight.uniform_(0.75, 1.25)
            layer.bias.normal_(shift if isinstance(layer, _BATCH_NORMS) else 0, 0.2)
    if batch_norms:
        hooks = [layer.register_forward_pre_hook(_adopt_statistics) for layer in batch_norms]
        module(*_batch(draw))
        for hook in hooks:
            hook.remove()
    return module


def imitate_training(network: nn.Module, draw: Draw) -> nn.Module:
    """Keep activations near unit size at any depth, and make a classifier's answer depend on its input."""
    layers = [layer for layer in network.modules() if isinstance(layer, _WEIGHTED)]
    for layer in layers:
        gain = 1 if isinstance(layer, nn.Linear) else 2
        layer.weight.normal_(0, (gain / layer.weight[0].numel()) ** 0.5)
        if layer.bias is not None:
            layer.bias.uniform_(-0.15, 0.15)
    fit_norms(network, draw)
    if isinstance(layers[-1], nn.Linear):
        with layers[-1].register_forward_hook(_standardise):
            network(*_batch(draw))
    return network


def _batch(draw: Draw) -> list[Tensor]:
    values = sum(array.size for array in draw(1)[0])
    samples = draw(int(np.clip(_FITTING_VALUES // values, 6, 32)))
    return [torch.from_numpy(np.concatenate(arrays)) for arrays in zip(*samples, strict=True)]


def _adopt_statistics(norm: nn.Module, inputs: tuple[Tensor]) -> None:
    variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), 1)
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance + 1e-3)


def _standardise(linear: nn.Module, _inputs: tuple[Tensor], output: Tensor) -> None:
    variance, mean = torch.var_mean(output.flatten(0, -2), 0)
    spread = variance.mean().sqrt()
    linear.weight.div_(spread)
    linear.bias.sub_(mean).div_(spread)
