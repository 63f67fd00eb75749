"""Every way to damage a stream in one place, and whether the checks of legality and waits notice."""

from dataclasses import replace

from difftest.execute.u55.geometry import Geometry
from difftest.execute.u55.legality import check_dma, check_operation
from difftest.execute.u55.waits import Waits
from difftest.formats.commands import DMA, DMA_WAIT, KERNEL_WAIT
from difftest.formats.errors import Illegal
from difftest.targets.npu import OUTPUT_BANKS


def check(commands, npu):
    waits = Waits(npu)
    for command in commands:
        if command.name in (DMA_WAIT, KERNEL_WAIT):
            waits.wait(command)
        elif command.name == DMA:
            check_dma(command, npu)
            waits.dma(command)
        else:
            check_operation(geometry := Geometry(command), npu)
            waits.operation(geometry)


def is_refused(commands, npu):
    try:
        check(commands, npu)
    except Illegal:
        return True
    return False


def changed(command, **registers):
    return replace(command, registers={**command.registers, **registers})


def damages(commands):
    """Each as its kind and the damaged commands."""
    is_first = True
    for at, command in enumerate(commands):
        ways = {}
        if command.name in (DMA_WAIT, KERNEL_WAIT):
            ways[command.name] = []
        elif command.name != DMA:
            if command["BLOCKDEP"] < 3 and not is_first:
                ways["BLOCKDEP"] = [changed(command, BLOCKDEP=3)]
            if command.name != "NPU_OP_ELEMENTWISE":
                ways["IFM_IB_END"] = [changed(command, IFM_IB_END=(command["IFM_IB_END"] + OUTPUT_BANKS) // 2)]
            is_first = False
        for kind, instead in ways.items():
            yield kind, [*commands[:at], *instead, *commands[at + 1 :]]
