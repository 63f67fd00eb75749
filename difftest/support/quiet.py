"""Keeps the compilers' chatter out of the terminal."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_LIBC = ctypes.CDLL(None)


@contextlib.contextmanager
def output_to(path: Path) -> Iterator[None]:
    """Append all that this process prints, from Python or from native code, to `path`."""
    with path.open("a", encoding="utf-8", errors="replace", buffering=1) as log:
        _flush()
        saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        try:
            for descriptor in saved:
                os.dup2(log.fileno(), descriptor)
            with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
                yield
        finally:
            _flush()
            for descriptor, original in saved.items():
                os.dup2(original, descriptor)
                os.close(original)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    _LIBC.fflush(None)
