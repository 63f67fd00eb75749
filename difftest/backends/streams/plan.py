"""A command stream as jobs and the buffers that they use, each of which can then be moved as a whole."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from difftest.execute.npu.feature_map import Bytes, regular_parts
from difftest.execute.npu.operation import region_of, round_up
from difftest.execute.u55.dma import transfer_of
from difftest.execute.u55.geometry import Geometry
from difftest.formats.commands import DMA, DMA_WAIT, KERNEL_WAIT, Command, bits, operations, read_payload
from difftest.formats.delegate import SCRATCH
from difftest.formats.image import Image, Port
from difftest.targets.npu import QUEUED_OPERATIONS

ALIGNMENT = 16
MAPS = ("IFM", "IFM2", "OFM")


@dataclass(eq=False)
class Job:
    """An operation or a DMA, whose registers may be edited. `turn` counts the operations before it."""

    command: Command
    turn: int
    beside: int = 0  # how many of those may still run while a DMA does

    @property
    def is_dma(self) -> bool:
        return self.command.name == DMA


@dataclass(eq=False)
class Access:
    """`name` starts the names of its registers. With no `job` it is an "input" or an "output", at `offset`."""

    job: Job | None
    name: str
    turns: tuple[int, int]  # the first and the last in which it may happen
    size: int = 0  # unless it is a feature map
    offset: int = 0

    @property
    def writes(self) -> bool:
        return self.name in ("OFM", "DMA0_DST", "input")

    @cached_property
    def parts(self) -> list[Bytes]:
        if self.job is None or self.name not in MAPS:
            return [(self.job.command[self._registers[0]] if self.job else self.offset, (self.size,), (1,))]
        operation = Geometry(self.job.command)
        return regular_parts(
            self.job.command, self.name, operation.shape_of(self.name), operation.item_bytes(self.name)
        )

    @cached_property
    def span(self) -> tuple[int, int]:
        ends = [
            start + sum(side((size - 1) * stride, 0) for size, stride in zip(shape, strides, strict=True))
            for start, shape, strides in self.parts
            for side in (min, max)
        ]
        return min(ends), max(ends) + 1

    def views(self, array: np.ndarray) -> Iterator[np.ndarray]:
        """Of an array that has an entry for each byte of the scratch."""
        size = array.itemsize
        for start, shape, strides in self.parts:
            yield np.ndarray(shape, array.dtype, array, start * size, [stride * size for stride in strides])

    def shift(self, distance: int) -> None:
        self.offset += distance
        if self.job is not None:
            for register in self._registers:
                self.job.command.registers[register] = self.job.command[register] + distance
        self.moved()

    def moved(self) -> None:
        """Call it after any change to where it lies."""
        for name in ("parts", "span"):
            vars(self).pop(name, None)

    @property
    def _registers(self) -> list[str]:
        assert self.job is not None
        if self.name not in MAPS:
            return [self.name if self.job.is_dma else f"{self.name}_BASE"]
        return [f"{self.name}_BASE{tile}" for tile in Geometry(self.job.command).tiles_of(self.name)]


@dataclass(eq=False)
class Buffer:
    accesses: list[Access] = field(default_factory=list)
    start: int = 0
    size: int = 0
    first: int = 0  # turn
    last: int = 0

    def measured(self) -> "Buffer":
        """Call it after any change to its accesses."""
        starts, stops = zip(*(each.span for each in self.accesses), strict=True)
        self.start = min(starts) // ALIGNMENT * ALIGNMENT
        self.size = round_up(max(stops), ALIGNMENT) - self.start
        self.first, self.last = min(x.turns[0] for x in self.accesses), max(x.turns[1] for x in self.accesses)
        return self

    def shift(self, distance: int) -> None:
        self.start += distance
        for access in self.accesses:
            access.shift(distance)


class Plan:
    """For an image whose only writable region is the scratch."""

    def __init__(self, image: Image) -> None:
        self.stream = read_payload(image.payload)
        self.jobs = list(_jobs(operations(self.stream)))
        self.turns = sum(not job.is_dma for job in self.jobs)
        self.inputs = [_port(port, "input", -1) for port in image.inputs]
        self.outputs = [_port(port, "output", self.turns) for port in image.outputs]
        steps = [[each] for each in self.inputs] + list(map(self._accesses, self.jobs)) + [[x] for x in self.outputs]
        self.buffers = _buffers(steps, image.region_sizes[SCRATCH])

    @property
    def scratch_bytes(self) -> int:
        return max(buffer.start + buffer.size for buffer in self.buffers)

    def live_bytes(self) -> np.ndarray:
        """In each turn, and then in those after the last and before the first."""
        live = np.zeros(self.turns + 2, np.int64)
        for buffer in self.buffers:
            live[np.arange(buffer.first, buffer.last + 1)] += buffer.size
        return live

    def merge(self, buffer: Buffer, into: Buffer) -> None:
        into.accesses += buffer.accesses
        into.measured()
        self.buffers.remove(buffer)

    def _accesses(self, job: Job) -> list[Access]:
        """What it writes comes last."""
        command, turn = job.command, job.turn
        if job.is_dma:
            transfer, turns = transfer_of(command), (turn - job.beside, turn)
            regions = {"DMA0_SRC": transfer.source.region, "DMA0_DST": transfer.target.region}
            return [Access(job, name, turns, transfer.size) for name, region in regions.items() if region == SCRATCH]
        operation = Geometry(command)
        names = [*operation.inputs, *operation.constants(self.stream.npu.cores), "OFM"]
        return [
            Access(job, name, (turn, turn), command[f"{name}_LENGTH"])
            for name in names
            if command[region_of(name)] == SCRATCH and (name in MAPS or command[f"{name}_LENGTH"])
        ]


def dma(region: int, source: int, target: int, size: int) -> Command:
    """Into the scratch."""
    regions = {"DMA0_SRC_REGION": region, "DMA0_DST_REGION": SCRATCH}
    return Command(DMA, 0, 0, {**regions, "DMA0_SRC": source, "DMA0_DST": target, "DMA0_LEN": size})


def _port(port: Port, name: str, turn: int) -> Access:
    return Access(None, name, (turn, turn), port.size, port.offset)


def _jobs(commands: Iterator[Command]) -> Iterator[Job]:
    running, turn = deque[int](maxlen=QUEUED_OPERATIONS), 0
    for command in commands:
        if command.name == KERNEL_WAIT:
            while len(running) > bits(command.parameter, 0, 4):
                running.popleft()
        elif command.name == DMA:
            yield Job(command, turn, len(running))
        elif command.name != DMA_WAIT:
            yield Job(command, turn)
            running.append(turn)
            turn += 1


def _buffers(steps: list[list[Access]], size: int) -> list[Buffer]:
    """An access shares a buffer with all that wrote what it reads, and a result with an operand that it replaces."""
    accesses = [access for step in steps for access in step]
    writer, groups, number = np.full(size, -1, np.int32), np.arange(len(accesses)), 0
    for step in steps:
        read = np.zeros(len(accesses) + 1, bool)  # by writer; the last entry is for bytes that have none
        for access in step:
            found = np.zeros_like(read)
            for view in access.views(writer):
                found[view] = True
                if access.writes:
                    view[...] = number
            for group in set(groups[(found & read if access.writes else found)[:-1]]):
                groups[groups == group] = number
            read |= found
            number += 1
    buffers: dict[int, Buffer] = defaultdict(Buffer)
    for group, access in zip(groups, accesses, strict=True):
        buffers[group].accesses.append(access)
    return [buffer.measured() for buffer in buffers.values()]
