"""DMA and operations run side by side, so whatever uses the other's bytes must first wait for it."""

from collections import deque
from typing import NamedTuple

from difftest.execute.u55.dma import Transfer
from difftest.execute.u55.feature_map import spans
from difftest.execute.u55.geometry import Geometry
from difftest.execute.u55.legality import FIRST_TABLE
from difftest.execute.u55.memory import SHRAM
from difftest.formats.commands import DMA_WAIT, KERNEL_WAIT, Command, bits
from difftest.formats.errors import Illegal
from difftest.targets.npu import BANK_BYTES, QUEUED_OPERATIONS, TABLE_BANKS, Npu

Span = tuple[int, int, int]  # region, start and stop
_TABLE_SLOT = 256


class _Use(NamedTuple):
    command: Command
    reads: list[Span]
    writes: list[Span]

    def clashes(self, other: "_Use") -> bool:
        pairs = [(a, b) for a in self.writes for b in (*other.reads, *other.writes)]
        pairs += [(a, b) for a in self.reads for b in other.writes]
        return any(a[0] == b[0] and a[1] < b[2] and b[1] < a[2] for a, b in pairs)


class Waits:
    """Give it every command in order. A full queue lets the next one in only when its oldest has ended."""

    def __init__(self, npu: Npu) -> None:
        self._npu = npu
        self._dmas: deque[_Use] = deque(maxlen=npu.queued_dmas)
        self._operations: deque[_Use] = deque(maxlen=QUEUED_OPERATIONS)
        self._previous: Geometry | None = None

    def wait(self, command: Command) -> None:
        running = self._dmas if command.name == DMA_WAIT else self._operations
        while len(running) > bits(command.parameter, 0, 4):
            running.popleft()

    def dma(self, command: Command) -> None:
        transfer = Transfer.of(command)
        read = transfer.source_region, transfer.source, transfer.source + transfer.size
        use = _Use(command, [read], [(transfer.target_region, *transfer.written)])
        _require_apart(use, self._operations, KERNEL_WAIT)
        self._dmas.append(use)

    def operation(self, operation: Geometry) -> None:
        command = operation.command

        def of_map(name: str, shape: tuple[int, int, int]) -> list[Span]:
            region = command[f"{name}_REGION"]
            return [(region, *span) for span in spans(command, name, shape, operation.item_bytes(name))]

        reads = [span for name, shape in operation.inputs.items() for span in of_map(name, shape)]
        for name in ("WEIGHT", "SCALE") if operation.has_weights else ():
            base = command[f"{name}_BASE"]
            reads.append((command[f"{name}_REGION"], base, base + command[f"{name}_LENGTH"]))
        if (slot := bits(command["ACTIVATION"], 0, 5) - FIRST_TABLE) >= 0:
            start = (self._npu.banks - TABLE_BANKS) * BANK_BYTES + slot * _TABLE_SLOT
            reads.append((SHRAM, start, start + _TABLE_SLOT))
        use = _Use(command, reads, of_map("OFM", operation.ofm))
        _require_apart(use, self._dmas, DMA_WAIT)
        if self._operations and self._previous is not None:
            _require_first_block(operation, self._previous)
        self._operations.append(use)
        self._previous = operation


def _require_apart(use: _Use, running: deque[_Use], wait: str) -> None:
    for earlier in running:
        if use.clashes(earlier):
            raise Illegal(f"it shares bytes with {earlier.command}, and there is no {wait} between them")


def _require_first_block(operation: Geometry, previous: Geometry) -> None:
    """BLOCKDEP is how many of the previous operation's last blocks may still be unwritten when this one starts."""
    command, written = operation.command, (previous.command["OFM_REGION"], previous.command["OFM_BASE0"])
    reads_it = any((command[f"{name}_REGION"], command[f"{name}_BASE0"]) == written for name in operation.inputs)
    if reads_it and command["BLOCKDEP"] >= previous.blocks:
        raise Illegal(
            f"BLOCKDEP is {command['BLOCKDEP']}, so it may start before {previous.command} has written anything"
        )
