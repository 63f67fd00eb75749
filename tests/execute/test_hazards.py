"""Hazards that Arm's own streams do not have the operations for."""

import numpy as np
import pytest

from difftest.backends.sketch import sketch
from difftest.backends.streams.editing import NO_EDITS, finished
from difftest.backends.streams.overtaking import mended_payload
from difftest.backends.vela import compile_model
from difftest.execute.u55.geometry import Geometry
from difftest.formats.commands import DMA, DMA_WAIT, KERNEL_WAIT, Command, operations, read_payload
from difftest.formats.errors import Illegal
from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.quantise.nominal import nominal
from difftest.quantise.widths import wide
from difftest.targets.npu import NPUS
from difftest.targets.target import Target

from .damage import changed, check

DRAIN = [Command(KERNEL_WAIT, 0, 0, {}), Command(DMA_WAIT, 0, 0, {})]


def compiled(make, shape, name):
    x = ops.Input((), shape)
    return compile_model(sketch(nominal(Graph.of([x], [make(x)]))), "tosa", Target.named(name))


def commands_of(result):
    return list(operations(read_payload(result.payloads()[0])))


def conv(x, channels=16):
    return build.conv(x, np.random.default_rng(0).normal(size=(channels, 3, 3, x.shape[3])), padding=(1, 1, 1, 1))


def dma(source, target, size=16, source_region=0, target_region=1):
    names = ("SRC", "DST", "LEN", "SRC_REGION", "DST_REGION")
    values = source, target, size, source_region, target_region
    return Command(DMA, 0, 0, {f"DMA0_{name}": value for name, value in zip(names, values, strict=True)})


def with_table(commands):
    return next(each for each in commands if each.name not in (DMA, DMA_WAIT, KERNEL_WAIT) and Geometry(each).table)


@pytest.mark.parametrize("name", ["ethos-u55-128", "ethos-u65-256"])
@pytest.mark.parametrize("second", [dma(64, 16), dma(16, 128, source_region=1)], ids=["writes", "reads"])
def test_two_dmas_that_share_bytes(name, second):
    first = dma(0, 0, 32)
    check([first, *DRAIN, second], NPUS[name])
    check([first, dma(0, 32)], NPUS[name])
    with pytest.raises(Illegal, match=f"no {DMA_WAIT} between"):
        check([first, second], NPUS[name])


@pytest.mark.parametrize("stream", ["WEIGHT", "SCALE"])
def test_a_dma_over_the_second_cores_constants(stream):
    npu = NPUS["ethos-u65-512"]
    layer = next(each for each in commands_of(compiled(conv, (1, 8, 8, 16), npu.name)) if each.name == "NPU_OP_CONV")
    over = dma(1 << 20, layer[f"{stream}1_BASE"], target_region=layer[f"{stream}_REGION"])
    check([layer, *DRAIN, over], npu)
    with pytest.raises(Illegal, match=f"no {KERNEL_WAIT} between"):
        check([layer, over], npu)
    with pytest.raises(Illegal, match=f"{stream}1_BASE .* aligned"):
        check([changed(layer, **{f"{stream}1_BASE": 8})], npu)


def test_a_16_bit_table_fills_every_slot():
    npu = NPUS["ethos-u55-128"]
    last_slot = dma(0, npu.banks * 1024 - 256, 256, target_region=0x103)
    narrow, broad = (
        with_table(commands_of(compiled(make, (1, 8, 8, 16), npu.name)))
        for make in (lambda x: build.unary(ops.Tanh, x), lambda x: wide(build.unary(ops.Tanh, wide(conv(x)))))
    )
    check([narrow, last_slot], npu)
    with pytest.raises(Illegal, match=f"no {KERNEL_WAIT} between"):
        check([broad, last_slot], npu)


@pytest.mark.parametrize("name", ["ethos-u55-32", "ethos-u55-64"])
def test_tables_share_banks_with_the_accumulators(name):
    npu = NPUS[name]
    commands = commands_of(compiled(lambda x: conv(build.unary(ops.Tanh, conv(x))), (1, 8, 8, 16), name))
    check(commands, npu)
    load = next(each for each in commands if each.name == DMA and each["DMA0_DST_REGION"] & 0x100)
    lookup, plain = with_table(commands), commands[-1]
    with pytest.raises(Illegal, match=f"no {KERNEL_WAIT} between"):
        check([plain, load], npu)
    with pytest.raises(Illegal, match="write over the table"):
        check([lookup, changed(plain, BLOCKDEP=1)], npu)
    with pytest.raises(Illegal, match="not loaded again"):
        check([load, *DRAIN, plain, *DRAIN, lookup], npu)
    check([plain, *DRAIN, load, *DRAIN, lookup], npu)


def test_a_slice_at_another_address_may_be_read_too_early():
    npu = NPUS["ethos-u55-128"]
    result = compiled(lambda x: conv(build.narrow(conv(x), 1, 28, 4)), (1, 32, 32, 16), npu.name)
    first, *_, last = (each for each in commands_of(result) if each.name == "NPU_OP_CONV")
    assert last["IFM_BASE0"] != first["OFM_BASE0"]
    check([first, last], npu)
    with pytest.raises(Illegal, match="yet to write"):
        check([first, changed(last, BLOCKDEP=3, OFM_BLK_WIDTH_M1=31, OFM_BLK_HEIGHT_M1=0)], npu)


def test_velas_blockdep_for_two_slices_of_one_tensor_is_mended():
    def halves(x):
        y = conv(x)
        return build.binary(ops.Add, build.narrow(y, 1, 8, 8), build.narrow(y, 1, 0, 8))

    target = Target.named()
    result = compiled(halves, (1, 16, 16, 16), target.name)
    with pytest.raises(Illegal, match="yet to write"):
        check(commands_of(result), NPUS[target.name])
    mended = finished(result, target, NO_EDITS)
    check(commands_of(mended), NPUS[target.name])
    assert mended.image().constants == result.image().constants
    assert mended_payload(mended.payloads()[0]) == mended.payloads()[0]
    for before, after in zip(commands_of(result), commands_of(mended), strict=True):
        assert changed(before, BLOCKDEP=0) == changed(after, BLOCKDEP=0)
