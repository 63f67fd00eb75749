"""Counting a module's operators on shapes alone, since torch.export takes a minute over a model past the limit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from difftest.errors import InputError
from difftest.frontends import limits


class Assigned(NamedTuple):
    """A plain attribute in which a run leaves a tensor."""

    module: str
    name: str
    shape: torch.Size


def rehearse(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Assigned]:
    """Raises InputError past the limit. Any other failure is left for the export to explain."""
    held = [(place, dict(place)) for part in module.modules() for place in (vars(part), part._buffers)]
    args, kwargs = pytree.tree_map_only(torch.Tensor, _shape_of, (args, kwargs))
    try:
        with torch.no_grad(), _Counting():
            module(*args, **kwargs)
        return [
            Assigned(path, name, value.shape)
            for path, part in module.named_modules()
            for name, value in vars(part).items()
            if isinstance(value, torch.Tensor) and value.is_meta
        ]
    except InputError:
        raise
    except Exception:
        return []
    finally:
        for place, before in held:
            place.clear()
            place.update(before)


def _shape_of(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


class _Counting(TorchFunctionMode):
    """What depends on the inputs has no values. A call like an earlier one takes that one's result."""

    def __init__(self) -> None:
        super().__init__()
        self._count, self._results = 0, dict[object, Any]()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaves, structure = pytree.tree_flatten((args, kwargs or {}))
        name = getattr(func, "__name__", "")
        if not any(isinstance(leaf, torch.Tensor) and leaf.is_meta for leaf in leaves):
            writes = name.endswith("_") and not name.endswith("__") and args and isinstance(args[0], torch.Tensor)
            return args[0] if writes else func(*args, **(kwargs or {}))
        if name in limits.RECURRENT:
            self._add(limits.unrolled(args[0].shape, args[2], args[-1]))
        described = [(x.shape, x.stride(), x.dtype) if isinstance(x, torch.Tensor) else x for x in leaves]
        if (key := (func, repr(described))) not in self._results:
            args, kwargs = pytree.tree_unflatten(pytree.tree_map_only(torch.Tensor, _shape_of, leaves), structure)
            self._results[key] = func(*args, **kwargs)
        result = self._results[key]
        if any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(result)) and name not in _IDLE:
            self._add(1)
        return result

    def _add(self, operators: int) -> None:
        self._count += operators
        limits.check_operators(self._count, is_whole=False)


_IDLE = frozenset({"contiguous", "float", "to", "__get__"})  # An export may leave these out.
