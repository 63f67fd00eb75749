"""Vela in a child process, so that a sketch on which it crashes is only one bad alternative."""

import os
import signal
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple, NoReturn

from difftest.backends.vela import VelaError, VelaResult, compile_model
from difftest.execute.u55.timing import time_stream
from difftest.targets.target import Target

_LONGEST_COMPILE_S = 120


class Figures(NamedTuple):
    cycles: int
    stream_cycles: int
    sram_bytes: int
    flash_bytes: int
    scratch_bytes: int
    command_bytes: int


def _figures(result: VelaResult, target: Target) -> Figures:
    [payload] = result.payloads()
    stream = time_stream(payload, target).cycles if target.is_simulated else result.cycles
    return Figures(result.cycles, stream, result.sram_bytes, result.flash_bytes, result.scratch_bytes, len(payload))


class VelaProcess:
    """The child is a fork, which costs no imports. It ends when this process does."""

    def __init__(self) -> None:
        self._child: tuple[int, Connection] | None = None

    def figures(self, tosa: bytes, target: Target) -> Figures | None:
        """None if Vela does not take the graph."""
        _, pipe = self._child = self._child or self._start()
        try:
            pipe.send((tosa, target))
            return pipe.recv()
        except (EOFError, ConnectionError):
            self.close()
            return None

    def close(self) -> None:
        if self._child is not None:
            (pid, pipe), self._child = self._child, None
            pipe.close()
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

    def _start(self) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        if (pid := os.fork()) == 0:
            ours.close()
            _serve(theirs)
        theirs.close()
        return pid, ours


def _serve(pipe: Connection) -> NoReturn:
    try:
        _release_descriptors(keep=pipe.fileno())
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        while True:
            tosa, target = pipe.recv()
            signal.alarm(_LONGEST_COMPILE_S)
            try:
                result = compile_model(tosa, "tosa", target, layers=False)
                pipe.send(_figures(result, target))
            except VelaError:
                pipe.send(None)
            signal.alarm(0)
    finally:
        os._exit(0)


def _release_descriptors(keep: int) -> None:
    """Held open here, one of the caller's pipes would never show its end to its reader."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in [int(entry.name) for entry in Path("/dev/fd").iterdir()]:
        if number > 2 and number != keep:
            os.dup2(nowhere, number)  # Not closed, since the object that owns it may yet close it.


# One for all searches: after each fork, this process pays a fault for every page that it writes.
VELA = VelaProcess()
