"""Under `--runtime c`, let each step leave a state where it found it.

Identity: only addresses change. A state is left in place if the step has read it for the last time before it writes it.
The copies that shift a cache go by DMA, beside the operations.

Cause: Vela puts an input and an output where it likes, so the CPU copies every state once or twice in each step.
"""

from collections.abc import Collection, Sequence

from difftest.backends.streams.drop_copies import is_copy, is_dense
from difftest.backends.streams.plan import ALIGNMENT, Access, Buffer, Plan, dma
from difftest.formats.delegate import SCRATCH


def pin_states(plan: Plan, pairs: Sequence[tuple[int, int]]) -> list[Buffer]:
    """Each pair is the number of an input and that of the output that feeds it. It gives their common buffers."""
    pinned: list[Buffer] = []
    for ends in ((plan.inputs[fed], plan.outputs[result]) for fed, result in pairs):
        before, after = (next(each for each in plan.buffers if end in each.accesses) for end in ends)
        distance = ends[0].offset - ends[1].offset
        if before is after and not distance:
            pinned.append(before)
        elif before.last < after.first and distance % ALIGNMENT == 0 and _ports(before) + _ports(after) == list(ends):
            after.shift(distance)
            plan.merge(after, into=before)
            pinned.append(before)
    return pinned


def _ports(buffer: Buffer) -> list[Access]:
    return [access for access in buffer.accesses if access.job is None]


def copy_by_dma(plan: Plan, pinned: Collection[Buffer]) -> None:
    """A cache cannot be shifted within itself, since the NPU's order of reads and writes is not documented."""
    ends = {(access.job, access.name): access for buffer in plan.buffers for access in buffer.accesses}
    for job in dict.fromkeys(access.job for buffer in pinned for access in buffer.accesses):
        if job is None or not is_copy(job.command) or (job, "IFM") not in ends:
            continue
        read, written = ends[job, "IFM"], ends[job, "OFM"]
        (source, stop), (target, _) = read.span, written.span
        if is_dense(read) and is_dense(written) and not any(each % ALIGNMENT for each in (source, stop, target)):
            job.command = dma(SCRATCH, source, target, stop - source)
            read.name, written.name = "DMA0_SRC", "DMA0_DST"
            read.size = written.size = stop - source
            read.moved()
            written.moved()
