"""Fetch weights into free SRAM while earlier layers keep the MAC array busy.

Identity: only the place from which weights are read changes. DMA brings them there in pieces, beside the operations.

Cause: the last layers of a network have many weights and few pixels, so they wait for flash while most of the SRAM is
empty. Vela fetches at most one layer ahead.
"""

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from difftest.backends.streams.placing import Layout
from difftest.backends.streams.plan import ALIGNMENT, MAPS, Access, Buffer, Job, Plan, dma
from difftest.execute.npu.operation import region_of, round_up
from difftest.execute.timing import read_rate, time_commands
from difftest.execute.u55.geometry import Geometry
from difftest.formats.commands import Command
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


class Policy(NamedTuple):
    """A large fetch that comes late leaves no time for small ones, which have SRAM only near their use."""

    is_largest_first: bool  # or else in the order of their use
    eager: int = 0  # so many, from the first, start as soon as they have SRAM, and the rest as late as they can


POLICIES = Policy(False), Policy(True), Policy(True, eager=1)


def fetch_early(plan: Plan, target: Target, most_bytes: int, waited: np.ndarray, policy: Policy) -> bool:
    """`waited` has each operation's cycles as the plan stands. It says whether anything now comes early."""
    fetches, unhindered = _fetches(plan), _unhindered(plan, target)
    spare = _SHARE * read_rate(target, "const") * unhindered  # bytes, in each turn
    wanted = []
    for fetch in fetches:
        if (waited - unhindered)[fetch.turns].sum() >= _LEAST_WAIT:
            wanted.append(fetch)
        else:
            spare[max(fetch.turns[0] - bool(fetch.staged), 0)] -= fetch.size
    wanted.sort(key=lambda fetch: -fetch.size if policy.is_largest_first else fetch.turns[0])
    pieces: list[Job] = []
    for number, fetch in enumerate(wanted):
        others = [buffer for buffer in plan.buffers if buffer is not fetch.staged]
        layout = Layout(others)
        turns = _turns_with_room(fetch, layout, most_bytes)
        if (sizes := _pieces(fetch, spare, turns if number < policy.eager else turns[::-1])) is None:
            continue
        plan.buffers = [*others, buffer := _place(fetch, layout, min(sizes))]
        _redirect(plan, fetch, buffer.start)
        done = 0
        for turn, size in sorted(sizes.items()):
            pieces.append(Job(dma(CONSTANTS, fetch.start + done, buffer.start + done, size), turn + 1))
            spare[turn] -= size
            done += size
    # A turn's pieces follow the DMAs that Vela has there, since the next operation needs those first.
    plan.jobs = sorted([*plan.jobs, *pieces], key=lambda job: (job.turn, not job.is_dma))
    return bool(pieces)


def _turns_with_room(fetch: Fetch, layout: Layout, most_bytes: int) -> range:
    def fits(turn: int) -> bool:
        return _place(fetch, layout, turn).start + fetch.size <= most_bytes

    return range(bisect_left(range(fetch.turns[0]), True, key=fits), fetch.turns[0])


def _place(fetch: Fetch, layout: Layout, turn: int) -> Buffer:
    """For a fetch that starts in this turn, when the operation before may still be running."""
    first, last = turn + 1 - QUEUED_OPERATIONS, fetch.turns[-1]
    return Buffer([], layout.lowest_free(first, last, fetch.size), fetch.size, first, last)


def _fetches(plan: Plan) -> list[Fetch]:
    found = [fetch for buffer in plan.buffers if (fetch := _staged(buffer))]
    direct: dict[tuple[int, int], Fetch] = {}
    for job in (job for job in plan.jobs if not job.is_dma):
        command = job.command
        names = [
            name
            for name in Geometry(command).constants(plan.stream.npu.cores)
            if command[region_of(name)] == CONSTANTS and command[f"{name}_LENGTH"]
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


def _pieces(fetch: Fetch, spare: np.ndarray, turns: range) -> dict[int, int] | None:
    """Their sizes, in the first of these turns in which the flash has time for them."""
    sizes, left = {}, fetch.size
    for turn in turns:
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
        job.command.registers.update({region_of(name): SCRATCH, f"{name}_BASE": start + offset})
