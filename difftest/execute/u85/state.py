"""What an Ethos-U85 keeps inside itself between operations: chained results, and its accumulators."""

import numpy as np

from difftest.execute.npu.feature_map import FeatureMap, Format
from difftest.execute.npu.kernel import Compute
from difftest.execute.npu.memory import Memory
from difftest.execute.npu.window import Window
from difftest.execute.u85.geometry import CHAINED, U85Geometry
from difftest.formats.errors import Illegal

_LONGEST_CHAIN = 4


class Accumulators:
    """`left_by` and `peak` are known as the stream is planned, and `sums` as it runs."""

    left_by: U85Geometry | None = None
    peak = 0
    sums: np.ndarray


class Chain:
    """Operations that hand their results on block by block. Most chains have only one."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._operations: list[U85Geometry] = []
        self._reads: list[tuple[FeatureMap, bool]] = []  # each with whether the result may take its place
        self._values: dict[int, np.ndarray] = {}  # by buffer, as the stream runs

    def add(self, operation: U85Geometry) -> None:
        if self._operations and (operation.kind != "elementwise" or len(self._operations) == _LONGEST_CHAIN):
            raise Illegal(f"a chain has at most {_LONGEST_CHAIN} operations, all but the first of them elementwise")
        if self._operations and operation.ofm != (first := self._operations[0]).ofm:
            raise Illegal(f"its OFM is {list(operation.ofm)}, and that of the chain's first is {list(first.ofm)}")
        self._operations.append(operation)

    def window(self, operation: U85Geometry) -> Window:
        window = Window(operation, self._memory)
        self._reads.append((window.ifm, window.allows_in_place))
        return window

    def reader(self, operation: U85Geometry, name: str, in_place: bool = True) -> Compute:
        """Of an operand less its zero point."""
        command = operation.command
        if operation.storage(name) != CHAINED:
            source = FeatureMap(command, self._memory, name, operation.inputs[name])
            source.require_written()
            self._reads.append((source, in_place or operation.blocks == 1))
            return source.read
        buffer, (dtype, zero_point) = command[f"{name}_REGION"], Format.of(command, name)
        writers = [each for each in self._operations[:-1] if each.command["OFM_REGION"] == buffer]
        if not writers or writers[-1].item_bytes("OFM") != dtype.itemsize:
            raise Illegal(f"its {name} is chained, and no operation of the chain leaves {dtype} in buffer {buffer}")
        return lambda: self._values[buffer].astype(dtype).astype(np.int64) - zero_point

    def keep(self, buffer: int, values: np.ndarray) -> None:
        self._values[buffer] = values

    def end(self, operation: U85Geometry) -> FeatureMap:
        ofm = FeatureMap(operation.command, self._memory, "OFM", operation.shape_of("OFM"))
        first = operation.block_at(0)
        keeps_places = operation.as_stored(first) == first and operation.order == (0, 1, 2)
        for source, in_place in self._reads:
            source.require_no_hazard(ofm, in_place and (keeps_places or operation.blocks == 1))
        ofm.mark_written()
        return ofm
