"""One command stream: planned once into steps over fixed buffers, then run for each sample."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from difftest.execute.u55.activation import output_stage
from difftest.execute.u55.dma import dma
from difftest.execute.u55.elementwise import elementwise
from difftest.execute.u55.feature_map import FeatureMap
from difftest.execute.u55.geometry import Geometry
from difftest.execute.u55.legality import check_dma, check_operation
from difftest.execute.u55.memory import COMPUTED, SHRAM, Memory, Region
from difftest.execute.u55.waits import Waits
from difftest.execute.u55.weights import decode_weights
from difftest.execute.u55.windowed import Kernel, KernelDecoder, convolution, pool
from difftest.formats.commands import DMA, DMA_WAIT, KERNEL_WAIT, operations, read_payload
from difftest.formats.errors import SimulationError
from difftest.formats.image import Image, Port
from difftest.targets.npu import BANK_BYTES, Npu

Step = Callable[[], None]


class _Plan(NamedTuple):
    inputs: list[np.ndarray]
    state: list[tuple[np.ndarray, np.ndarray]]
    steps: list[tuple[str, Step]]
    outputs: list[np.ndarray]


def _operation(geometry: Geometry, memory: Memory, npu: Npu, decode: KernelDecoder) -> Step:
    command = geometry.command
    ofm = FeatureMap(command, memory, "OFM", geometry.ofm)
    if command.name == "NPU_OP_ELEMENTWISE":
        compute = elementwise(command, memory, ofm)
    elif command.name == "NPU_OP_POOL":
        compute = pool(command, memory, ofm)
    else:
        compute = convolution(command, memory, ofm, npu, decode)
    activate = output_stage(command, memory)
    ofm.mark_written()
    return lambda: ofm.write(activate(compute()))


class Machine:
    def __init__(self, image: Image, shared: Mapping[int, Region] | None = None) -> None:
        """`shared` are regions that outlast this partition."""
        self._image, self._shared, self._stream = image, shared or {}, read_payload(image.payload)

    @cached_property
    def _plan(self) -> _Plan:
        image, npu = self._image, self._stream.npu
        memory = Memory(image.constants, {**image.region_sizes, SHRAM: npu.banks * BANK_BYTES}, self._shared)

        def supplied(port: Port) -> np.ndarray:
            region = memory.writable(port.region)
            span = region.span(port.offset, port.size)
            region.state[span] = COMPUTED
            return region.data[span]

        inputs = [supplied(port) for port in image.inputs]
        state = [(supplied(port), np.frombuffer(initial, np.uint8)) for port, initial in image.state]
        # The stripes of a cascade share their weights.
        decode = cache(lambda streams, layout, peak: Kernel(decode_weights(streams, layout), peak))
        steps, outputs, place, waits = [], [], "", Waits(npu)
        try:
            for command in operations(self._stream):
                place = f"{command}: "
                if command.name in (DMA_WAIT, KERNEL_WAIT):
                    waits.wait(command)
                elif command.name == DMA:
                    check_dma(command, npu)
                    waits.dma(command)
                    steps.append((place, dma(command, memory)))
                else:
                    check_operation(geometry := Geometry(command), npu)
                    waits.operation(geometry)
                    steps.append((place, _operation(geometry, memory, npu, decode)))
                place = ""
            place = "at NPU_OP_STOP: "
            for position, port in enumerate(image.outputs):
                region = memory[port.region]
                span = region.span(port.offset, port.size)
                region.require_written(span, f"output {position}")
                outputs.append(region.data[span])
        except SimulationError as error:
            raise type(error)(f"{place}{error}") from None
        return _Plan(inputs, state, steps, outputs)

    def prepare(self) -> None:
        """Plan now and not in the first run. Planning overwrites shared regions."""
        _ = self._plan

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Take dense arrays and give each output's bytes, which are valid until the next run."""
        plan = self._plan
        for target, initial in plan.state:
            target[:] = initial
        for target, array in zip(plan.inputs, inputs, strict=True):
            target[:] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for place, step in plan.steps:
            try:
                step()
            except SimulationError as error:
                raise type(error)(f"{place}{error}") from None
        return plan.outputs
