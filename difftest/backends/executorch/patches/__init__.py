"""All that reaches into the private parts of ExecuTorch and PyTorch. Each patch lasts for one `with` block."""

import contextlib
from functools import cache
from importlib.metadata import version
from typing import Any

# The shortcuts were checked, byte for byte, against these. Any other version runs without them.
CHECKED = {"executorch": "1.6.0", "torch": "2.15.0", "torchao": "0.18.0"}


@cache
def why_off() -> list[str]:
    """A warning for each package whose version switches the patches off."""
    found = {name: version(name).partition("+")[0] for name in CHECKED}
    return [
        f"{name} is {found[name]}, not {wanted}, so the patches of ExecuTorch are off. Compiling takes longer, and "
        f"tuned's program may be slower or fail. Install {name}=={wanted}."
        for name, wanted in CHECKED.items()
        if found[name] != wanted
    ]


def faster() -> contextlib.AbstractContextManager[Any]:
    """Compile the same program in less time."""
    if why_off():
        return contextlib.nullcontext()
    from difftest.backends.executorch.patches.shortcuts import shortcuts

    return shortcuts()


def as_written() -> contextlib.AbstractContextManager[Any]:
    """Lower a tuned graph without rearranging it."""
    if why_off():
        return contextlib.nullcontext()
    from difftest.backends.executorch.patches.unchanged import unchanged

    return unchanged()
