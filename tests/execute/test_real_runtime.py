"""Programs on the C++ runtime in ExecuTorch's wheel, with the simulator as the NPU, against our own interpreter."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import executorch.kernels.quantized
import numpy as np
import pytest
import torch
from executorch.runtime import Runtime

from difftest.execute.load import load
from difftest.execute.machine import Machine
from difftest.execute.pte import describe
from difftest.execute.runtime import missing_kernels
from difftest.formats.delegate import read_delegate
from difftest.frontends.sources import FactoryText
from difftest.harness.runner import Runner
from difftest.legs.device import to_device
from difftest.models import CORPUS
from difftest.settings import Settings

FAST = ("dscnn", "relu_into_cat", "big_mean")
MIXED = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(16, 8), nn.Linear(8, 4)

    def forward(self, x, y):
        hidden = self.first(x)
        return self.second({}), hidden + y

def factory():
    return Net(), (torch.randn(1, 16), torch.randn(1, 8))
"""
SIZES, BUFFERS = ctypes.POINTER(ctypes.c_size_t), ctypes.POINTER(ctypes.c_void_p)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, BUFFERS, SIZES)
def simulate(delegate, delegate_bytes, count, buffers, sizes):
    image = read_delegate(ctypes.string_at(delegate, delegate_bytes), {})
    arrays = [np.ctypeslib.as_array((ctypes.c_uint8 * sizes[i]).from_address(buffers[i])) for i in range(count)]
    results = Machine(image).run(arrays[: len(image.inputs)])
    for target, result in zip(arrays[len(image.inputs) :], results, strict=True):
        target[:] = result
    return 0


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    if shutil.which("g++") is None:
        pytest.skip("there is no g++ to build the backend with")
    package, library = Path(executorch.kernels.quantized.__file__).parents[2], tmp_path_factory.mktemp("host") / "b.so"
    flags = [f"-I{package}/include", f"-I{package}/include/executorch/runtime/core/portable_type/c10"]
    flags += ["-DC10_USING_CUSTOM_GENERATED_MACROS", "-DET_EVENT_TRACER_ENABLED", "-std=c++17", "-shared", "-fPIC"]
    links = [f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-lexecutorch"]
    subprocess.run(["g++", *flags, Path(__file__).with_name("host_backend.cpp"), *links, "-o", library], check=True)
    found = Runtime.get()
    assert ctypes.CDLL(library).install(simulate) == 0
    return found


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    with Runner.local(tmp_path_factory.mktemp("runtime") / "difftest.log") as started:
        yield started


def check(runtime, runner, source, **options):
    settings = Settings.of(**options)
    result = runner.some_legs(source, settings, ["tuned"])["tuned"]
    pte, batch = result.files["model.pte"], runner.samples(source, settings).report.first(2)
    method, ours = runtime.load_program(pte).load_method("forward"), load(pte)
    for sample in zip(*map(to_device, batch.inputs, result.io["inputs"]), strict=True):
        arrays = [np.array(array) for array in sample]
        for theirs, expected in zip(method.execute(list(map(torch.from_numpy, arrays))), ours.run(arrays), strict=True):
            # A float kernel's last bit can move a value to the next code.
            np.testing.assert_allclose(theirs.numpy(), expected, rtol=0, atol=bool(describe(pte).cpu_ops))
    return result


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in FAST else [pytest.mark.nightly]) for name in CORPUS]
)
def test_the_runtime_gives_what_our_interpreter_gives(runtime, runner, name):
    check(runtime, runner, CORPUS[name])


def test_with_operators_on_the_cpu(runtime, runner):
    result = check(runtime, runner, FactoryText("mixed", MIXED.format("hidden.topk(8)[0]")))
    assert (result.leg["partitions"] > 1, result.leg["missing_kernels"]) == (True, [])


def test_with_unplanned_inputs_and_outputs(runtime, runner):
    result = check(runtime, runner, FactoryText("plain", MIXED.format("hidden.relu()")), unplanned_io=True)
    leg = result.leg
    assert (leg["planned_bytes"], leg["ram_bytes"]) == (0, leg["scratch_bytes"] + leg["runtime_bytes"])


def test_a_kernel_that_we_call_missing_is_one_that_stops_the_runtime(runtime, runner):
    source = FactoryText("running", MIXED.format("hidden.cummax(1)[0]"))
    pte = runner.some_legs(source, Settings.of(), ["tuned"])["tuned"].files["model.pte"]
    assert missing_kernels(describe(pte).cpu_ops) == ["aten::cummax.out"]
    with pytest.raises(RuntimeError, match="Failed"):
        runtime.load_program(pte).load_method("forward")
