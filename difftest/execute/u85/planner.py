"""The steps of an Ethos-U85's commands."""

from functools import cache

import numpy as np

from difftest.execute.npu.dma import dma
from difftest.execute.npu.kernel import Compute, Kernel
from difftest.execute.npu.memory import Memory
from difftest.execute.npu.planner import Planner, Step
from difftest.execute.npu.waits import Queues
from difftest.execute.u85 import array
from difftest.execute.u85.activation import output_stage
from difftest.execute.u85.dma import transfer_of
from difftest.execute.u85.elementwise import elementwise
from difftest.execute.u85.geometry import U85Geometry
from difftest.execute.u85.legality import check_dma, check_operation
from difftest.execute.u85.resize import resize
from difftest.execute.u85.state import Accumulators, Chain
from difftest.execute.u85.weights import decode_weights
from difftest.formats.commands import Command
from difftest.targets.npu import U85


class U85Planner(Planner):
    def __init__(self, npu: U85, memory: Memory) -> None:
        super().__init__(memory, Queues(npu))
        self._npu, self._chain, self._accumulators = npu, Chain(memory), Accumulators()
        # The stripes of a cascade share their weights.
        self._decode = cache(lambda streams, layout, peak: Kernel(decode_weights(streams, layout), peak))

    def _dma(self, command: Command) -> Step:
        check_dma(command, transfer := transfer_of(command))
        self._queues.transfer(command, transfer)
        return dma(transfer, self._memory)

    def _operation(self, command: Command) -> Step:
        operation, chain = U85Geometry(command, self._npu), self._chain
        check_operation(operation, self._npu)
        self._queues.operation(operation)
        chain.add(operation)
        compute = self._scaled(operation, chain)
        if not operation.is_chained:
            self._chain = Chain(self._memory)
        if not operation.is_chained and not operation.is_stored:
            return compute  # The sums stay in the accumulators.
        activate = output_stage(operation, self._memory)
        if operation.is_chained:
            return lambda: chain.keep(command["OFM_REGION"], activate(compute()))
        ofm, order = chain.end(operation), operation.order
        flipped = () if operation.reversed_axis < 0 else operation.reversed_axis
        return lambda: ofm.write(np.flip(activate(compute()), flipped).transpose(order))

    def _scaled(self, operation: U85Geometry, chain: Chain) -> Compute:
        if not operation.uses_array:
            return resize(operation, chain) if operation.kind == "resize" else elementwise(operation, chain)
        if operation.kind in ("pool", "sum"):
            own = array.pool(operation, chain)
        else:
            own = array.convolution(operation, chain, self._memory, self._npu, self._decode)
        sums = array.accumulated(operation, own, chain, self._accumulators)
        if not operation.has_output:
            return sums.compute
        scale = array.scaling(operation, self._memory, sums.peak)
        return lambda: scale(sums.compute())
