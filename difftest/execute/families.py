"""How each NPU's commands are read."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from difftest.execute.npu.dma import Transfer
from difftest.execute.npu.memory import Memory
from difftest.execute.npu.operation import Operation
from difftest.execute.npu.planner import Planner
from difftest.execute.npu.work import Work
from difftest.execute.u55 import dma as u55_dma
from difftest.execute.u55 import work as u55_work
from difftest.execute.u55.geometry import Geometry
from difftest.execute.u55.planner import U55Planner
from difftest.execute.u85 import dma as u85_dma
from difftest.execute.u85 import work as u85_work
from difftest.execute.u85.geometry import U85Geometry
from difftest.execute.u85.planner import U85Planner
from difftest.formats.commands import Command
from difftest.targets.npu import U55, U85, Npu


class Family(NamedTuple):
    operation: Callable[[Command], Operation]
    transfer: Callable[[Command], Transfer]
    work: Callable[[Any], Work]  # of one of its own operations
    planner: Callable[[Memory], Planner]


def family_of(npu: Npu) -> Family:
    if isinstance(npu, U55):
        return Family(Geometry, u55_dma.transfer_of, partial(u55_work.work_of, npu=npu), partial(U55Planner, npu))
    assert isinstance(npu, U85)
    operation, work = partial(U85Geometry, npu=npu), partial(u85_work.work_of, npu=npu)
    return Family(operation, u85_dma.transfer_of, work, partial(U85Planner, npu))
