"""Streams written register by register, for what Vela does not emit."""

import struct

import numpy as np
import pytest
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1

from difftest.execute.machine import Machine
from difftest.execute.npu.scaling import DOUBLE, NATURAL, TRUNCATE, Scale
from difftest.formats.errors import Illegal, SimulationError, Unsupported, UnwrittenRead
from difftest.formats.image import Image, Port

# Copies 4 x 4 bytes from address 0 to address 32, as a 1 x 1 average pool.
COPY = {"OFM_HEIGHT_M1": 3, "OFM_WIDTH_M1": 3, "OFM_BASE0": 32, "OFM_SCALE": 1, "ACTIVATION_MAX": 255}
for side in ("IFM", "OFM"):
    COPY |= {f"{side}_{name}": 3 for name in ("WIDTH0_M1", "HEIGHT0_M1")}
    COPY |= {f"{side}_REGION": 1, f"{side}_STRIDE_X": 1, f"{side}_STRIDE_Y": 4}
COPY |= {"OFM_PRECISION": 0x100, "OFM_BLK_WIDTH_M1": 3, "OFM_BLK_HEIGHT_M1": 3, "OFM_BLK_DEPTH_M1": 7}
COPY |= {"IFM_IB_END": 6, "AB_START": 14}


def run(operation=0x10005, **changes):
    words = []
    for register, value in (COPY | changes).items():
        name = f"NPU_SET_{register}"
        words += [cmd0[name].value | value << 16] if name in cmd0.__members__ else [cmd1[name].value | 0x4000, value]
    words += [operation, 0]
    payload = b"COP1" + struct.pack(f"<{len(words) + 4}I", 1, 0x1807, 0, len(words) << 16 | 2, *words)
    machine = Machine(Image(payload, b"", {1: 64}, [Port(1, 0, 16)], [Port(1, 32, 16)]))
    return machine.run([np.arange(16, dtype=np.uint8)])[0].reshape(4, 4).tolist()


def test_each_of_four_tiles_has_its_own_base():
    tiles = {"IFM_WIDTH0_M1": 1, "IFM_HEIGHT0_M1": 0, "IFM_HEIGHT1_M1": 2}
    copied = run(**tiles, IFM_BASE0=14, IFM_BASE1=0, IFM_BASE2=2, IFM_BASE3=12)
    assert copied == [[14, 15, 0, 1], [2, 3, 4, 5], [6, 7, 8, 9], [10, 11, 12, 13]]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"IFM_BASE0": 3}, UnwrittenRead, r"NPU_OP_POOL at word \d+: 3 of the 16 bytes of its IFM .* 0x10 in region 1"),
        ({"OFM_HEIGHT_M1": 2}, UnwrittenRead, "4 of the 16 bytes of output 0"),
        ({"OFM_BASE0": 60}, SimulationError, "outside region 1"),
        ({"OFM_BASE0": 2}, Unsupported, "partly overlaps"),
        ({"OFM_BASE0": 8, "OFM_BLK_HEIGHT_M1": 1}, Illegal, "over rows of its IFM that only a later block reads"),
        ({"ACTIVATION": 16}, UnwrittenRead, "its table .* SHRAM"),
        ({"ACTIVATION": 7}, Unsupported, "activation function 7"),
        ({"ACC_FORMAT": 2}, Unsupported, "accumulator format 2"),
        ({"IFM_REGION": 6}, Unsupported, "region 6"),
        ({"operation": 0x77}, Unsupported, "command 0x0077"),
        ({"operation": 0x90006, "IFM2_BROADCAST": 0x80, "IFM2_SCALAR": 40}, Unsupported, "shift outside"),
    ],
)
def test_faults_are_named(changes, error, message):
    with pytest.raises(error, match=message):
        run(**changes)


@pytest.mark.parametrize("rounding", [DOUBLE, TRUNCATE, NATURAL])
@pytest.mark.parametrize("width", [8, 31, 40])
def test_scaling_equals_unbounded_arithmetic(rounding, width):
    def exact(value, multiplier, shift):
        if rounding == TRUNCATE:
            return (abs(value) * multiplier >> shift) * (-1 if value < 0 else 1)
        second = (2**30 if value >= 0 else -(2**30)) if rounding == DOUBLE and shift > 31 else 0
        return value * multiplier + 2**shift // 2 + second >> shift

    rng = np.random.default_rng(width)
    for shift in range(max(width - 15, 0), 64):
        values, multiplier = rng.integers(-(2**width), 2**width, 50), int(rng.integers(2**32))
        scaled = Scale(multiplier, shift, rounding, 2**width)(values)
        assert scaled.tolist() == [exact(value, multiplier, shift) for value in values.tolist()]
