"""Under `--runtime c`, let each step leave a state where it found it.

Identity: only addresses change. A state is left in place if the step has read it for the last time before it writes it.

Cause: Vela puts an input and an output where it likes, so the CPU copies every state once or twice in each step.
"""

from collections.abc import Sequence

from difftest.backends.streams.plan import ALIGNMENT, Access, Buffer, Plan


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
