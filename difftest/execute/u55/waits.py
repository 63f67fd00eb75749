"""The waits of an Ethos-U55, whose smaller sizes also lend the tables' banks to other operations."""

from difftest.execute.npu.memory import SHRAM
from difftest.execute.npu.operation import Operation
from difftest.execute.npu.waits import Queues, Use
from difftest.execute.u55.dma import transfer_of
from difftest.execute.u55.geometry import Geometry
from difftest.formats.commands import DMA, DMA_WAIT, KERNEL_WAIT, Command
from difftest.formats.errors import Illegal
from difftest.targets.npu import TABLE_BYTES, TABLE_SLOT, U55

_SLOTS = range(TABLE_BYTES // TABLE_SLOT)


class Waits(Queues):
    def __init__(self, npu: U55) -> None:
        super().__init__(npu)
        self._lends_tables = not npu.reserves_tables
        self._lost: dict[int, Command] = {}  # slots of tables, with the operation that wrote over each

    @property
    def is_dma_running(self) -> bool:
        return bool(self._dmas)

    @property
    def is_dma_queue_full(self) -> bool:
        return len(self._dmas) == self._dmas.maxlen

    def needed_by(self, command: Command) -> dict[str, int]:
        """The waits that must come before an operation or a DMA, each with how many jobs may still run after it."""
        if command.name == DMA:
            use = Use.of_dma(command, transfer_of(command))
            queues = {KERNEL_WAIT: self._operations, DMA_WAIT: self._dmas}
        else:
            use, queues = self._use(Geometry(command)), {DMA_WAIT: self._dmas}
        clashes = {name: [use.clashes(each) for each in reversed(queue)] for name, queue in queues.items()}
        return {name: each.index(True) for name, each in clashes.items() if any(each)}

    def dma(self, command: Command) -> None:
        self.transfer(command, transfer := transfer_of(command))
        if transfer.target.region == SHRAM:
            start, stop = (address - self._npu.tables_at for address in transfer.target.span[1:])
            self._lost = {slot: by for slot, by in self._lost.items() if not start <= slot * TABLE_SLOT < stop}

    def operation(self, operation: Operation) -> None:
        command, previous = operation.command, self._previous if self._operations else None
        if (ahead := command["BLOCKDEP"]) and previous and previous.table and self._takes_tables(operation):
            raise Illegal(f"BLOCKDEP is {ahead}, so it may write over the table that {previous.command} still reads")
        super().operation(operation)
        for slot in operation.table:
            if slot in self._lost:
                raise Illegal(f"its table shares banks with the buffers of {self._lost[slot]}, and is not loaded again")
        if self._takes_tables(operation):
            self._lost = dict.fromkeys(_SLOTS, command)

    def _takes_tables(self, operation: Operation) -> bool:
        return self._lends_tables and not operation.table

    def _use(self, operation: Operation) -> Use:
        use = super()._use(operation)
        return use._replace(writes=[*use.writes, self._of_slots(_SLOTS)]) if self._takes_tables(operation) else use
