"""Cycles counted from a command stream and the memory system alone. No arithmetic is run. See `docs/timing.md`."""

import functools
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from difftest.execute.families import family_of
from difftest.execute.npu.dma import Transfer
from difftest.execute.npu.memory import SHRAM
from difftest.execute.npu.operation import Operation
from difftest.execute.npu.work import Work
from difftest.formats.commands import DMA, DMA_WAIT, KERNEL_WAIT, Command, bits, operations, read_payload
from difftest.records.schema import Limit
from difftest.targets.npu import QUEUED_OPERATIONS, Npu
from difftest.targets.target import Area, Target

_AREAS: dict[int, Area] = {0: "const", 2: "cache"}  # by region; the rest are the arena
_REMEMBERED = 4  # jobs, which is as many as any queue holds


class Step(NamedTuple):
    """One operation, with all the cycles since the one before it ended."""

    word: int
    cycles: int
    bound_by: Limit


class Timing(NamedTuple):
    """`floor` is the most of: the MACs over the array's size, and each memory's bytes over its bandwidth."""

    cycles: int
    floor: int
    steps: list[Step]
    moved: dict[str, int]  # bytes, by memory


@dataclass
class _Job:
    """Something that runs from `start` to `end`, and keeps each memory's port busy for some cycles in that time."""

    start: float
    end: float
    busy: dict[str, float] = field(default_factory=dict)

    def takes(self, memory: str, start: float, end: float) -> float:
        overlap = min(end, self.end) - max(start, self.start)
        return self.busy.get(memory, 0) * overlap / (self.end - self.start) if overlap > 0 else 0


class _Memory(NamedTuple):
    """Rates are bytes a cycle."""

    rate: float
    read_rate: float
    write_rate: float
    read_latency: float
    write_latency: float

    @staticmethod
    def of(name: str, target: Target) -> "_Memory":
        def key(what: str, default: float) -> float:
            return float(target.system.get(f"{name}_{what}", default))

        rate, ports = target.bytes_a_cycle(name), target.ports_to(name)

        def one_way(way: str) -> float:
            # Only so many bursts can be under way, and each takes the latency.
            under_way, latency = ports * key(f"max_{way}s", 0) * key("burst_length", 0), key(f"{way}_latency", 0)
            return min(rate, under_way / latency) if under_way and latency else rate

        return _Memory(rate, one_way("read"), one_way("write"), key("read_latency", 0), key("write_latency", 0))

    def cycles(self, read: int, written: int) -> float:
        return max((read + written) / self.rate, read / self.read_rate, written / self.write_rate)


def time_stream(payload: bytes, target: Target) -> Timing:
    stream = read_payload(payload)
    return time_commands(operations(stream), stream.npu, target)


def time_commands(commands: Iterable[Command], npu: Npu, target: Target) -> Timing:
    clock = _Clock(npu, target)
    for command in commands:
        clock.issue(command)
    return clock.timing()


def read_rate(target: Target, area: Area) -> float:
    """In bytes a cycle."""
    return _Memory.of(target.memory_of(area), target).read_rate


class _Clock:
    """The commands are issued in order, into one short queue for operations and one for DMA."""

    def __init__(self, npu: Npu, target: Target) -> None:
        self._npu, self._family = npu, family_of(npu)
        self._chain: list[Operation] = []
        self._names = {region: target.memory_of(_AREAS.get(region, "arena")) for region in range(8)}
        self._memories = {name: _Memory.of(name, target) for name in self._names.values()}
        self._now = self._memories[self._names[0]].read_latency
        self._operations, self._dmas = deque[_Job](maxlen=_REMEMBERED), deque[_Job](maxlen=_REMEMBERED)
        self._moved, self._macs, self._word = Counter[str](), 0, 0
        self._steps: list[Step] = []
        self._stalled_by: Limit = "overhead"

    def issue(self, command: Command) -> None:
        self._fetch(command)
        if command.name in (DMA_WAIT, KERNEL_WAIT):
            self._wait(self._dmas if command.name == DMA_WAIT else self._operations, bits(command.parameter, 0, 4))
        elif command.name == DMA:
            self._wait(self._dmas, self._npu.queued_dmas - 1)
            self._dma(self._family.transfer(command))
        else:
            self._chain.append(operation := self._family.operation(command))
            if not operation.is_chained:
                self._wait(self._operations, QUEUED_OPERATIONS - 1)
                self._operation(
                    self._chain[0], operation, functools.reduce(Work.then, map(self._family.work, self._chain))
                )
                self._chain = []

    def timing(self) -> Timing:
        ports = [moved / self._memories[name].rate for name, moved in self._moved.items()]
        floor = max(self._macs / self._npu.macs, *ports, 0)
        end = max(self._now, floor, *(job.end for job in (*self._operations, *self._dmas)))
        return Timing(round(end), round(floor), self._steps, dict(self._moved))

    def _fetch(self, command: Command) -> None:
        """Commands lie with the constants, and share their port with any DMA that is running."""
        name, size = self._names[0], 4 * (command.word + 1 - self._word)
        cycles = max(self._memories[name].cycles(size, 0), size / 4)
        self._word = command.word + 1
        self._moved[name] += size
        self._now = self._shared({name: cycles}, self._now, cycles, self._dmas)

    def _wait(self, jobs: deque[_Job], may_remain: int) -> None:
        if len(jobs) > may_remain and (job := jobs[-1 - may_remain]).end > self._now:
            self._now = job.end
            if jobs is self._dmas:
                self._stalled_by = self._limit(max(job.busy, key=job.busy.__getitem__))

    def _limit(self, memory: str) -> Limit:
        return "sram" if memory == "Sram" else "flash"

    def _busy(self, reads: Counter[int], writes: Counter[int]) -> dict[str, float]:
        sizes: dict[str, list[int]] = {}
        for way, by_region in enumerate((reads, writes)):
            for region, size in by_region.items():
                if region != SHRAM:
                    sizes.setdefault(self._names[region & 7], [0, 0])[way] += size
                    self._moved[self._names[region & 7]] += size
        return {name: self._memories[name].cycles(*both) for name, both in sizes.items()}

    def _shared(self, busy: dict[str, float], start: float, alone: float, others: deque[_Job]) -> float:
        """When something that would take `alone` cycles ends, as it shares each port evenly with the `others`."""
        end = start + alone
        for memory, cycles in busy.items():
            for job in others:
                if taken := min(job.takes(memory, start, start + alone), cycles):
                    end = max(end, start + cycles + taken)
                    job.end = max(job.end, job.start + job.busy[memory] + taken)
                    job.busy[memory] += taken
        return end

    def _dma(self, transfer: Transfer) -> None:
        start = max(self._now, self._dmas[-1].end if self._dmas else 0)
        size = transfer.size
        busy = self._busy(Counter({transfer.source.region: size}), Counter({transfer.target.region: size}))
        end = self._shared(busy, start, max(busy.values()), self._operations)
        self._dmas.append(_Job(start, end + self._memories[self._names[transfer.source.region]].read_latency, busy))

    def _operation(self, operation: Operation, last: Operation, work: Work) -> None:
        """`last` ends the chain that `operation` starts, and is most often the same."""
        command = operation.command
        free = self._operations[-1].end if self._operations else 0.0
        start, busy = max(self._now, free), self._busy(work.reads, work.writes)
        stages = [max(work.array, work.decoder), work.output, *busy.values()]
        # The first block passes through the other stages with nothing beside it, unless BLOCKDEP lets it start early.
        latency = self._memories[self._names[command["IFM_REGION"] & 7]].read_latency
        latency += self._memories[self._names[last.command["OFM_REGION"] & 7]].write_latency
        filling = (latency + (sum(stages) - max(stages)) / operation.blocks) / (1 + command["BLOCKDEP"])
        end = self._shared(busy, start, max(stages), self._dmas) + filling
        self._operations.append(_Job(start, end, busy))
        self._macs += work.macs
        shares: list[tuple[float, Limit]] = [(max(work.array, work.output), "macs"), (filling, "overhead")]
        shares += [(work.decoder, "overhead"), (start - free, self._stalled_by)]
        shares += [(cycles, self._limit(memory)) for memory, cycles in busy.items()]
        self._steps.append(Step(command.word, round(end - free), max(shares, key=lambda share: share[0])[1]))
        self._stalled_by = "overhead"
