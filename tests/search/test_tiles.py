import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from difftest.adapt._stretches import tilings
from difftest.adapt.tiles import Stretch, tiled
from difftest.ir import build, ops
from difftest.ir.evaluate import evaluate
from difftest.ir.graph import Graph
from difftest.ir.node import Request
from difftest.models.generators.parts import inverted_residual
from difftest.passes import PASSES
from difftest.passes._parts import copied
from difftest.passes.required import legalised
from difftest.quantise.calibrate import Calibration
from difftest.quantise.joins import unshared_joins
from difftest.quantise.ranges import USUAL
from difftest.report import problems
from difftest.targets.target import Target

RANDOM = np.random.default_rng(0)
X = ops.Input((), (1, 12, 18, 4))


def residual(net):
    def forward(m, x):
        x = m.stem(x).relu()
        return m.head((x + m.second(m.first(x).relu())).relu())

    layers = {"stem": nn.Conv2d(3, 32, 3, 1, 1), "first": nn.Conv2d(32, 32, 3, 1, 1), "second": nn.Conv2d(32, 32, 1)}
    return net(forward, **layers, head=nn.Conv2d(32, 16, 3, 2, 1)), torch.randn(1, 3, 46, 42)


def unet(net):
    def forward(m, x):
        skip = m.first(x).relu()
        deep = m.middle(m.down(F.max_pool2d(skip, 2)).relu()).relu()
        return m.last(m.up(torch.cat([skip, F.interpolate(deep, scale_factor=2)], 1)).relu())

    sizes = {"first": (3, 32), "down": (32, 16), "middle": (16, 16), "up": (48, 16), "last": (16, 2)}
    return net(forward, **{name: nn.Conv2d(*each, 3, 1, 1) for name, each in sizes.items()}), torch.randn(1, 3, 48, 40)


def mobile(_net, height=64, width=80):
    blocks = (16, 64, 16, 3, 1), (16, 64, 24, 3, 2), (24, 96, 24, 3, 1), (24, 96, 32, 3, 2)
    layers = nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU6(), *(inverted_residual(*each, "ReLU6") for each in blocks)
    return nn.Sequential(*layers).eval(), torch.randn(1, 3, height, width)


def planned(lifted, model, example):
    graph, [inputs], [expected] = lifted(model, [(example.numpy(),)])
    graph = legalised(graph, PASSES)
    return graph, tilings(graph, Target.named()), inputs, expected


@pytest.mark.parametrize("make", [residual, unet, mobile])
def test_tilings_keep_the_float_function(net, lifted, make):
    _, found, inputs, expected = planned(lifted, *make(net))
    assert len(found) > 5
    for tiling in found[::3]:
        np.testing.assert_allclose(evaluate(tiled(tiling.graph, tiling.stretches), inputs)[0], expected, atol=1e-5)


def test_stretches_follow_each_other_and_grow_as_the_peak_falls(net, lifted):
    graph, found, *_ = planned(lifted, *mobile(net, 160, 208))
    assert any(len(tiling.stretches) > 1 for tiling in found)
    longest = found[-1].stretches[0].nodes
    assert (longest[0].inputs, longest[-1].shape[1:3]) == (graph.inputs, (20, 26))


def test_a_long_skip_is_made_again_and_not_held(net, lifted):
    graph, found, *_ = planned(lifted, *unet(net))
    assert any(len(tiling.graph.nodes) > len(graph.nodes) for tiling in found)


def conv(x, size=3):
    weight = RANDOM.normal(size=(4, size, size, x.shape[3])) / size
    return build.conv(x, weight, padding=[size // 2] * 4)


def joined(x):
    return conv(build.concat([conv(x), copied(x)], 3).asking(Request(unshared=True)), 1)


BETWEEN = {
    "folded columns": lambda x: build.reshape(conv(build.reshape(x, (1, 12, 6, 12))), (1, 12, 12, 2)),
    "interleaved rows": lambda x: build.reshape(build.concat([x, conv(x)], 2), (1, 24, 18, 4)),
    "nearest": lambda x: build.resize(x, (24, 54), "nearest"),
    "channels joined": joined,
    "padded channels": lambda x: build.pad(x, [(0, 0), (0, 0), (0, 0), (1, 3)]),
    "constant border": lambda x: build.pad(x, [(0, 0), (2, 1), (0, 2), (0, 0)], value=0.5),
    "repeated border": lambda x: build.pad_image(x, (1, 1, 2, 2), "replicate"),
}


@pytest.mark.parametrize("between", [*BETWEEN, "mirrored border", "wide border"])
def test_a_patch_reads_only_a_part_of_what_lies_before(between):
    whole = {"mirrored border": (2, 2, 2, 2, "reflect"), "wide border": (12, 0, 0, 20, "constant")}
    first = conv(X)
    middle = (
        BETWEEN[between](first) if between in BETWEEN else build.pad_image(first, whole[between][:4], whole[between][4])
    )
    graph = Graph.of([X], [conv(middle)])
    patches = tiled(graph, [Stretch([node for node in graph.nodes if node.inputs], (3, 3))])
    inputs = [RANDOM.normal(size=X.shape).astype(np.float32)]
    np.testing.assert_allclose(evaluate(patches, inputs)[0], evaluate(graph, inputs)[0], atol=1e-4)
    sizes = [node.size for node in patches.nodes if isinstance(node, ops.Conv) and node.weight is first.weight]
    assert len(sizes) == 9
    assert (max if between in BETWEEN else min)(sizes) < first.size


def test_the_parts_of_a_join_keep_their_own_encodings_in_every_patch():
    graph = Graph.of([X], [joined(conv(X))])
    assert len(unshared_joins(tiled(graph, [Stretch([node for node in graph.nodes if node.inputs], (2, 3))]))) == 6


def test_patches_are_quantised_as_their_whole_layers_are():
    image = ops.Input((), (1, 48, 60, 4))
    graph = Graph.of([image], [conv(conv(conv(image), 1))])
    patches = tiled(graph, [Stretch([node for node in graph.nodes if node.inputs], (4, 6))])
    inputs = [RANDOM.laplace(size=(16, *image.shape)).astype(np.float32)]
    whole, parts = (Calibration(each, inputs).quantise(USUAL) for each in (graph, patches))
    wanted, scales = (sorted({each.scale for each in model.encodings.values()}) for model in (whole, parts))
    assert all(0.9 < ours / theirs < 1.02 for ours, theirs in zip(scales, wanted, strict=True))
    assert len({(each.weight.tobytes(), each.bias.tobytes()) for each in parts.filters.values()}) == 3


def test_a_budget_that_cascades_cannot_meet_is_met_by_tiles(compiled, net):
    model, example = residual(net)
    free = compiled(model, example)["legs"]["tuned"]
    budget = int(0.45 * free["ram_bytes"])
    without, record = (compiled(model, example, sram_budget=budget, disable_pass=off) for off in (["tiles"], []))
    tuned = record["legs"]["tuned"]
    assert (without["budgets"]["sram"]["met"], record["budgets"]["sram"]["met"]) == (False, True)
    assert tuned["cycles"] < 1.5 * free["cycles"]
    assert tuned["sqnr_db"] > free["sqnr_db"] - 1
    assert compiled(model, example, goal="ram")["legs"]["tuned"]["ram_bytes"] <= tuned["ram_bytes"]


def test_a_budget_below_the_input_and_output_is_named_and_not_chased(compiled, net):
    model, example = residual(net)
    free, record = (compiled(model, example, runtime="c", sram_budget=budget) for budget in (None, 7000))
    assert f"alone need {23 * 21 * 16:,} bytes" in " ".join(problems.budgets(record, met=False))
    assert record["legs"]["tuned"]["cycles"] < 2 * free["legs"]["tuned"]["cycles"]


def assert_fits(compiled, model, example, budget, **options):
    free, record = (compiled(model, example, sram_budget=each, **options) for each in (None, budget))
    tuned = record["legs"]["tuned"]
    assert record["budgets"]["sram"]["met"]
    assert ("tiles" in tuned["passes"], tuned["error"], tuned["executed_by"]) == (True, None, "u55")
    assert tuned["sqnr_db"] > free["legs"]["tuned"]["sqnr_db"] - 1


@pytest.mark.nightly
def test_a_stem_and_four_blocks_fit_in_little_more_than_their_image(compiled, net):
    assert_fits(compiled, *mobile(net, 160, 208), 160 * 1024, runtime="tflm")


@pytest.mark.nightly
@pytest.mark.parametrize("runtime", ["executorch", "c"])
def test_a_unet_fits_in_less_than_its_skip_and_its_join(compiled, net, runtime):
    assert_fits(compiled, *unet(net), 80 * 1024, runtime=runtime)


@pytest.mark.nightly
def test_a_quantised_file_fits_in_a_third_of_its_usual_ram(compiled, shared):
    """Merged weights are rounded anew for each program, which moves so high an SQNR by several dB either way."""
    file = shared / "published/fomo_face_detection.tflite"
    assert_fits(compiled, file, None, 49 * 1024, runtime="tflm", disable_pass=["merge_skips", "merge_layers"])
