"""One plan on ExecuTorch, on TFLite Micro and as plain C."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import difftest
from difftest.backends.tosa_writer import TosaWriter
from difftest.execute.simulate import simulate
from difftest.formats import c_source
from difftest.formats.pte import PteFile
from difftest.formats.tflite import TfliteFile
from difftest.frontends import program
from difftest.frontends.pytorch import model_of
from difftest.frontends.sampling import sample
from difftest.frontends.sources import Data
from difftest.legs import tuned
from difftest.records.status import can_ship, how_wrong
from difftest.report import problems
from difftest.search.goals import Bounds, Options
from difftest.targets.runtimes import RUNTIMES
from difftest.targets.target import Target

MODELS = Path(__file__).with_name("small_models.py")
DRIVER = Path(difftest.__file__).parent / "emulate/firmware"
STEPS = np.random.default_rng(1).normal(size=(3, 2, 16)).astype(np.float32)


def answers(folder, *more):
    """Of three steps, as flat arrays."""
    model = difftest.load(folder)
    results = [model(x, *more) for x in STEPS]
    return [np.ravel(each).tolist() for result in results for each in (result if type(result) is tuple else [result])]


def macro(folder, name):
    return int(re.search(rf"#define {folder.name.upper()}_{name} (\d+)", (folder / "model.h").read_text())[1])


@pytest.mark.parametrize("name", ["plain", "returns_its_state", "delay_line", "cached_frames", "odd_outputs"])
def test_all_three_give_the_same_bytes(built, name):
    more = [np.zeros((2, 3), np.float32)] if name == "odd_outputs" else []
    folders = {runtime: built(name, runtime)[0] for runtime in RUNTIMES}
    assert answers(folders["executorch"], *more) == answers(folders["tflm"], *more) == answers(folders["c"], *more)
    for runtime, folder in folders.items():
        programs = {file.name for file in folder.glob("model*")}
        assert (programs, can_ship(built(name, runtime)[1])) == ({"model.h", RUNTIMES[runtime].file}, True)


@pytest.mark.parametrize("name", ["returns_its_state", "cached_frames"])
def test_plain_c_leaves_a_state_where_it_lies(built, name):
    folder, record = built(name, "c")
    assert (record["legs"]["tuned"]["copied_bytes"], "memmove" in (folder / "model.c").read_text()) == (0, False)


@pytest.mark.parametrize("target", ["ethos-u65-256", "ethos-u85-256"])
def test_so_they_do_with_a_fast_scratch_and_with_no_simulator(built, target):
    first, *others = (answers(built("delay_line", runtime, target=target)[0]) for runtime in RUNTIMES)
    assert others == [first, first]


def test_a_plan_that_gives_other_bytes_elsewhere_is_wrong(monkeypatch):
    model = model_of(program.from_factory((torch.nn.Linear(8, 8), torch.randn(1, 8))))
    asked = model.graph, sample(model, Data()).samples, Target.named(), Options(), Bounds()
    assert tuned.run(*asked, cross_check=True).leg["same_bytes_on"] == ["tflm", "c"]
    exact = TosaWriter._channel_scales
    monkeypatch.setattr(TosaWriter, "_channel_scales", lambda *given: [1.02 * each for each in exact(*given)])
    leg = tuned.run(*asked, cross_check=True).leg
    assert (leg["wrong"], how_wrong(leg)) == (True, "the same plan gives other bytes under --runtime tflm and c")


def test_the_new_runtimes_never_load_executorch():
    script = "import sys, difftest.legs.tuned, difftest.legs.self_test; sys.exit('executorch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_tflite_has_velas_form(built):
    folder, record = built("plain", "tflm")
    content = (folder / "model_vela.tflite").read_bytes()
    file = TfliteFile(content)
    [operator], offsets, [given] = file.operators, file.arena_offsets(), record["io"]["inputs"]
    commands, weights, scratch, *_ = operator.inputs
    assert (operator.name, file.data(commands)[:4], offsets[scratch]) == ("ethos-u", b"COP1", 0)
    assert [content.index(file.data(each)) % 16 for each in (commands, weights)] == [0, 0]
    assert file.io()[0] == [((2, 16), "int8", pytest.approx(given["scale"]), given["zero_point"])]
    assert file.size(scratch) == macro(folder, "SCRATCH_BYTES") < macro(folder, "ARENA_BYTES")
    assert record["legs"]["tuned"]["file_bytes"] == len(content)


@pytest.mark.parametrize(
    ("name", "methods", "partitions"),
    [
        ("many_classes", {"ArgMax"}, 1),
        ("rounded_between", {"Dequantize", "Round", "Quantize"}, 2),
        ("large_vocabulary", {"Gather"}, 1),
        ("decisions", {"ArgMin", "FloorDiv", "FloorMod", "Cast"}, 2),
    ],
)
def test_operators_on_the_cpu_become_built_ins_that_the_header_registers(built, name, methods, partitions):
    folder, record = built(name, "tflm")
    registered = re.findall(r"\(resolver\)\.Add(\w+)\(\)", (folder / "model.h").read_text())
    assert {*methods, "EthosU"} <= set(registered)
    assert len(registered) == macro(folder, "OPERATORS")
    leg = record["legs"]["tuned"]
    assert (can_ship(record), bool(leg["cpu_ops"]), leg["partitions"]) == (True, True, partitions)


@pytest.mark.parametrize(
    ("name", "runtime", "operator", "way_out"),
    [
        ("ranking", "tflm", "topk", "--runtime executorch"),
        ("ranking", "c", "topk", "--runtime executorch"),
        ("many_classes", "c", "argmax", "--runtime tflm or executorch"),
    ],
)
def test_what_a_runtime_cannot_run_is_refused_by_name(built, name, runtime, operator, way_out):
    folder, record = built(name, runtime)
    [reason] = record["usable"]["reasons"]
    assert re.search(rf"{operator} in small_models.py:\d+.*Return the scores.*use {way_out}\.$", reason)
    assert (can_ship(record), list(folder.glob("model*"))) == (False, [])


def test_budgets_mean_the_runtimes_own_memory(built):
    folder, plain = built("plain", "c")
    budget = plain["legs"]["tuned"]["ram_bytes"] + 256
    assert budget - 256 == macro(folder, "ARENA_BYTES") == macro(folder, "RAM_BYTES")
    records = {runtime: built("plain", runtime, sram_budget=budget)[1] for runtime in RUNTIMES}
    assert {runtime for runtime, record in records.items() if record["budgets"]["sram"]["met"]} == {"c"}
    assert any("--runtime c" in line for line in problems.notes(records["executorch"]))


@pytest.mark.parametrize("name", ["plain", "delay_line"])
def test_the_estimates_for_the_other_runtimes_are_near_and_not_too_small(built, name):
    records = {runtime: built(name, runtime)[1] for runtime in RUNTIMES}
    for runtime, record in records.items():
        leg = record["legs"]["tuned"]
        for chosen, other in records.items():
            costs = other["runtimes"][runtime]
            assert costs["is_built"] == (chosen == runtime)
            assert 0 <= costs["ram_bytes"] - leg["ram_bytes"] <= 256
            assert 0 <= costs["file_bytes"] - leg["file_bytes"] <= 1536


def test_executorchs_ram_counts_the_runtime_too(built):
    folder, _ = built("plain", "executorch")
    buffers = macro(folder, "SCRATCH_BYTES") + macro(folder, "PLANNED_BYTES") + macro(folder, "METHOD_BYTES")
    assert macro(folder, "METHOD_BYTES") >= 272
    assert macro(folder, "RAM_BYTES") > buffers + 1000


@pytest.mark.parametrize("name", ["returns_its_state", "delay_line"])
def test_every_buffer_that_firmware_supplies_is_written(built, name):
    folder, record = built(name, "executorch", unplanned_io=True)
    plan = PteFile((folder / "model.pte").read_bytes()).plan
    assert len({*plan.inputs, *plan.outputs}) == len(plan.inputs) + len(plan.outputs)
    assert (record["legs"]["tuned"]["cpu_ops"], answers(folder)) == ([], answers(built(name, "executorch")[0]))


def test_simulate_takes_a_model_c_with_or_without_its_state(built, tmp_path):
    folder, _ = built("returns_its_state", "c")
    source = c_source.read((folder / "model.c").read_bytes())
    np.save(tmp_path / "x.npy", np.ones((2, 16), np.int8))
    np.save(tmp_path / "h.npy", np.frombuffer(source.states[0].first, np.int8).reshape(2, 16))
    simulate(folder / "model.c", [tmp_path / "x.npy"], tmp_path / "own.npz")
    simulate(folder / "model.c", [tmp_path / "x.npy", tmp_path / "h.npy"], tmp_path / "all.npz")
    own, everything = np.load(tmp_path / "own.npz"), np.load(tmp_path / "all.npz")
    assert (len(own), len(everything), own["arr_0"].tolist()) == (1, 2, everything["arr_0"].tolist())


def test_a_model_c_reads_the_same_with_other_line_ends_and_not_when_cut(built):
    content = (built("delay_line", "c")[0] / "model.c").read_bytes()
    assert c_source.read(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n")) == c_source.read(content)
    with pytest.raises(difftest.InputError, match="truncated"):
        c_source.read(content[: len(content) // 2])


@pytest.mark.parametrize("compiler", [["gcc", "-std=c99"], ["g++", "-std=c++11", "-x", "c++"]], ids=["C", "C++"])
def test_the_c_compiles_cleanly_and_several_models_link_with_only_the_driver(built, tmp_path, compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"there is no {compiler[0]}")
    folders = [built(name, "c")[0] for name in ("plain", "returns_its_state", "odd_outputs")]
    folders.append(built("delay_line", "c", target="ethos-u65-256")[0])
    (tmp_path / "all.c").write_text("".join(f'#include "{folder}/model.h"\n' for folder in folders))
    sources = ["all.c", *(folder / "model.c" for folder in folders)]
    flags = ["-O2", "-Wall", "-Wextra", "-pedantic", "-Wconversion", "-Wcast-align", "-Werror", f"-I{DRIVER}"]
    subprocess.run([*compiler, *flags, "-r", "-nostdlib", *sources, "-o", "all.o"], cwd=tmp_path, check=True)
    needed = subprocess.run(["nm", "-uj", "all.o"], cwd=tmp_path, capture_output=True, text=True).stdout.split()
    assert {name for name in needed if not name.startswith(("mem", "_"))} == {"ethosu_invoke_v3"}


def test_a_folder_changes_runtime_but_never_loses_a_users_own_file(built, compiled, tmp_path):
    shutil.copytree(built("plain", "c")[0], tmp_path / "plain")
    options = {"out": tmp_path, "stock": False, "advice": False}
    compiled(f"{MODELS}:plain", runtime="tflm", **options)
    assert not (tmp_path / "plain/model.c").exists()
    (tmp_path / "plain/model.c").write_text("int mine;")
    compiled(f"{MODELS}:plain", **options)
    with pytest.raises(difftest.InputError, match="is left alone"):
        compiled(f"{MODELS}:plain", runtime="c", **options)
    assert sorted(file.name for file in (tmp_path / "plain").glob("model*")) == ["model.c", "model.h", "model.pte"]
    assert (tmp_path / "plain/model.c").read_text() == "int mine;"


@pytest.mark.parametrize("kind", ["uint8", "int32"])
def test_inputs_that_the_npu_converts_give_the_same_bytes_too(compiled, net, tmp_path, kind):
    if kind == "uint8":
        samples = torch.randint(256, (64, 4), dtype=torch.uint8)
        model = net(lambda m, x: m.dense(x.float() / 255), dense=torch.nn.Linear(4, 8))
    else:
        mean, spread = torch.tensor([1e5, 20, 0.01, -3e3]), torch.tensor([50, 3, 0.002, 1])
        samples = mean + spread * torch.randn(200, 4)
        model = net(
            lambda m, x: m.dense((x - m.mean) / m.spread), dense=torch.nn.Linear(4, 8), mean=mean, spread=spread
        )
    outputs = []
    for runtime in RUNTIMES:
        options = {"runtime": runtime, "name": runtime, "out": tmp_path, "stock": False, "advice": False}
        assert compiled(model, samples[:1], calibration=samples, **options)["io"]["inputs"][0]["dtype"] == kind
        outputs.append(difftest.load(tmp_path / runtime)(samples).tolist())
    assert outputs[0] == outputs[1] == outputs[2]
