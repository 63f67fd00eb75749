import multiprocessing
import operator
import os
import pkgutil
import re
import shutil
import site
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("ci", derandomize=True, max_examples=20, **_COMMON)
settings.register_profile("long", derandomize=False, max_examples=500, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "ci"))


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout. It is no part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return folder


@pytest.fixture(scope="session")
def tensorflow():
    """Calls a name in one child process: "module:name", or one in `tensorflow_side.py` such as "converter.convert".

    TensorFlow and PyTorch abort when they share a process.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        for folder in ("backends/twin", "execute", "frontends/files"):
            child.submit(site.addsitedir, str(Path(__file__).parent / folder)).result()

        def call(name, *arguments):
            return child.submit(operator.call, _InChild(name), *arguments).result()

        yield call


class _InChild:
    """Unpickles as the named function, so that this process never imports it."""

    def __init__(self, name):
        self.name = name

    def __reduce__(self):
        return pkgutil.resolve_name, (self.name if ":" in self.name else f"tensorflow_side:{self.name}",)


@pytest.fixture(scope="session")
def lifted():
    """From a module and samples to its channels-last graph, the samples in that layout and the first's outputs."""
    import torch
    from torch.utils._pytree import tree_leaves

    from difftest.frontends.aten.lift import lift
    from difftest.ir.layout import channels_last

    def arranged(arrays, permutations):
        return [array.transpose(order) for array, order in zip(arrays, permutations, strict=True)]

    def prepare(module, samples):
        example = tuple(map(torch.from_numpy, samples[0]))
        graph = channels_last(lift(torch.export.export(module.eval(), example)))
        outputs = [output.detach().numpy() for output in tree_leaves(module(*example))]
        inputs = [arranged(sample, graph.input_permutations) for sample in samples]
        return graph, inputs, arranged(outputs, graph.output_permutations)

    return prepare


@pytest.fixture(scope="session")
def runner(tmp_path_factory):
    from difftest.harness.runner import Runner

    with Runner.local(tmp_path_factory.mktemp("runner") / "difftest.log") as started:
        yield started


@pytest.fixture(scope="session")
def compiled(runner):
    """`difftest.compile` on warm workers."""
    from difftest.api import run_on

    return lambda model, example=None, **options: run_on(runner, model, example, **{"reference": False, **options})


@pytest.fixture(scope="session")
def net():
    """Makes a module of `forward(module, *inputs)` and named layers or buffers."""
    import torch

    class Net(torch.nn.Module):
        def __init__(self, function, **parts):
            super().__init__()
            self.function = function
            for name, part in parts.items():
                (self.register_buffer if isinstance(part, torch.Tensor) else self.add_module)(name, part)
            self.eval()

        def forward(self, *inputs):
            return self.function(self, *inputs)

    return Net


@pytest.fixture(autouse=True)
def _seeded():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def shell():
    def run(command, folder):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "DIFFTEST_CACHE_DIR": str(folder / "cache")}
        result = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("there is no `chromium` on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(params=[1280, 390], ids=["laptop", "phone"])
def viewport(request):
    return {"width": request.param, "height": 800}


@pytest.fixture(scope="session")
def is_whole_on_screen():
    """Whether no edge of the screen, and no box that scrolls sideways, cuts any of these elements."""
    script = """(cells) => cells.length > 0 && cells.every((cell) => {
        const { left, right, width } = cell.getBoundingClientRect();
        const box = cell.closest(".scroll")?.getBoundingClientRect() ?? { left: 0, right: innerWidth };
        return width > 0 && left >= box.left - 1 && right <= Math.min(box.right, innerWidth) + 1;
    })"""
    return lambda locator: locator.evaluate_all(script)


@pytest.fixture(scope="session")
def arm_tools():
    if missing := [name for name in ("qemu-system-arm", "arm-none-eabi-gcc") if shutil.which(name) is None]:
        pytest.skip(f"emulating needs {' and '.join(missing)}")


@pytest.fixture(scope="session")
def emulated(shell, arm_tools):
    """Runs those of a tutorial's commands that need QEMU, in its folder, and gives what they printed."""

    def run(page, folder):
        text = (Path(__file__).parents[1] / "docs" / page).read_text()
        return shell(" && ".join(re.findall(r"```shell\n(.*?)\n```", text, re.DOTALL)[0].splitlines()), folder)

    return run


@pytest.fixture(scope="session")
def followed(shell, tmp_path_factory):
    """A new folder in which a tutorial's commands have been run. What they printed is in `printed.txt`."""

    def follow(page):
        root, folder = Path(__file__).parents[1], tmp_path_factory.mktemp("tutorial")
        shutil.copytree(root / "examples", folder / "examples")
        commands = re.findall(r"```sh\n(.*?)\n```", (root / "docs" / page).read_text(), re.DOTALL)
        (folder / "printed.txt").write_text("".join(shell(command, folder) for command in commands))
        return folder

    return follow
