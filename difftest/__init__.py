"""Differential testing of ExecuTorch against TFLite on Arm Ethos-U."""

from typing import TYPE_CHECKING, Any

from difftest.errors import InputError

if TYPE_CHECKING:
    from difftest.api import compare, compile  # noqa: A004
    from difftest.script import tuned

__all__ = ["InputError", "compare", "compile", "tuned"]


def __getattr__(name: str) -> Any:
    if name in ("compare", "compile"):
        from difftest import api

        return getattr(api, name)
    if name == "tuned":
        from difftest.script import tuned

        return tuned
    raise AttributeError(f"module 'difftest' has no attribute {name!r}")
