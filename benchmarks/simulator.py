"""Time the U55 simulator: `python benchmarks/simulator.py [MODEL.tflite ...]`, with models from before Vela.

Exits with status 1 if an inference misses the target, which is set for the default model, MLPerf Tiny's vww_96_int8.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from difftest.execute.load import load

TARGET_SECONDS = 0.2
SAMPLES = 20
DEFAULT_MODEL = Path(__file__).resolve().parents[2] / "shared" / "tflite" / "vww_96_int8.tflite"
VELA_FLAGS = [
    "--accelerator-config=ethos-u55-128",
    "--config=Arm/vela.ini",
    "--system-config=Ethos_U55_High_End_Embedded",
    "--memory-mode=Shared_Sram",
]


def compile_model(model: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ethosu.vela", str(model), f"--output-dir={folder}", *VELA_FLAGS]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return Path(folder, f"{model.stem}_vela.tflite").read_bytes()


def measure(compiled: bytes) -> tuple[float, float]:
    """Seconds to load, decode and run once, and the median of the runs after that."""
    rng, times = np.random.default_rng(0), []
    start = time.perf_counter()
    program = load(compiled)
    for _ in range(SAMPLES + 1):
        program.run([rng.integers(-128, 128, shape).astype(dtype) for shape, dtype in program.inputs])
        times.append(time.perf_counter() - start)
        start = time.perf_counter()
    return times[0], statistics.median(times[1:])


def main(models: list[Path]) -> int:
    slowest = 0.0
    for model in models:
        if not model.is_file():
            print(f"{model} is absent; name a full-integer .tflite", file=sys.stderr)
            return 2
        first, each = measure(compile_model(model))
        print(f"{model.stem}: first run {1000 * first:.0f} ms, then {1000 * each:.1f} ms an inference")
        slowest = max(slowest, each)
    print(f"target of {1000 * TARGET_SECONDS:.0f} ms an inference: {'met' if slowest < TARGET_SECONDS else 'missed'}")
    return int(slowest >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]] or [DEFAULT_MODEL]))
