"""Timing a command, with the memory of all its processes."""

import contextlib
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

import psutil


class Unmeasured(Exception):
    """What was to be timed did not do its work, so its time means nothing."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int
    printed: str


def python(*words: object, statuses: tuple[int, ...] = (0,)) -> Timing:
    """The peak is of the resident memory summed over the process tree, read twice a second."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *map(str, words)], stdin=subprocess.DEVNULL, stdout=out, stderr=errors)
        while True:
            with contextlib.suppress(psutil.TimeoutExpired):
                status = process.wait(0.5)
                break
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        seconds = time.perf_counter() - started
        out.seek(0)
        errors.seek(0)
        if status not in statuses or (status and "Traceback" in errors.read()):
            errors.seek(0)
            raise Unmeasured(f"exit status {int(status)}: {' '.join(errors.read().splitlines()[-1:])}")
        return Timing(seconds, peak, out.read())


def difftest(*words: object) -> Timing:
    """A gap is a result too."""
    return python("-m", "difftest", *words, statuses=(0, 1))
