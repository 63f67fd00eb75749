"""From commands to steps over fixed buffers."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from difftest.execute.npu.memory import Memory
from difftest.execute.npu.waits import Queues
from difftest.formats.commands import DMA, DMA_WAIT, KERNEL_WAIT, Command

Step = Callable[[], object]


class Planner(ABC):
    """Give it every command of one stream, in order. It raises where the hardware would not allow one."""

    def __init__(self, memory: Memory, queues: Queues) -> None:
        self._memory, self._queues = memory, queues

    def plan(self, command: Command) -> Step | None:
        if command.name in (DMA_WAIT, KERNEL_WAIT):
            self._queues.wait(command)
            return None
        return self._dma(command) if command.name == DMA else self._operation(command)

    @abstractmethod
    def _dma(self, command: Command) -> Step: ...

    @abstractmethod
    def _operation(self, command: Command) -> Step: ...
