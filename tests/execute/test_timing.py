import numpy as np
import pytest

from difftest.backends.sketch import sketch
from difftest.backends.vela import compile_model
from difftest.execute.timing import time_stream
from difftest.execute.u55.geometry import Geometry
from difftest.execute.u55.work import work_of
from difftest.formats.commands import Command, operations, read_payload
from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.quantise.nominal import nominal
from difftest.targets.npu import NPUS
from difftest.targets.target import Target

# MLPerf Tiny v1.4, Renesas RA8P1, as cycles at 500 MHz.
SILICON = {"kws_ref_model": 54_500, "vww_96_int8": 181_009, "pretrainedResnet_quant": 169_964, "ad01_int8": 66_000}
RNG = np.random.default_rng(0)


def timed(model, target, kind="tosa"):
    compiled = compile_model(model, kind, target)
    return time_stream(compiled.payloads()[0], target), compiled


def one_conv(shape, weight, **options):
    x = ops.Input((), shape)
    return sketch(nominal(Graph.of([x], [build.conv(x, RNG.normal(size=weight), **options)])))


@pytest.mark.parametrize("name", NPUS)
def test_never_below_the_floors(network, name):
    target = Target.named(name)
    timing, compiled = timed(network, target)
    assert timing.cycles > timing.floor >= compiled.macs / target.macs * 0.99
    assert timing.moved[target.memory_of("const")] >= compiled.flash_bytes * (not name.startswith("ethos-u65"))


def test_a_deep_convolution_keeps_the_array_busy():
    timing, _ = timed(one_conv((1, 34, 34, 64), (64, 3, 3, 64)), Target.named())
    assert timing.cycles == pytest.approx(32 * 32 * 64 * 9 * 64 / 128, rel=0.1)
    assert {step.bound_by for step in timing.steps[1:]} <= {"macs"}


def test_a_dense_layer_waits_for_flash():
    model = one_conv((1, 1, 1, 512), (256, 1, 1, 512))
    timing, compiled = timed(model, Target.named())
    assert timing.cycles == pytest.approx(compiled.flash_bytes, rel=0.2)
    assert {step.bound_by for step in timing.steps} == {"flash"}
    assert timed(model, Target.named(memory_mode="Sram_Only"))[0].cycles < timing.cycles / 2


def test_dma_overlaps_with_compute_only_as_far_as_the_waits_allow():
    target = Target.named()
    timing, compiled = timed(one_conv((1, 14, 14, 64), (128, 3, 3, 64)), target)
    [payload] = compiled.payloads()
    stream = read_payload(payload)
    words = list(stream.words)
    for command in operations(stream):
        if command.name == "NPU_OP_DMA_WAIT":
            words[command.word] |= 2 << 16
    unwaited = payload[: -4 * len(words)] + np.array(words, "<u4").tobytes()
    assert timing.floor <= time_stream(unwaited, target).cycles < timing.cycles


@pytest.mark.parametrize(
    ("name", "rates"),
    [("ethos-u55-32", [2, 3, 3]), ("ethos-u55-128", [0.75, 1.25, 0.75]), ("ethos-u65-512", [0.3125, 0.5625, 0.25])],
)
def test_rates_with_32_bits_are_arms(name, rates):
    """For abs and add of 32-bit values, and a product of narrow ones."""
    commands = [
        Command("NPU_OP_ELEMENTWISE", mode, 0, {"IFM_PRECISION": log_bytes << 2, "OFM_PRECISION": 2 << 1})
        for mode, log_bytes in ((6, 2), (1, 2), (0, 0))
    ]
    assert [work_of(Geometry(command), NPUS[name]).output for command in commands] == rates


@pytest.mark.parametrize("name", SILICON)
def test_within_a_quarter_of_silicon(shared, name):
    target = Target.named("ethos-u55-256", memory_mode="Sram_Only")
    timing, _ = timed((shared / "tflite" / f"{name}.tflite").read_bytes(), target, "tflite")
    assert timing.cycles == pytest.approx(SILICON[name], rel=0.25)
