"""Fetch weights into free SRAM while earlier layers keep the MAC array busy.

Identity: only the place from which weights are read changes. DMA brings them there in pieces, beside the operations.

Cause: the last layers of a network have many weights and few pixels, so they wait for flash while most of the SRAM is
empty. Vela fetches at most one layer ahead.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from difftest.backends.streams.placing import Layout
from difftest.backends.streams.plan import ALIGNMENT, MAPS, Access, Buffer, Job, Plan, region_register
from difftest.execute.u55.geometry import Geometry, round_up
from difftest.execute.u55.timing import read_rate, time_commands
from difftest.formats.commands import DMA, Command
from difftest.formats.delegate import CONSTANTS, SCRATCH
from difftest.targets.npu import QUEUED_OPERATIONS
from difftest.targets.target import Target

_LEAST_WAIT = 200  # cycles, which is about what a DMA's commands and latency take
_SMALLEST_PIECE = 256
_SHARE = 0.9  # of the flash's time that is planned for, since commands come from there too


@dataclass(eq=False)
class Fetch:
    """A run of constants, and the streams in it that operations read, each with its place in the run."""

    start: int
    size: int
    readers: list[tuple[Job, str, int]] = field(default_factory=list)
    staged: Buffer | None = None  # where Vela's own DMA puts it

    @property
    def turns(self) -> list[int]:
        return sorted({job.turn for job, _, _ in self.readers})


ORDERS: tuple[Callable[[Fetch], int], ...] = (lambda fetch: fetch.turns[0], lambda fetch: -fetch.size)


def fetch_early(plan: Plan, target: Target, most_bytes: int, waited: np.ndarray, order: Callable[[Fetch], int]) -> int:
    """`waited` has each operation's cycles as the plan stands. It gives how many bytes now come early."""
    fetches, rate = _fetches(plan), read_rate(target, plan.stream.npu, "const")
    unhindered = _unhindered(plan, target)
    wanted = [each for each in fetches if (waited - unhindered)[each.turns].sum() >= _LEAST_WAIT]
    spare = _SHARE * rate * unhindered  # bytes, in each turn
    for fetch in (each for each in fetches if each not in wanted):
        spare[max(fetch.turns[0] - bool(fetch.staged), 0)] -= fetch.size
    pieces: list[Job] = []
    count = 0
    for fetch in sorted(wanted, key=order):
        if (sizes := _pieces(fetch, spare)) is None:
            continue
        first, others = min(sizes) + 1 - QUEUED_OPERATIONS, [x for x in plan.buffers if x is not fetch.staged]
        start = Layout(others).lowest_free(first, fetch.turns[-1], fetch.size)
        if start + fetch.size > most_bytes:
            continue
        plan.buffers = [*others, Buffer([], start, fetch.size, first, fetch.turns[-1])]
        _redirect(plan, fetch, start)
        done = 0
        for turn, size in sorted(sizes.items()):
            pieces.append(_dma(fetch.start + done, start + done, size, turn))
            spare[turn] -= size
            done += size
        count += fetch.size
    plan.jobs = _interleaved(plan.jobs, pieces)
    return count


def _fetches(plan: Plan) -> list[Fetch]:
    found = [fetch for buffer in plan.buffers if (fetch := _staged(buffer))]
    direct: dict[tuple[int, int], Fetch] = {}
    for job in (job for job in plan.jobs if not job.is_dma):
        command = job.command
        names = [
            name
            for name in Geometry(command).constants(plan.stream.npu.cores)
            if command[region_register(name)] == CONSTANTS and command[f"{name}_LENGTH"]
        ]
        for run in _runs(command, names):
            start = min(command[f"{name}_BASE"] for name in run)
            size = max(command[f"{name}_BASE"] + command[f"{name}_LENGTH"] for name in run) - start
            fetch = direct.setdefault((start, size), Fetch(start, round_up(size, ALIGNMENT)))
            fetch.readers += [(job, name, command[f"{name}_BASE"] - start) for name in run]
    return [*found, *direct.values()]


def _runs(command: Command, names: list[str]) -> list[list[str]]:
    """Scales mostly lie just before their weights. They are apart where layers share the weights."""
    starts = [command[f"{name}_BASE"] for name in names]
    lengths = [command[f"{name}_LENGTH"] for name in names]
    if names and max(np.add(starts, lengths)) - min(starts) <= sum(lengths) + ALIGNMENT * len(names):
        return [names]
    return [run for kind in ("WEIGHT", "SCALE") if (run := [name for name in names if name.startswith(kind)])]


def _staged(buffer: Buffer) -> Fetch | None:
    writer, *readers = buffer.accesses
    if writer.job is None or writer.name != "DMA0_DST" or writer.job.command["DMA0_SRC_REGION"] != CONSTANTS:
        return None
    if not readers or any(each.job is None or each.job.is_dma or each.name in MAPS for each in readers):
        return None
    streams = [(each.job, each.name, each.span[0] - writer.span[0]) for each in readers if each.job]
    return Fetch(writer.job.command["DMA0_SRC"], round_up(writer.size, ALIGNMENT), streams, buffer)


def _unhindered(plan: Plan, target: Target) -> np.ndarray:
    """Each operation's cycles if its weights were in SRAM already."""
    jobs, in_sram = [job for job in plan.jobs if not job.is_dma], {"WEIGHT_REGION": SCRATCH, "SCALE_REGION": SCRATCH}
    commands = [replace(job.command, registers=job.command.registers | in_sram) for job in jobs]
    cycles = np.zeros(plan.turns)
    cycles[[job.turn for job in jobs]] = [x.cycles for x in time_commands(commands, plan.stream.npu, target).steps]
    return cycles


def _pieces(fetch: Fetch, spare: np.ndarray) -> dict[int, int] | None:
    """Their sizes by turn, as late as the flash has time for them."""
    sizes, left = {}, fetch.size
    for turn in reversed(range(fetch.turns[0])):
        if (size := min(int(spare[turn]) // ALIGNMENT * ALIGNMENT, left)) >= min(_SMALLEST_PIECE, left):
            sizes[turn] = size
            if not (left := left - size):
                return sizes
    return None


def _redirect(plan: Plan, fetch: Fetch, start: int) -> None:
    if fetch.staged is not None:
        writer: Access = fetch.staged.accesses[0]
        plan.jobs = [job for job in plan.jobs if job is not writer.job]
    for job, name, offset in fetch.readers:
        job.command.registers.update({region_register(name): SCRATCH, f"{name}_BASE": start + offset})


def _dma(source: int, target: int, size: int, turn: int) -> Job:
    regions = {"DMA0_SRC_REGION": CONSTANTS, "DMA0_DST_REGION": SCRATCH}
    return Job(Command(DMA, 0, 0, {**regions, "DMA0_SRC": source, "DMA0_DST": target, "DMA0_LEN": size}), turn + 1)


def _interleaved(jobs: list[Job], pieces: list[Job]) -> list[Job]:
    """A turn's pieces follow the DMAs that Vela has there, since the next operation needs those first."""
    return sorted([*jobs, *pieces], key=lambda job: (job.turn, not job.is_dma))
