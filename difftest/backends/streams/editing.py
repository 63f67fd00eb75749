"""Trying the edits on one of Vela's results, and keeping those that the timing model prices better."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from difftest.backends.streams.drop_copies import drop_copies, has_copies
from difftest.backends.streams.early_weights import POLICIES, Policy, fetch_early
from difftest.backends.streams.overtaking import mended_payload
from difftest.backends.streams.placing import pack
from difftest.backends.streams.plan import Plan
from difftest.backends.streams.state_in_place import copy_by_dma, pin_states
from difftest.backends.streams.writing import with_waits
from difftest.backends.vela import VelaLayer, VelaResult, busiest
from difftest.execute.timing import Timing, time_commands, time_stream
from difftest.formats.commands import DMA_WAIT, KERNEL_WAIT, operations, with_commands
from difftest.formats.delegate import FAST_SCRATCH, SCRATCH
from difftest.formats.image import Image, Port
from difftest.targets.npu import U55
from difftest.targets.target import Target

_LEAST_GAIN = 0.99  # For less, a stream stays as Vela wrote it.
_WORTH_OF_SRAM = 0.1  # A tenth more must save a hundredth more of the cycles.


class Edits(NamedTuple):
    names: frozenset[str] = frozenset()  # that are allowed
    most_bytes: int = 0  # to which the scratch may grow


NO_EDITS = Edits()
States = Sequence[tuple[int, int]]  # by the numbers of the partition's own inputs and outputs


class _Edited(NamedTuple):
    plan: Plan
    image: Image
    timing: Timing
    saved: dict[str, int]  # the cycles, by the name of each edit that was made


def finished(result: VelaResult, target: Target, edits: Edits, states: States = ()) -> VelaResult:
    """For TOSA."""
    image = result.image()
    image = replace(image, payload=mended_payload(image.payload))
    best = _Editor(image, target, edits, states).best() if edits.names and _is_editable(image, target) else None
    if best is None:
        return result.with_image(image)
    live = best.plan.live_bytes()
    jobs = [job for job in best.plan.jobs if not job.is_dma]
    done = {job.command.word: (step, int(live[job.turn])) for job, step in zip(jobs, best.timing.steps, strict=True)}
    layers: list[VelaLayer] = []
    for layer in result.layers:
        own = [done[word] for word in layer.words if word in done]
        held = max((size for _, size in own), default=layers[-1].sram_bytes if layers else 0)
        layers.append(replace(layer, bound_by=busiest(step for step, _ in own) or layer.bound_by, sram_bytes=held))
    return replace(result.with_image(best.image), layers=layers, edits=best.saved)


def cycles_without_copies(image: Image, target: Target) -> int | None:
    """For pricing; None if no copy can be dropped. Buffers keep their places, so it takes memory to be ample."""
    if _is_editable(image, target) and has_copies(image):
        plan = Plan(image)
        if drop_copies(plan, sum(buffer.size for buffer in plan.buffers)):
            kept = {job.command.word: job.command for job in plan.jobs}
            commands = (x if x.name in (DMA_WAIT, KERNEL_WAIT) else kept.get(x.word) for x in operations(plan.stream))
            return time_commands(filter(None, commands), plan.stream.npu, target).cycles
    return None


def _is_editable(image: Image, target: Target) -> bool:
    return isinstance(target.npu, U55) and target.memory_of("arena") == "Sram" and not image.region_sizes[FAST_SCRATCH]


class _Editor:
    def __init__(self, image: Image, target: Target, edits: Edits, states: States) -> None:
        self._image, self._target, self._edits, self._states = image, target, edits, states
        self._own_bytes, self._own_cycles = image.region_sizes[SCRATCH], time_stream(image.payload, target).cycles

    def best(self) -> _Edited | None:
        """A state in place comes before cycles, since the CPU's copies are in neither count."""
        best, cycles, size = None, self._own_cycles, self._own_bytes
        for most_bytes in dict.fromkeys((self._own_bytes, max(self._own_bytes, self._edits.most_bytes))):
            if (tried := min(self._within(most_bytes), key=lambda each: each.timing.cycles, default=None)) is None:
                continue
            growth = max(tried.plan.scratch_bytes / size, 1)
            is_gain = tried.timing.cycles * growth**_WORTH_OF_SRAM <= _LEAST_GAIN * cycles
            if is_gain or (best is None and "state_in_place" in tried.saved):
                best, cycles, size = tried, tried.timing.cycles, max(tried.plan.scratch_bytes, size)
        return best

    def _within(self, most_bytes: int) -> Iterator[_Edited]:
        """Where the packing wastes space, fewer copies are dropped."""
        for most_live in dict.fromkeys((most_bytes, self._own_bytes, 0)):
            if (moved := self._moved(most_live, most_bytes)) is not None:
                yield moved
                if "early_weights" in self._edits.names and self._target.memory_of("const") != "Sram":
                    waits = (step.bound_by == "flash" for step in moved.timing.steps)
                    for policy in POLICIES if any(waits) else ():
                        yield self._fetched(most_live, most_bytes, policy)
                return

    def _moved(self, most_live: int, most_bytes: int) -> _Edited | None:
        plan, names = Plan(self._image), self._edits.names
        pinned = pin_states(plan, self._states) if "state_in_place" in names else []
        dropped = drop_copies(plan, most_live, pinned) if "drop_copies" in names and most_live else 0
        copy_by_dma(plan, pinned)
        starts = [buffer.start for buffer in plan.buffers]
        pack(plan)
        if pinned:  # A state that moves needs a place to wait in, beside the scratch.
            most_bytes += sum(buffer.size for buffer in pinned)
        elif not dropped and plan.scratch_bytes > self._own_bytes:
            for buffer, start in zip(plan.buffers, starts, strict=True):
                buffer.shift(start - buffer.start)
        if plan.scratch_bytes > most_bytes:
            return None
        edited = self._written(plan)
        saved = {"state_in_place": 0} if pinned else {}
        return edited._replace(
            saved=saved | ({"drop_copies": self._own_cycles - edited.timing.cycles} if dropped else {})
        )

    def _fetched(self, most_live: int, most_bytes: int, policy: Policy) -> _Edited:
        before = self._moved(most_live, most_bytes)
        assert before is not None
        plan, waited = before.plan, np.zeros(before.plan.turns)
        waited[[job.turn for job in plan.jobs if not job.is_dma]] = [step.cycles for step in before.timing.steps]
        if not fetch_early(plan, self._target, most_bytes, waited, policy):
            return before
        after = self._written(plan)
        return after._replace(saved={**before.saved, "early_weights": before.timing.cycles - after.timing.cycles})

    def _written(self, plan: Plan) -> _Edited:
        assert isinstance(plan.stream.npu, U55)
        payload = with_commands(self._image.payload, with_waits(plan.jobs, plan.stream.npu))
        inputs, outputs = ([Port(SCRATCH, x.offset, x.size) for x in side] for side in (plan.inputs, plan.outputs))
        sizes = {**self._image.region_sizes, SCRATCH: plan.scratch_bytes}
        image = replace(self._image, payload=payload, region_sizes=sizes, inputs=inputs, outputs=outputs)
        return _Edited(plan, image, time_stream(payload, self._target), {})
