import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.nightly
def test_the_wheel_works_away_from_the_checkout(tmp_path):
    source, target, work = (tmp_path / name for name in ("source", "target", "work"))
    shutil.copytree(CHECKOUT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "out"))
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source], check=True)
    [wheel] = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "-t", target, wheel], check=True)
    shutil.rmtree(source)
    work.mkdir()
    (work / "net.py").write_text("import torch\nnet = lambda: (torch.nn.Conv2d(8, 8, 3), torch.randn(1, 8, 8, 8))")

    # With -S no .pth file is read, so the editable checkout cannot supply what the wheel lacks.
    paths = os.pathsep.join([str(target), sysconfig.get_path("purelib")])
    environment = {**os.environ, "PYTHONPATH": paths, "DIFFTEST_CACHE_DIR": str(tmp_path / "cache")}

    def python(*words):
        command = [sys.executable, "-S", *words]
        return subprocess.run(command, cwd=work, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout

    assert Path(python("-c", "import difftest.models as m; print(m.__file__)").strip()).is_relative_to(target)
    python(target / "bin" / "difftest", "compare", "net.py:net")
    folder = work / "out" / "net"
    record = json.loads((folder / "report.json").read_text())
    assert (record["verdict"], [leg["error"] for leg in record["legs"].values()]) == ("parity", [None] * 3)
    assert {"model.pte", "model.h", "report.html"} <= {file.name for file in folder.iterdir()}
