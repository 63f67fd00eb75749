"""The versions and the code that each stage's result depends on."""

import hashlib
import importlib.metadata
import platform
import re
from functools import cache
from importlib import resources
from pathlib import Path

from difftest.harness.cache import key

PACKAGE = Path(__file__).parents[1]

_TORCH = ("python", "numpy", "torch")
_EXECUTORCH = (*_TORCH, "executorch", "torchao", "tosa-tools", "ethos-u-vela")
_TENSORFLOW = (*_TORCH, "tensorflow-cpu", "keras", "ethos-u-vela")
# Stage: (the modules that it starts from, the distributions that it uses).
_STAGES = {
    "load": (("frontends.load",), _TORCH),
    "tflite": (
        ("harness.legs.tflite", "harness.legs.twin_graph"),
        _TENSORFLOW,
    ),
    "stock": (("harness.legs.stock",), _EXECUTORCH),
    "stock elsewhere": (("harness.legs.stock_elsewhere",), _EXECUTORCH),
    "tuned": (("harness.legs.tuned", "harness.legs.advice", "passes", "adapt", "search", "quantise"), _EXECUTORCH),
}
_IMPORT = re.compile(r"^\s*(?:from difftest\.?([\w.]*) import (\([^)]*\)|.*)|import difftest\.([\w.]+))", re.MULTILINE)


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("ethos-difftest", *_EXECUTORCH[1:], "tensorflow-cpu", "keras"):
        try:
            found[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            found[name] = "absent"
    return found


@cache
def of_stage(stage: str, package: Path = PACKAGE) -> str:
    modules, distributions = _STAGES[stage]
    files = _reached(modules, package)
    files |= {data for file in files if (data := file.with_suffix(".toml")).is_file()}
    return key(stage, [versions()[name] for name in distributions], _digest(files, package))


@cache
def of_generators() -> str:
    """The list of cases is left out: each case's own description is in its key."""
    folder = Path(str(resources.files("difftest.models")))
    return _digest({file for file in folder.rglob("*.py") if file.name != "corpus.py"}, folder)


def of_everything() -> str:
    """Equal in two environments only if they give the same results."""
    return key([of_stage(stage) for stage in _STAGES], of_generators())


def _reached(modules: tuple[str, ...], package: Path) -> set[Path]:
    """The files of `modules`, packages whole, and all of this package that they import."""
    pending = [file for name in modules for file in (*_file(name, package), *(package / name).rglob("*.py"))]
    reached = set()
    while pending:
        file = pending.pop()
        if file not in reached:
            reached.add(file)
            for parent, members, plain in _IMPORT.findall(file.read_text(encoding="utf-8")):
                names = [parent or plain, *(f"{parent}.{member}" for member in re.findall(r"\w+", members))]
                pending += [found for name in names if name for found in _file(name, package)]
    return reached


def _file(module: str, package: Path) -> list[Path]:
    stem = package.joinpath(*module.split("."))
    return [file for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file()]


def _digest(files: set[Path], root: Path) -> str:
    return key([(str(file.relative_to(root)), hashlib.sha256(file.read_bytes()).digest()) for file in sorted(files)])
