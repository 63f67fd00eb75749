"""Jobs as a command stream, with the waits that their addresses need."""

from collections.abc import Iterator, Sequence

from difftest.backends.streams.plan import Job
from difftest.execute.npu.overtaking import safe_blockdep
from difftest.execute.u55.geometry import Geometry
from difftest.execute.u55.waits import Waits
from difftest.formats.commands import DMA_WAIT, Command
from difftest.targets.npu import U55


def with_waits(jobs: Sequence[Job], npu: U55) -> Iterator[Command]:
    """It raises Illegal where the simulator would."""
    waits, previous = Waits(npu), None
    for job in jobs:
        needed = waits.needed_by(job.command)
        if job.is_dma and waits.is_dma_queue_full:
            needed.setdefault(DMA_WAIT, npu.queued_dmas - 1)  # The queue would hold it back too; this says so.
        for name, may_remain in needed.items():
            waits.wait(wait := Command(name, may_remain, job.command.word, {}))
            yield wait
        if job.is_dma:
            waits.dma(job.command)
        else:
            operation = Geometry(job.command)
            if previous is not None:
                is_next = job.turn == previous[0] + 1  # Vela's figure is for the operation that came before it then.
                job.command.registers["BLOCKDEP"] = safe_blockdep(operation, previous[1]) if is_next else 0
            waits.operation(operation)
            previous = job.turn, operation
        yield job.command
    if waits.is_dma_running:
        yield Command(DMA_WAIT, 0, 0, {})
