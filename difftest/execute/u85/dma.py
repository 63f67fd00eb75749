"""The Ethos-U85's DMA has strides on both sides, and can gather or scatter rows."""

from difftest.execute.npu.dma import Side, Transfer
from difftest.execute.npu.memory import SHRAM
from difftest.formats.commands import Command, bits, sign_extend
from difftest.formats.errors import Illegal

_INDEX_BYTES = 4


def transfer_of(command: Command) -> Transfer:
    mode = bits(command["DMA0_SRC_REGION"], 9, 2)
    rows, planes = (command[f"DMA0_SIZE{level}"] if mode > level else 1 for level in (0, 1))
    gathers, scatters = (bool(bits(command[f"DMA0_{name}_REGION"], 11)) for name in ("SRC", "DST"))
    if gathers and scatters:
        raise Illegal("DMA0_SRC_REGION and DMA0_DST_REGION both ask for indices")
    if not (rows and planes and command["DMA0_LEN"]):
        raise Illegal("DMA0_LEN, DMA0_SIZE0 or DMA0_SIZE1 is 0")

    def side(name: str, is_indexed: bool) -> Side:
        word, count = command[f"DMA0_{name}_REGION"], command["DMA0_IDX_MAX"] + 1 if is_indexed else rows
        row, plane = (sign_extend(command[f"DMA0_{name}_STRIDE{level}"], 32) for level in (0, 1))
        region = SHRAM if bits(word, 8) else bits(word, 0, 3)
        return Side(region, command[f"DMA0_{name}"], (planes, count, command["DMA0_LEN"]), (plane, row, 1))

    strides = rows * _INDEX_BYTES + sign_extend(command["DMA0_IDX_SKIP1"], 32), _INDEX_BYTES, 1
    indices = Side(command["DMA0_IDX_REGION"], command["DMA0_IDX"], (planes, rows, _INDEX_BYTES), strides)
    return Transfer(side("SRC", gathers), side("DST", scatters), indices if gathers or scatters else None, scatters)
