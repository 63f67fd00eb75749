"""All that reaches into the private parts of ExecuTorch and PyTorch. Each patch lasts for one `with` block."""

import contextlib
from functools import cache
from importlib.metadata import version
from typing import Any

# The shortcuts were checked, byte for byte, against these. Any other version runs without them.
CHECKED = {"executorch": "1.6.0", "torch": "2.15.0", "torchao": "0.18.0"}


@cache
def is_checked_version() -> bool:
    return all(version(name).partition("+")[0] == wanted for name, wanted in CHECKED.items())


def faster() -> contextlib.AbstractContextManager[Any]:
    """Compile the same program in less time."""
    if not is_checked_version():
        return contextlib.nullcontext()
    from difftest.backends.executorch.patches.shortcuts import shortcuts

    return shortcuts()


def as_written() -> contextlib.AbstractContextManager[Any]:
    """Lower a tuned graph without rearranging it."""
    if not is_checked_version():
        return contextlib.nullcontext()
    from difftest.backends.executorch.patches.unchanged import unchanged

    return unchanged()
