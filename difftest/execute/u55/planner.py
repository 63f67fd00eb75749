"""The steps of an Ethos-U55's commands."""

from functools import cache

from difftest.execute.npu.dma import dma
from difftest.execute.npu.feature_map import FeatureMap
from difftest.execute.npu.kernel import Kernel
from difftest.execute.npu.memory import Memory
from difftest.execute.npu.planner import Planner, Step
from difftest.execute.u55.activation import output_stage
from difftest.execute.u55.dma import transfer_of
from difftest.execute.u55.elementwise import elementwise
from difftest.execute.u55.geometry import Geometry
from difftest.execute.u55.legality import check_dma, check_operation
from difftest.execute.u55.waits import Waits
from difftest.execute.u55.weights import decode_weights
from difftest.execute.u55.windowed import convolution, pool
from difftest.formats.commands import Command
from difftest.targets.npu import U55


class U55Planner(Planner):
    def __init__(self, npu: U55, memory: Memory) -> None:
        self._npu, self._waits = npu, Waits(npu)
        super().__init__(memory, self._waits)
        # The stripes of a cascade share their weights.
        self._decode = cache(lambda streams, layout, peak: Kernel(decode_weights(streams, layout), peak))

    def _dma(self, command: Command) -> Step:
        check_dma(command, self._npu)
        self._waits.dma(command)
        return dma(transfer_of(command), self._memory)

    def _operation(self, command: Command) -> Step:
        operation, memory = Geometry(command), self._memory
        check_operation(operation, self._npu)
        self._waits.operation(operation)
        ofm = FeatureMap(command, memory, "OFM", operation.ofm)
        if operation.kind == "elementwise":
            compute = elementwise(command, memory, ofm)
        elif operation.has_weights:
            compute = convolution(operation, memory, ofm, self._npu, self._decode)
        else:
            compute = pool(operation, memory, ofm)
        activate = output_stage(command, memory)
        ofm.mark_written()
        return lambda: ofm.write(activate(compute()))
