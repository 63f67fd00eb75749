"""Good streams for the Ethos-U85, damaged in one place. None may then run as if it were right."""

import numpy as np
import pytest

from difftest.execute.machine import Machine
from difftest.formats import u85_opcodes
from difftest.formats.commands import DMA_WAIT, operations, read_payload
from difftest.formats.errors import Illegal, Unsupported

from .test_legality import with_words
from .u85_graphs import U85Graph
from .vela import Configuration, compile_tosa

SHORT, LONG = ({name: code for code, name in each.items()} for each in (u85_opcodes.SHORT, u85_opcodes.LONG))
HAS_PAYLOAD = 0x4000


def compiled(kind, seed=0, mode="Sram_Only"):
    image = compile_tosa(
        U85Graph(np.random.default_rng(seed), "int8").build(kind), Configuration(256, mode, family="u85")
    )
    Machine(image).prepare()
    return image


def with_inserted(image, at, *added):
    words = read_payload(image.payload).words
    return with_words(image, [*words[:at], *added, *words[at:]])


def first(image, name):
    return next(each for each in operations(read_payload(image.payload)) if each.name == name)


@pytest.mark.parametrize(
    ("kind", "operation", "register", "change", "error", "message"),
    [
        ("conv", "CONV", "OFM_BLK_DEPTH_M1", lambda _: 10, Illegal, "OFM_BLK_DEPTH_M1 .* not a multiple"),
        ("conv", "CONV", "OFM_BLK_HEIGHT_M1", lambda _: 1023, Illegal, "the accumulators have 16384"),
        ("conv", "CONV", "ACC_FORMAT", lambda c: c["ACC_FORMAT"] | 0x700, Illegal, "micro-block"),
        ("conv", "CONV", "ACC_FORMAT", lambda c: c["ACC_FORMAT"] | 0x10, Illegal, "accumulators"),
        ("conv", "CONV", "OFM_PRECISION", lambda c: c["OFM_PRECISION"] | 4 << 11, Illegal, "none of the six"),
        ("conv", "CONV", "OFM_PRECISION", lambda c: c["OFM_PRECISION"] | 0xA00, Illegal, "more than one of"),
        ("conv", "CONV", "WEIGHT_BASE", lambda c: c["WEIGHT_BASE"] + 8, Illegal, "WEIGHT_BASE .* aligned"),
        ("conv", "CONV", "IFM_PAD_TOP", lambda _: 128, Illegal, "IFM_PAD_TOP is 128"),
        ("conv", "CONV", "IFM_PRECISION", lambda c: c["IFM_PRECISION"] | 0x4000, Unsupported, "three rows of tiles"),
        ("conv", "CONV", "ACTIVATION", lambda _: 31, Unsupported, "activation function 31"),
        ("nearest", "RESIZE", "OFM_BLK_HEIGHT_M1", lambda _: 1, Illegal, "a resize takes one row"),
        ("nearest", "RESIZE", "RESIZE_X_OFFSET", lambda _: 100, Illegal, "more than a pixel"),
        ("add", "ELEMENTWISE", "IFM_PRECISION", lambda c: c["IFM_PRECISION"] | 0x8000, Illegal, "is chained"),
    ],
)
def test_a_value_that_is_illegal_or_not_modelled_is_named(kind, operation, register, change, error, message):
    image, name = compiled(kind), f"NPU_SET_{register}"
    value = change(command := first(image, f"NPU_OP_{operation}"))
    added = [SHORT[name] | value << 16] if name in SHORT else [LONG[name] | HAS_PAYLOAD, value]
    with pytest.raises(error, match=message):
        Machine(with_inserted(image, command.word, *added)).prepare()


def test_a_branch_is_refused_by_name():
    with pytest.raises(Unsupported, match="NPU_OP_BRANCH at word 0, of an if or a while"):
        Machine(with_inserted(compiled("conv"), 0, LONG["NPU_OP_BRANCH"] | HAS_PAYLOAD, 0)).prepare()


def test_a_table_that_is_read_before_it_has_arrived():
    image = compiled("table")
    words, wait = read_payload(image.payload).words, first(image, DMA_WAIT)
    with pytest.raises(Illegal, match=f"no {DMA_WAIT} between"):
        Machine(with_words(image, [*words[: wait.word], *words[wait.word + 1 :]])).prepare()
