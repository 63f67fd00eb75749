"""DMA and operations run side by side, so whatever uses the other's bytes must first wait for it."""

from collections import deque
from typing import NamedTuple

from difftest.execute.u55.dma import Transfer
from difftest.execute.u55.feature_map import spans
from difftest.execute.u55.geometry import Geometry
from difftest.execute.u55.memory import SHRAM
from difftest.execute.u55.overtaking import safe_blockdep
from difftest.formats.commands import DMA, DMA_WAIT, KERNEL_WAIT, Command, bits
from difftest.formats.errors import Illegal
from difftest.targets.npu import BANK_BYTES, QUEUED_OPERATIONS, TABLE_BANKS, TABLE_SLOT, Npu

Span = tuple[int, int, int]  # region, start and stop
_SLOTS = TABLE_BANKS * BANK_BYTES // TABLE_SLOT


class _Use(NamedTuple):
    command: Command
    reads: list[Span]
    writes: list[Span]

    def clashes(self, other: "_Use") -> bool:
        pairs = [(a, b) for a in self.writes for b in (*other.reads, *other.writes)]
        pairs += [(a, b) for a in self.reads for b in other.writes]
        return any(a[0] == b[0] and max(a[1], b[1]) < min(a[2], b[2]) for a, b in pairs)


class Waits:
    """Give it every command in order. A full queue lets the next one in only when its oldest has ended."""

    def __init__(self, npu: Npu) -> None:
        self._npu = npu
        self._dmas: deque[_Use] = deque(maxlen=npu.queued_dmas)
        self._operations: deque[_Use] = deque(maxlen=QUEUED_OPERATIONS)
        self._previous: Geometry | None = None
        self._tables = (npu.banks - TABLE_BANKS) * BANK_BYTES
        self._lost: dict[int, Command] = {}  # slots of tables, with the operation that wrote over each

    def wait(self, command: Command) -> None:
        running = self._dmas if command.name == DMA_WAIT else self._operations
        while len(running) > bits(command.parameter, 0, 4):
            running.popleft()

    @property
    def is_dma_running(self) -> bool:
        return bool(self._dmas)

    @property
    def is_dma_queue_full(self) -> bool:
        return len(self._dmas) == self._dmas.maxlen

    def needed_by(self, command: Command) -> dict[str, int]:
        """The waits that must come before an operation or a DMA, each with how many jobs may still run after it."""
        if command.name == DMA:
            use, queues = _of_dma(command), {KERNEL_WAIT: self._operations, DMA_WAIT: self._dmas}
        else:
            use, queues = self._of_operation(Geometry(command)), {DMA_WAIT: self._dmas}
        clashes = {name: [use.clashes(each) for each in reversed(queue)] for name, queue in queues.items()}
        return {name: each.index(True) for name, each in clashes.items() if any(each)}

    def dma(self, command: Command) -> None:
        transfer, use = Transfer.of(command), _of_dma(command)
        _require_apart(use, self._operations, KERNEL_WAIT)
        _require_apart(use, self._dmas, DMA_WAIT)
        self._dmas.append(use)
        if transfer.target_region == SHRAM:
            start, stop = (address - self._tables for address in transfer.written)
            self._lost = {slot: by for slot, by in self._lost.items() if not start <= slot * TABLE_SLOT < stop}

    def operation(self, operation: Geometry) -> None:
        command, use, takes_tables = operation.command, self._of_operation(operation), self._takes_tables(operation)
        reads_previous = self._operations and _Use(command, use.reads, []).clashes(self._operations[-1])
        _require_apart(use, self._dmas, DMA_WAIT)
        if self._operations and self._previous is not None and (ahead := command["BLOCKDEP"]):
            previous = self._previous
            if takes_tables and previous.table:
                raise Illegal(
                    f"BLOCKDEP is {ahead}, so it may write over the table that {previous.command} still reads"
                )
            if reads_previous and safe_blockdep(operation, previous) < ahead:
                raise Illegal(f"BLOCKDEP is {ahead}, so it may read bytes that {previous.command} has yet to write")
        for slot in operation.table:
            if slot in self._lost:
                raise Illegal(f"its table shares banks with the buffers of {self._lost[slot]}, and is not loaded again")
        if takes_tables:
            self._lost = dict.fromkeys(range(_SLOTS), command)
        self._operations.append(use)
        self._previous = operation

    def _takes_tables(self, operation: Geometry) -> bool:
        return not operation.table and not self._npu.reserves_tables

    def _of_operation(self, operation: Geometry) -> _Use:
        command = operation.command

        def of_map(name: str, shape: tuple[int, int, int]) -> list[Span]:
            region = command[f"{name}_REGION"]
            return [(region, *span) for span in spans(command, name, shape, operation.item_bytes(name))]

        reads = [span for name, shape in operation.inputs.items() for span in of_map(name, shape)]
        writes = of_map("OFM", operation.ofm)
        for name in operation.constants(self._npu.cores):
            base = command[f"{name}_BASE"]
            reads.append((command[f"{name.removesuffix('1')}_REGION"], base, base + command[f"{name}_LENGTH"]))
        if self._takes_tables(operation):
            writes.append(self._of_slots(range(_SLOTS)))
        return _Use(command, [*reads, self._of_slots(operation.table)], writes)

    def _of_slots(self, slots: range) -> Span:
        return SHRAM, self._tables + slots.start * TABLE_SLOT, self._tables + slots.stop * TABLE_SLOT


def _of_dma(command: Command) -> _Use:
    transfer = Transfer.of(command)
    read = transfer.source_region, transfer.source, transfer.source + transfer.size
    return _Use(command, [read], [(transfer.target_region, *transfer.written)])


def _require_apart(use: _Use, running: deque[_Use], wait: str) -> None:
    for earlier in running:
        if use.clashes(earlier):
            raise Illegal(f"it shares bytes with {earlier.command}, and there is no {wait} between them")
