"""A .pte's CPU operators, on torch's kernels and ExecuTorch's own Python ones."""

from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch

from difftest.formats.errors import SimulationError, Unsupported

_REGISTERED_BY = {
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "executorch_prim": "executorch.exir.passes.executorch_prim_ops_registry",
    "cortex_m": "executorch.backends.cortex_m.ops.operators",
}
# The output tensor already has the type and the memory order that these ask for.
_COPIES = {"dim_order_ops::_to_dim_order_copy.out", "dim_order_ops::_clone_dim_order.out", "aten::_to_copy.out"}


class _Kernel(NamedTuple):
    function: Any
    positional: int
    keywords: list[str]
    returns_result: bool  # a functional form, whose result must be copied to the call's outputs


@cache
def _kernel(name: str) -> _Kernel:
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    if namespace in _REGISTERED_BY:
        import_module(_REGISTERED_BY[namespace])
    # Outside ATen, an out variant is only a declaration: its kernel lives in the device's runtime.
    functional = namespace != "aten" and overload.endswith("out")
    if functional:
        overload = overload.removesuffix("out").rstrip("_").lower()
    function = getattr(getattr(getattr(torch.ops, namespace), base, None), overload or "default", None)
    if function is None:
        raise Unsupported(f"the CPU operator {name} has no kernel in torch")
    keywords = [argument.name for argument in function._schema.arguments if argument.kwarg_only]
    return _Kernel(function, len(function._schema.arguments) - len(keywords), keywords, functional)


def _to_torch(value: Any) -> Any:
    if isinstance(value, list):
        return [_to_torch(item) for item in value]
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def call_kernel(name: str, values: list[Any]) -> int | float | None:
    """Run a call whose values are the schema's arguments and then its result. Gives that result if it is a scalar."""
    arguments = _to_torch(values)
    if name in _COPIES:
        arguments[-1].copy_(arguments[0])
        return None
    if name == "dim_order_ops::_empty_dim_order.out":
        return None
    if name == "executorch_prim::et_copy_index.tensor":
        arguments[0][arguments[2]] = arguments[1]
        return None
    kernel = _kernel(name)
    keywords = dict(zip(kernel.keywords, arguments[kernel.positional :], strict=False))
    planned = arguments[-1] if isinstance(arguments[-1], list) else arguments[-1:]
    try:
        result = kernel.function(*arguments[: kernel.positional], **keywords)
        if kernel.returns_result:
            for target, made in zip(planned, result if isinstance(result, tuple) else [result], strict=True):
                target.copy_(made)
    except (RuntimeError, IndexError, AssertionError) as error:
        raise SimulationError(f"the CPU operator {name} failed: {str(error).partition(chr(10))[0]}") from error
    if isinstance(values[-1], np.ndarray) and arguments[-1].shape != values[-1].shape:
        raise Unsupported(f"the CPU operator {name} gives a shape that depends on the data, which is not modelled")
    return result if isinstance(result, int | float) else None
