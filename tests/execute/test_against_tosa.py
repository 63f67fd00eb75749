"""The simulator against the TOSA reference model, bit for bit."""

import numpy as np
import pytest

from difftest.execute.machine import Machine
from difftest.execute.tosa import run_tosa
from difftest.formats.commands import operations, read_payload

from .u85_graphs import U85Graph
from .vela import U85_SIZES, Configuration, compile_tosa

KINDS = [
    *("conv", "depthwise", "max_pool", "average_pool", "reduce_sum", "requantise", "table"),
    *("add", "sub", "mul", "minimum", "maximum", "abs", "clz", "shift_right", "shift_left"),
    *("transpose", "reverse", "concat"),
]
U85_KINDS = [
    *("byte_weights", "four_bit_weights", "two_bit_weights", "sparse_weights", "sparse_four_bit_weights"),
    *("large_kernel", "long_stride"),
    *("chain", "transposed_layer", "reverse_channels", "reverse_pixels"),
    *("nearest", "bilinear", "wide_matmul", "gather", "scatter"),
    *("reduce_max", "reduce_min", "argmax", "large_average"),
    *("select", "bitwise", "logical_shift", "divide", "narrowing_cast"),
]
CASES = [
    (family, kind, dtype)
    for family, kinds in (("u55", KINDS), ("u85", KINDS + U85_KINDS))
    for kind in kinds
    for dtype in ("int8", "int16")
] + [("u55", "matmul", "int8")]


def compilable(kind, configuration):
    return configuration._replace(macs=min(configuration.macs, 512)) if kind == "reverse_channels" else configuration


def exact_commands(kind, dtype, rng, draw):
    """The commands of a seeded graph, once their outputs have been found equal to the reference model's."""
    graph, configuration, limits = U85Graph(rng, dtype), draw(rng), np.iinfo(dtype)
    tosa = graph.build(kind)
    machine = Machine(image := compile_tosa(tosa, configuration))
    for _ in range(2):
        inputs = [rng.integers(limits.min, limits.max, shape, dtype, endpoint=True) for shape in graph.inputs]
        (expected,) = run_tosa(tosa, inputs)
        assert np.ptp(expected) > 0
        np.testing.assert_array_equal(machine.run(inputs)[0], expected, str(configuration))
    return list(operations(read_payload(image.payload)))


@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 40), marks=pytest.mark.nightly)], ids=["few", "many"]
)
@pytest.mark.parametrize(("family", "kind", "dtype"), CASES)
def test_operation_is_bit_exact(family, kind, dtype, seeds):
    for seed in seeds:
        rng = np.random.default_rng([seed, *f"{kind} {dtype}".encode()])
        exact_commands(kind, dtype, rng, lambda rng: compilable(kind, Configuration.draw(rng, family)))


@pytest.mark.parametrize("macs", [1024, 2048])
def test_vela_cannot_reverse_a_layer_s_channels_on_a_large_u85(macs):
    tosa = U85Graph(np.random.default_rng(0), "int8").build("reverse_channels")
    with pytest.raises(RuntimeError, match="Failed to find block configuration"):
        compile_tosa(tosa, Configuration(macs, "Sram_Only", family="u85"))


FAST, SPARSE = 1, 16
FORMATS = {"four_bit_weights": FAST, "two_bit_weights": FAST, "sparse_weights": SPARSE}


@pytest.mark.parametrize(
    ("kind", "weight_format", "macs"),
    [(kind, each, macs) for kind, each in FORMATS.items() for macs in U85_SIZES]
    # With more cores the standard decoder is as fast on these, so Vela keeps to it.
    + [("sparse_four_bit_weights", FAST | SPARSE, macs) for macs in (128, 256)]
    + [("byte_weights", FAST, macs) for macs in (128, 256, 512)],
)
def test_each_format_of_weights_is_decoded_on_each_u85(kind, weight_format, macs):
    """Vela chooses the format, so graphs are drawn until it has chosen this one in both orders of the weights."""
    configuration, orders = Configuration(macs, "Sram_Only", family="u85"), set()
    for seed in range(60):
        commands = exact_commands(kind, "int8", np.random.default_rng(seed), lambda _: configuration)
        layers = [each for each in commands if each.name == "NPU_OP_CONV" and each["WEIGHT_FORMAT"] == weight_format]
        if len(orders := orders | {each["KERNEL_STRIDE"] & 4 for each in layers}) == 2:
            break
    assert len(orders) == 2
