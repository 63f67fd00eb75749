"""Compiling with none of the shortcuts."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from difftest.backends.executorch import patches


def no_shortcuts() -> AbstractContextManager[Any]:
    """A checkout may carry a checked version's number, with edits that a shortcut would pass over."""
    return patch.object(patches, "why_off", lambda: ["another toolchain"])
