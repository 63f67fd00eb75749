"""The PyTorch side of every case."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from ..signals import Shape
from . import blocks, formulas, networks, phones, reported, tiny, weights
from .parts import Apply

_FUNCTIONS = {"torch": torch, "F": nn.functional, "formulas": formulas}
_BLOCKS = {"blocks": blocks, "phones": phones, "reported": reported}
_NETWORKS = {"networks": networks, "tiny": tiny}


def build(generator: str, shape: Shape, params: dict[str, Any], draw: weights.Draw) -> nn.Module:
    """Build a module from a generator's name:

    - `nn.X` is that layer, made with `params`;
    - `torch.f`, `F.f` and `formulas.f` call that function on the inputs, with `params`;
    - any other, such as `blocks.f` or `networks.f`, makes a module from the first input's shape and `params`.
    """
    group, _, name = generator.partition(".")
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        if group in _FUNCTIONS:
            return Apply(partial(getattr(_FUNCTIONS[group], name), **params)).eval()
        if group == "nn":
            return weights.fit_norms(nn.Sequential(getattr(nn, name)(**params)), draw)
        make: Callable[..., nn.Module] = getattr({**_BLOCKS, **_NETWORKS}[group], name)
        module = make(shape, **params)
        return weights.imitate_training(module, draw) if group in _NETWORKS else weights.fit_norms(module, draw)
