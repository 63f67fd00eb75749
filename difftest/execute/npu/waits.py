"""DMA and operations run side by side, so whatever uses the other's bytes must first wait for it."""

from collections import deque
from typing import NamedTuple

from difftest.execute.npu.dma import Span, Transfer
from difftest.execute.npu.feature_map import spans
from difftest.execute.npu.memory import SHRAM
from difftest.execute.npu.operation import Operation, region_of
from difftest.execute.npu.overtaking import safe_blockdep
from difftest.formats.commands import DMA_WAIT, KERNEL_WAIT, Command, bits
from difftest.formats.errors import Illegal
from difftest.targets.npu import QUEUED_OPERATIONS, TABLE_SLOT, Npu


class Use(NamedTuple):
    command: Command
    reads: list[Span]
    writes: list[Span]

    @staticmethod
    def of_dma(command: Command, transfer: Transfer) -> "Use":
        return Use(command, transfer.reads, [transfer.target.span])

    def clashes(self, other: "Use") -> bool:
        pairs = [(a, b) for a in self.writes for b in (*other.reads, *other.writes)]
        pairs += [(a, b) for a in self.reads for b in other.writes]
        return any(a[0] == b[0] and max(a[1], b[1]) < min(a[2], b[2]) for a, b in pairs)


class Queues:
    """Give it every command in order. A full queue lets the next one in only when its oldest has ended."""

    def __init__(self, npu: Npu) -> None:
        self._npu = npu
        self._dmas: deque[Use] = deque(maxlen=npu.queued_dmas)
        self._operations: deque[Use] = deque(maxlen=QUEUED_OPERATIONS)
        self._previous: Operation | None = None
        self._chain: list[Use] = []  # It takes one place in the queue.

    def wait(self, command: Command) -> None:
        running = self._dmas if command.name == DMA_WAIT else self._operations
        while len(running) > bits(command.parameter, 0, 4):
            running.popleft()

    def transfer(self, command: Command, transfer: Transfer) -> None:
        use = Use.of_dma(command, transfer)
        _require_apart(use, self._operations, KERNEL_WAIT)
        _require_apart(use, self._dmas, DMA_WAIT)
        self._dmas.append(use)

    def operation(self, operation: Operation) -> None:
        command, use = operation.command, self._use(operation)
        _require_apart(use, self._dmas, DMA_WAIT)
        if self._operations and self._previous is not None and (ahead := command["BLOCKDEP"]):
            reads_previous = Use(command, use.reads, []).clashes(self._operations[-1])
            if reads_previous and safe_blockdep(operation, self._previous) < ahead:
                late = self._previous.command
                raise Illegal(f"BLOCKDEP is {ahead}, so it may read bytes that {late} has yet to write")
        self._chain.append(use)
        if not operation.is_chained:
            self._operations.append(use._replace(reads=[span for each in self._chain for span in each.reads]))
            self._previous, self._chain = operation, []

    def _use(self, operation: Operation) -> Use:
        command = operation.command

        def of_map(name: str) -> list[Span]:
            parts = spans(command, name, operation.shape_of(name), operation.item_bytes(name))
            return [(command[f"{name}_REGION"], *span) for span in parts]

        reads = [span for name in operation.inputs for span in of_map(name)]
        for name in operation.constants(self._npu.cores):
            base = command[f"{name}_BASE"]
            reads.append((command[region_of(name)], base, base + command[f"{name}_LENGTH"]))
        return Use(command, [*reads, self._of_slots(operation.table)], of_map("OFM") if operation.is_stored else [])

    def _of_slots(self, slots: range) -> Span:
        return SHRAM, self._npu.tables_at + slots.start * TABLE_SLOT, self._npu.tables_at + slots.stop * TABLE_SLOT


def _require_apart(use: Use, running: deque[Use], wait: str) -> None:
    for earlier in running:
        if use.clashes(earlier):
            raise Illegal(f"it shares bytes with {earlier.command}, and there is no {wait} between them")
