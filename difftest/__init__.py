"""Differential testing of ExecuTorch against TFLite on Arm Ethos-U."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from difftest.errors import InputError

if TYPE_CHECKING:
    from difftest.api import compare, compile  # noqa: A004
    from difftest.deployed import load
    from difftest.script import tuned

__all__ = ["InputError", "compare", "compile", "load", "tuned"]


_HOMES = {"compare": "api", "compile": "api", "load": "deployed", "tuned": "script"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'difftest' has no attribute {name!r}")
    return getattr(import_module(f"difftest.{_HOMES[name]}"), name)
