"""A command stream on the simulator, over memory that comes from the firmware.

Arm's weight codec ends its process on damaged data, so the simulator has one of its own.
"""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from difftest.emulate import Fault
from difftest.emulate.qemu import end_with_parent
from difftest.errors import InputError
from difftest.execute.machine import Machine
from difftest.execute.npu.memory import COMPUTED, Region
from difftest.formats.errors import OutOfBounds, SimulationError, Unsupported
from difftest.formats.image import Image

REGIONS = 8
_SPARE_BYTES = 16 << 20  # beyond a buffer's stated size, so that its true need can be told
T = TypeVar("T")


class Program(NamedTuple):
    """`sizes` are as the firmware states them, for each region that it gives."""

    payload: bytes
    constants: bytes
    sizes: tuple[int, ...]


class Npu:
    def __init__(self) -> None:
        self._child = ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _start)
        self._child.submit(int).result()  # It forks now, before there are connections to inherit.

    def close(self) -> None:
        self._child.shutdown()

    def needs(self, program: Program) -> dict[int, int]:
        """How many bytes the stream uses of each region but the constants."""
        return self._call(_needs, program)

    def run(self, program: Program, regions: dict[int, bytes]) -> dict[int, bytes]:
        return self._call(_run, program, regions)

    def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return self._child.submit(function, *arguments).result()
        except BrokenProcessPool:
            raise Fault(
                "the weights are damaged, or belong to another stream: Arm's codec cannot decode them"
            ) from None
        except OutOfBounds as error:
            raise Fault(f"a buffer is too small for the command stream: {error}") from error
        except Unsupported as error:
            raise Fault(f"the command stream is illegal, or beyond the simulator: {error}") from error
        except (SimulationError, InputError) as error:
            raise Fault(f"the command stream is illegal: {error}") from error


def _start() -> None:
    end_with_parent()
    os.setsid()
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)


@lru_cache(maxsize=16)
def _planned(program: Program) -> tuple[Machine, Sequence[tuple[int, Region]]]:
    sizes = [*program.sizes, *[0] * REGIONS]
    regions = {number: Region(number, sizes[number] + _SPARE_BYTES * (number <= 2)) for number in range(1, REGIONS)}
    for region in regions.values():
        region.state[:] = COMPUTED  # Nobody can tell what the firmware has written.
    machine = Machine(Image(program.payload, program.constants, {}), regions)
    machine.prepare()
    return machine, [(number, region) for number, region in regions.items() if region.used_bytes]


def _needs(program: Program) -> dict[int, int]:
    return {number: region.used_bytes for number, region in _planned(program)[1]}


def _run(program: Program, contents: dict[int, bytes]) -> dict[int, bytes]:
    machine, regions = _planned(program)
    for number, region in regions:
        region.data[: region.used_bytes] = np.frombuffer(contents[number], np.uint8)
    machine.run([])
    return {number: region.data[: region.used_bytes].tobytes() for number, region in regions}
