"""Vela in child processes, so that many sketches are priced at once and a crash is only one bad alternative."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import NamedTuple

from difftest.backends.fused_rescales import BIAS_PREFIX, with_unit_scales
from difftest.backends.streams.editing import cycles_without_copies
from difftest.backends.vela import VelaError, VelaResult, compile_model, estimate_unpacked
from difftest.errors import describe
from difftest.execute.timing import time_stream
from difftest.support import cores
from difftest.support.endings import ending
from difftest.targets.target import Target

_LONGEST_COMPILE_S = 120


class Priced(NamedTuple):
    cycles: int
    stream_cycles: int
    sram_bytes: int
    flash_bytes: int
    scratch_bytes: int
    command_bytes: int
    edited_cycles: int | None = None  # of the stream, once its copies are dropped

    @property
    def npu_bytes(self) -> int:
        return self.flash_bytes + self.command_bytes


class Refused(NamedTuple):
    """Vela does not take the graph."""

    message: str


class Crashed(NamedTuple):
    """Nothing is known of the graph. It is not `repeatable` where the machine may be to blame."""

    message: str
    repeatable: bool


Price = Priced | Refused | Crashed


class Ticket:
    """For a price that may still be in the making."""

    price: Price | None = None


class VelaPool:
    """It has a child for each core. Each is small, as it loads no framework, and ends when this process does."""

    def __init__(self) -> None:
        self.children: dict[Connection, subprocess.Popen[bytes]] = {}
        self._busy: dict[Connection, Ticket] = {}

    def submit(self, tosa: bytes, target: Target, is_large: bool = False) -> Ticket:
        while len(self._busy) >= cores.count():
            self._collect()
        pipe = next((each for each in self.children if each not in self._busy), None) or self._start()
        with contextlib.suppress(ConnectionError):  # The wait for its answer finds out how the child ended.
            pipe.send((tosa, target, is_large))
        self._busy[pipe] = Ticket()
        return self._busy[pipe]

    def result(self, ticket: Ticket) -> Price:
        while ticket.price is None:
            self._collect()
        return ticket.price

    def prices(self, jobs: Sequence[tuple[bytes, Target]]) -> list[Price]:
        return [self.result(ticket) for ticket in [self.submit(*job) for job in jobs]]

    def close(self) -> None:
        for ticket in self._busy.values():
            ticket.price = Crashed("the pool was closed", repeatable=False)
        self._busy.clear()
        for pipe in list(self.children):
            self.children[pipe].kill()
            self._end(pipe)

    def _collect(self) -> None:
        ready = wait(list(self._busy))
        for pipe in [each for each in self._busy if each in ready]:
            ticket = self._busy.pop(pipe)
            try:
                ticket.price = pipe.recv()
            except (EOFError, ConnectionError):
                ticket.price = _crash(self._end(pipe))

    def _end(self, pipe: Connection) -> int:
        pipe.close()
        return self.children.pop(pipe).wait()

    def _start(self) -> Connection:
        ours, theirs = Pipe()
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": tempfile.gettempdir()}
        with theirs:
            script = f"import {__name__} as pool; pool._serve(pool.Connection({theirs.fileno()}))"
            self.children[ours] = subprocess.Popen(
                [sys.executable, "-P", "-c", script],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=environment,
                pass_fds=[theirs.fileno()],
            )
        return ours


def _crash(code: int) -> Crashed:
    if code == -signal.SIGALRM:
        return Crashed(f"Vela gave no result in {_LONGEST_COMPILE_S} s", repeatable=False)
    message, is_own_fault = ending(code)
    return Crashed(message, is_own_fault)


def _compiled(tosa: bytes, target: Target, is_large: bool) -> VelaResult:
    if BIAS_PREFIX.encode() in tosa:
        tosa, _ = with_unit_scales(tosa, target)
    if is_large:
        with contextlib.suppress(VelaError):  # Unpacked, it may not fit a memory that it otherwise would.
            return estimate_unpacked(tosa, target)
    return compile_model(tosa, "tosa", target, layers=False)


def _priced(tosa: bytes, target: Target, is_large: bool = False) -> Price:
    try:
        result = _compiled(tosa, target, is_large)
        image = result.image()
        stream = time_stream(image.payload, target).cycles
        edited = None if is_large else cycles_without_copies(image, target)
    except VelaError as error:
        return Refused(str(error))
    except Exception as error:
        traceback.print_exc()
        return Crashed(describe(error), repeatable=not isinstance(error, OSError | MemoryError))
    sizes = result.sram_bytes, result.flash_bytes, result.scratch_bytes, len(image.payload)
    return Priced(result.cycles, stream, *sizes, edited)


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            job = pipe.recv()
            signal.alarm(_LONGEST_COMPILE_S)
            pipe.send(_priced(*job))
            signal.alarm(0)


VELA = VelaPool()  # one for all searches, so that its children stay warm
