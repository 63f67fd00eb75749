"""Real compiles of the tuned leg: faults of the stock flow that it must not share, and its fallbacks."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn

import difftest
from difftest.backends.executorch import recipe
from difftest.backends.streams import editing
from difftest.execute.load import load
from difftest.execute.pte import load_pte
from difftest.formats.errors import SimulationError
from difftest.frontends.aten.lift import lift
from difftest.legs import device, measure, numerics, stock, tuned
from difftest.numerics.samples import Batch, Samples
from difftest.numerics.score import score
from difftest.search import driver
from difftest.search.goals import Bounds, Options
from difftest.targets.target import Target

TARGET = Target.named("ethos-u55-128")


class Net(nn.Module):
    def __init__(self, body):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.conv = body, nn.Conv2d(8, 8, 3, padding=1)

    def forward(self, x):
        return self.body(self.conv, x)


def prepared(body, shape=(1, 8, 8, 8)):
    module = Net(body).eval()

    def batch(seed):
        inputs = [np.random.default_rng(seed).normal(size=(12, *shape)).astype(np.float32)]
        return Batch(inputs, recipe.run(module, Batch(inputs, inputs)))

    return torch.export.export(module, (torch.zeros(shape),)), Samples(batch(1), batch(2), batch(3))


def tune(program, samples, **options):
    return tuned.run(lift(program), samples, TARGET, Options(**options), Bounds())


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (lambda conv, x: torch.cat([x, F.relu(conv(x))], 1), "lowering"),
        (lambda _, x: x[:, :, 1:, :-1].amax(-1, keepdim=True), "vela"),
        (lambda _, x: F.pad(x @ x.tanh(), (1, 1, 1, 1)), "vela"),
        (lambda _, x: x[:, :2] @ x[:, 2:4], "vela"),
    ],
    ids=["relu_into_cat", "slice_into_amax", "matmul_into_pad", "slice_into_matmul"],
)
def test_tuned_is_right_where_stock_is_wrong(body, fault):
    program, samples = prepared(body)
    wrong, right = stock.run(program, samples, TARGET).leg, tune(program, samples, keep_io=True).leg
    assert (wrong["wrong"], wrong["fault"]) == (True, fault)
    assert (right["wrong"], right["cpu_ops"], right["executed_by"]) == (False, [], "u55")
    assert right["sqnr_db"] > 30


@pytest.mark.parametrize(
    "body",
    [
        lambda conv, x: conv(x[:, :, 1:5]),
        lambda _, x: F.max_pool2d(x[:, :, 1:5], 3, 1, 1),
        lambda conv, x: F.conv2d(x[:1, 2:6, 1:], conv.weight[:, :1], padding=1, groups=4),
    ],
    ids=["batched_conv", "batched_pool", "depthwise_multiplier"],
)
def test_a_slice_reaches_an_operator_that_vela_splits(body):
    leg = tune(*prepared(body, (3, 8, 8, 8))).leg
    assert (leg["wrong"], leg["cpu_ops"]) == (False, [])


def test_the_stock_leg_leaves_the_weights_as_they_were():
    program, samples = prepared(lambda conv, x: conv(x) * 3)
    before = program.state_dict["conv.weight"].clone()
    assert stock.run(program, samples, TARGET).leg["error"] is None
    assert torch.equal(program.state_dict["conv.weight"], before)


def test_a_sum_of_equal_scales_is_one_operation():
    leg = tune(*prepared(lambda _, x: x[:, :, :4] + x[:, :, 4:])).leg
    assert leg["cycles"] < 2 * 256 + 200


def test_an_operator_with_no_plain_form_goes_through_the_stock_quantiser_with_its_activation_kept():
    program, samples = prepared(lambda conv, x: torch.cat([x.atan(), F.relu(conv(x))], 1))
    leg = tune(program, samples).leg
    assert (leg["cpu_ops"], leg["wrong"]) == ([], False)
    assert "keep_activations" in leg["passes"]
    assert stock.run(program, samples, TARGET).leg["wrong"]


@pytest.mark.parametrize("keepdim", [True, False])
def test_an_argmax_that_the_npu_refuses_needs_no_conversion(keepdim):
    leg = tune(*prepared(lambda conv, x: conv(x).flatten(1).argmax(1, keepdim=keepdim))).leg
    assert [op["op"] for op in leg["cpu_ops"]] == ["argmax"]
    assert leg["agreement"] > 0.8


def test_a_working_program_outlasts_an_error_in_finding_the_next(monkeypatch):
    def one_then_an_error(search, candidates=driver.candidates):
        yield next(candidates(search))
        raise KeyError("lost")

    monkeypatch.setattr(driver, "candidates", one_then_an_error)
    monkeypatch.setattr(tuned, "_PROMISED_CYCLES", -1)
    leg = tune(*prepared(lambda conv, x: conv(x))).leg
    assert (leg["error"], leg["sqnr_db"] > 30) == (None, True)
    assert "failed with KeyError" in leg["search_limits"][0]


def test_velas_own_stream_is_used_and_named_where_an_edit_spoils_the_program(monkeypatch):
    def body(conv, x):
        y = conv(x)
        return conv(torch.cat([conv(y), y], 2))

    program, samples = prepared(body, (1, 8, 32, 32))
    assert "drop_copies" in tune(program, samples, runtime="c").leg["passes"]
    written = editing.with_waits

    def with_a_wrong_clamp(jobs, npu):
        jobs[-1].command.registers["ACTIVATION_MIN"] = 100
        return written(jobs, npu)

    monkeypatch.setattr(editing, "with_waits", with_a_wrong_clamp)
    leg = tune(program, samples, runtime="c").leg
    assert (leg["error"], leg["wrong"], "drop_copies" in leg["passes"]) == (None, False, False)
    assert "edits to the command stream" in leg["untried"]


def test_a_u65_gets_the_fast_scratch_that_vela_planned():
    second = nn.Conv2d(8, 16, 3)
    first = nn.Conv2d(1, 8, 3, 2, 1)
    weights = [layer.weight.detach() for layer in (first, second)]
    program, samples = prepared(
        lambda _, x: F.conv2d(F.conv2d(x, weights[0], None, 2, 1).relu(), weights[1]), (1, 1, 48, 48)
    )
    result = tuned.run(lift(program), samples, Target.named("ethos-u65-256"), Options(), Bounds())
    assert (result.leg["wrong"], result.leg["executed_by"]) == (False, "u55")
    assert (
        score(samples.report.outputs, device.run(load(result.files["model.pte"]), result.io, samples.report)).sqnr_db
        > 30
    )
    with pytest.raises(SimulationError, match="outside region 2"):
        device.run(load_pte(result.files["model.pte"], result.leg["sram_bytes"] // 2), result.io, samples.report)


def test_the_passes_inside_a_script():
    program, samples = prepared(lambda conv, x: F.avg_pool2d(conv(x), 4))
    # Some of these are held out, and a handful would not span the 32 outputs' range.
    calibration = np.random.default_rng(1).normal(size=(256, 1, 8, 8, 8)).astype(np.float32)
    with difftest.tuned(program, calibration=calibration) as result:
        partitioner = EthosUPartitioner(EthosUCompileSpec("ethos-u55-128"))
        edge = to_edge_transform_and_lower(result.program, partitioner=[partitioner])
    compiled = load(edge.to_executorch().buffer)
    assert compiled.partitions == 1
    assert "channels_last_io" in result.passes
    assert score(samples.report.outputs, device.run(compiled, result.io, samples.report)).sqnr_db > 25


def test_a_right_program_stays_where_the_reference_model_cannot_explain_its_loss(monkeypatch):
    def undefined(*_):
        raise SimulationError("the TOSA reference model ended with TOSA_UNPREDICTABLE")

    monkeypatch.setattr(measure, "load_with_tosa", undefined)
    monkeypatch.setattr(numerics, "LOSSY_DB", 100)
    leg = tune(*prepared(lambda conv, x: conv(x)), runtime="c").leg
    assert (leg["error"], leg["wrong"], leg["fault"]) == (None, False, "quantiser")
    assert list(leg["stage_sqnr_db"]) == ["fake_quantised", "command_stream"]
