"""The Ethos-U55's DMA reads a run of bytes. The U65's may write them in rows and planes."""

from difftest.execute.npu.dma import Side, Transfer
from difftest.execute.npu.memory import SHRAM
from difftest.formats.commands import Command, bits, sign_extend
from difftest.formats.errors import Unsupported


def transfer_of(command: Command) -> Transfer:
    source, target, length = command["DMA0_SRC_REGION"], command["DMA0_DST_REGION"], command["DMA0_LEN"]
    if bits(source, 8, 3):
        raise Unsupported("strided reads by DMA, and DMA from SHRAM, are not modelled")
    mode = bits(target, 9, 2)
    rows, planes = (command[f"DMA0_SIZE{level}"] if mode > level else 1 for level in (0, 1))
    row_skip, plane_skip = (sign_extend(command[f"DMA0_SKIP{level}"], 32) for level in (0, 1))
    strides = (length * rows + plane_skip if mode > 1 else 0), (length + row_skip if mode > 0 else 0), 1
    shape, region = (planes, rows, length), SHRAM if bits(target, 8) else bits(target, 0, 3)
    return Transfer(
        Side(bits(source, 0, 3), command["DMA0_SRC"], shape, (rows * length, length, 1)),
        Side(region, command["DMA0_DST"], shape, strides),
    )
