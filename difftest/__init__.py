"""Differential testing of ExecuTorch against TFLite on Arm Ethos-U."""

from typing import TYPE_CHECKING, Any

from difftest.errors import InputError

if TYPE_CHECKING:
    from difftest.api import compare, compile  # noqa: A004

__all__ = ["InputError", "compare", "compile"]


def __getattr__(name: str) -> Any:
    if name in ("compare", "compile"):
        from difftest import api

        return getattr(api, name)
    raise AttributeError(f"module 'difftest' has no attribute {name!r}")
