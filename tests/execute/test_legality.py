"""A good stream from Vela, damaged one register at a time."""

import struct
from dataclasses import replace

import pytest
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1

from difftest.execute.machine import Machine
from difftest.formats.commands import operations, read_payload
from difftest.formats.errors import Illegal

from .vela import Configuration, compile_tosa


@pytest.fixture(scope="module")
def image(network):
    good = compile_tosa(network, Configuration())
    Machine(good).prepare()
    return good


def with_words(image, words):
    start = len(image.payload) - 4 * len(read_payload(image.payload).words)
    return replace(
        image, payload=image.payload[: start - 4] + struct.pack(f"<{len(words) + 1}I", len(words) << 16 | 2, *words)
    )


def damaged(image, operation, last, register, change):
    """With one register set again, just before the first or the last operation of a name."""
    stream = read_payload(image.payload)
    command = [each for each in operations(stream) if each.name == f"NPU_OP_{operation}"][-last]
    name, value = f"NPU_SET_{register}", change(command)
    added = [cmd0[name].value | value << 16] if name in cmd0.__members__ else [cmd1[name].value | 0x4000, value]
    return with_words(image, [*stream.words[: command.word], *added, *stream.words[command.word :]])


@pytest.mark.parametrize(
    ("operation", "register", "change", "message"),
    [
        ("CONV", "OFM_BLK_WIDTH_M1", lambda _: 2, "OFM_BLK_WIDTH_M1 .* multiple of 2"),
        ("CONV", "OFM_BLK_WIDTH_M1", lambda _: 65, "OFM_BLK_WIDTH_M1 .* up to 64"),
        ("CONV", "OFM_BLK_HEIGHT_M1", lambda _: 32, "OFM_BLK_HEIGHT_M1"),
        ("CONV", "OFM_BLK_DEPTH_M1", lambda _: 11, "OFM_BLK_DEPTH_M1"),
        ("CONV", "IFM_IB_END", lambda c: c["AB_START"] + 1, "IFM_IB_END .* not in order"),
        ("CONV", "IFM_IB_END", lambda _: 3, "IFM_IB_END .* leaves the IFM fewer"),
        ("CONV", "AB_START", lambda _: 21, "AB_START .* leaves the sums fewer"),
        ("ELEMENTWISE", "IFM2_IB_START", lambda c: c["IFM_IB_END"] - 1, "IFM2_IB_START .* leaves IFM2 fewer"),
        ("CONV", "KERNEL_STRIDE", lambda c: c["KERNEL_STRIDE"] | 0x41, "KERNEL_STRIDE"),
        ("CONV", "KERNEL_HEIGHT_M1", lambda _: 64, "KERNEL_HEIGHT_M1"),
        ("CONV", "IFM_PAD_LEFT", lambda _: 128, "IFM_PAD_LEFT is 128"),
        ("CONV", "WEIGHT_BASE", lambda c: c["WEIGHT_BASE"] + 8, "WEIGHT_BASE .* aligned"),
        ("CONV", "SCALE_LENGTH", lambda c: c["SCALE_LENGTH"] + 2, "SCALE_LENGTH .* aligned"),
        ("DEPTHWISE", "OFM_BASE0", lambda c: c["OFM_BASE0"] + 4, "OFM_BASE0 .* aligned"),
        ("DEPTHWISE", "IFM_STRIDE_Y", lambda c: c["IFM_STRIDE_Y"] + 4, "IFM_STRIDE_Y .* aligned"),
        ("DEPTHWISE", "OFM_BASE0", lambda c: c["IFM_BASE0"], "writes over its IFM in place"),
        ("CONV", "ACTIVATION_MAX", lambda _: 0xFF00, "ACTIVATION_MIN .* above"),
        ("DMA_START", "DMA0_LEN", lambda c: c["DMA0_LEN"] + 4, "DMA0_LEN .* aligned"),
        ("DMA_START", "DMA0_DST_REGION", lambda c: c["DMA0_DST_REGION"] | 0x200, "strides"),
    ],
)
def test_a_value_that_the_hardware_does_not_allow_is_named(image, operation, register, change, message):
    with pytest.raises(Illegal, match=message):
        Machine(damaged(image, operation, False, register, change)).prepare()


def test_an_operation_that_may_start_before_its_input_exists(image):
    with pytest.raises(Illegal, match="BLOCKDEP is 3"):
        Machine(damaged(image, "CONV", True, "BLOCKDEP", lambda _: 3)).prepare()


@pytest.mark.parametrize("wait", ["NPU_OP_DMA_WAIT", "NPU_OP_KERNEL_WAIT"])
def test_a_missing_wait_is_named(image, wait):
    stream = read_payload(image.payload)
    waits = {command.word for command in operations(stream) if command.name == wait}
    with pytest.raises(Illegal, match=f"no {wait} between"):
        Machine(with_words(image, [word for at, word in enumerate(stream.words) if at not in waits])).prepare()
