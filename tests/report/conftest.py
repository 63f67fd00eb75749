import io

import pytest
from rich.console import Console

from difftest.legs.result import blank_leg
from difftest.report import folder, terminal


def _leg(layers, **figures):
    rows = [dict(zip(("module", "source", "op", "cycles", "macs"), layer, strict=True)) for layer in layers]
    costs = {"partitions": 1, "cycles": sum(row["cycles"] for row in rows), "sram_bytes": 4096, "flash_bytes": 512}
    return {**blank_leg(), **costs, "sqnr_db": 30.0, "executed_by": "u55", "layers": rows, **figures}


@pytest.fixture
def record():
    """A made-up record, whose legs fuse differently, pad with zeros and fall back."""
    stem, pool, join = ("stem", "net.py:5"), ("pool", "net.py:6"), ("", "net.py:7")
    refusal = {"op": "avg_pool2d", "module": "pool", "source": "net.py:6", "reason": "Avgpool2d needs stride <= 3"}
    accuracy = [
        {"module": "stem", "source": "net.py:5", "op": "conv2d", "sqnr_db": 38, "rounding_db": 40, "clipping_db": None},
        {"module": "pool", "source": "net.py:6", "op": "mean", "sqnr_db": 21, "rounding_db": 45, "clipping_db": 22},
    ]
    tensor = {"shape": [1, 2, 2, 3], "dtype": "int8", "permutation": [0, 2, 3, 1], "scale": 0.25, "zero_point": -128}
    return {
        "schema": 1,
        "case": "net",
        "verdict": "parity",
        "reason": None,
        "target": "ethos-u55-128",
        "system": {"clock_hz": 5e8, "macs": 128, "system_config": "Board", "memory_mode": "Shared_Sram"},
        "versions": {"executorch": "1.6.0"},
        "axes": {"cycles": {"status": "ahead"}},
        "budgets": {},
        "legs": {
            "tflite": _leg([(*stem, "conv2d", 4000, 64000), (*pool, "avg_pool2d", 500, 64), (*join, "relu", 300, 0)]),
            "stock": _leg(
                [(*stem, "conv2d", 5000, 64000), ("", "", "layout", 700, 0), (*join, "add", 300, 0)], cpu_ops=[refusal]
            ),
            "tuned": _leg(
                [(*stem, "conv2d", 1000, 128000), (*pool, "avg_pool2d", 400, 64), (*join, "add", 300, 0)],
                accuracy=accuracy,
                limiters=[
                    {"module": "pool", "source": "net.py:6", "op": "mean", "part": "result", "bits": 8, "gain_db": 9.0}
                ],
                passes=["fold_width"],
                kept=[{"name": "fold_width", "modules": ["stem"], "cycles_saved": 3000, "gain": "saves 3,000 cycles"}],
                declined=[{"name": "pack_lanes", "module": "net.py:7", "reason": "no gain here"}],
            ),
        },
        "io": {"inputs": [tensor], "outputs": [tensor], "state": []},
        "samples": {"calibration": 16, "search": 8, "evaluation": 12, "synthetic": True},
        "float_top1": None,
        "warnings": [],
        "notes": [],
        "command": "difftest compare net.py:net --out out",
    }


@pytest.fixture
def visit(browser, tmp_path):
    def opened(record, files=(), **options):
        folder.write(tmp_path / "net", record, dict.fromkeys(files, b""))
        page, address, requests = browser.new_page(offline=True, **options), (tmp_path / "net/report.html").as_uri(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert requests == [address]
        return page

    return opened


@pytest.fixture
def shown():
    def printed(record, width=120):
        console = Console(file=io.StringIO(), width=width)
        terminal.show_model(console, record)
        return console.file.getvalue()

    return printed
