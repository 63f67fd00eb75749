"""One command stream: planned once into steps over fixed buffers, then run for each sample."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from difftest.execute.u55.activation import output_stage
from difftest.execute.u55.elementwise import elementwise
from difftest.execute.u55.feature_map import FeatureMap
from difftest.execute.u55.memory import COMPUTED, SHRAM, Memory, Region
from difftest.execute.u55.weights import decode_weights
from difftest.execute.u55.windowed import Kernel, KernelDecoder, convolution, pool
from difftest.formats.commands import Command, bits, operations, read_payload
from difftest.formats.errors import SimulationError, Unsupported
from difftest.formats.image import Image, Port

Step = Callable[[], None]


class _Plan(NamedTuple):
    inputs: list[np.ndarray]
    state: list[tuple[np.ndarray, np.ndarray]]
    steps: list[tuple[str, Step]]
    outputs: list[np.ndarray]


def _dma(command: Command, memory: Memory) -> Step:
    source_word, target_word = command["DMA0_SRC_REGION"], command["DMA0_DST_REGION"]
    if bits(source_word, 8, 3) or bits(target_word, 9, 2):
        raise Unsupported("strided DMA and DMA from SHRAM are not modelled")
    source = memory[bits(source_word, 0, 3)]
    target = memory.writable(SHRAM if bits(target_word, 8) else bits(target_word, 0, 3))
    read = source.span(command["DMA0_SRC"], command["DMA0_LEN"])
    written = target.span(command["DMA0_DST"], command["DMA0_LEN"])
    # Lengths are rounded up to 16, so copying unwritten bytes is no fault. Using the copy is.
    target.state[written] = source.state[read]

    def copy() -> None:
        target.data[written] = source.data[read]

    copy()  # the planning of later commands reads weights and tables from where they were moved
    return copy


def _operation(command: Command, memory: Memory, macs: int, decode: KernelDecoder) -> Step:
    shape = (command["OFM_HEIGHT_M1"] + 1, command["OFM_WIDTH_M1"] + 1, command["OFM_DEPTH_M1"] + 1)
    ofm = FeatureMap(command, memory, "OFM", shape)
    if command.name == "NPU_OP_ELEMENTWISE":
        compute = elementwise(command, memory, ofm)
    elif command.name == "NPU_OP_POOL":
        compute = pool(command, memory, ofm)
    else:
        compute = convolution(command, memory, ofm, macs, decode)
    activate = output_stage(command, memory)
    ofm.mark_written()
    return lambda: ofm.write(activate(compute()))


class Machine:
    def __init__(self, image: Image, shared: Mapping[int, Region] | None = None) -> None:
        """`shared` are regions that outlast this partition."""
        self._image, self._shared, self._stream = image, shared or {}, read_payload(image.payload)

    @cached_property
    def _plan(self) -> _Plan:
        image = self._image
        memory = Memory(image.constants, {**image.region_sizes, SHRAM: self._stream.shram_bytes}, self._shared)

        def supplied(port: Port) -> np.ndarray:
            region = memory.writable(port.region)
            span = region.span(port.offset, port.size)
            region.state[span] = COMPUTED
            return region.data[span]

        inputs = [supplied(port) for port in image.inputs]
        state = [(supplied(port), np.frombuffer(initial, np.uint8)) for port, initial in image.state]
        # The stripes of a cascade share their weights.
        decode = cache(lambda encoded, layout, peak: Kernel(decode_weights(encoded, layout), peak))
        steps, outputs, place = [], [], ""
        try:
            for command in operations(self._stream):
                place = f"{command}: "
                is_dma = command.name == "NPU_OP_DMA_START"
                step = _dma(command, memory) if is_dma else _operation(command, memory, self._stream.macs, decode)
                steps.append((place, step))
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
