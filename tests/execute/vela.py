"""Vela, called directly, in each configuration of each NPU."""

import io
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ethosu.vela import vela

from difftest.formats.image import Image, Port

SYSTEMS = {"u55": "Ethos_U55_High_End_Embedded", "u65": "Ethos_U65_High_End", "u85": "Ethos_U85_SYS_DRAM_Mid"}
U85_SIZES = 128, 256, 512, 1024, 2048


class Configuration(NamedTuple):
    macs: int = 128
    memory_mode: str = "Shared_Sram"
    optimise: str = "Performance"
    family: str = "u55"

    @classmethod
    def draw(cls, rng, family="u55"):
        """The U65 comes with the U55."""
        if family == "u85":
            mode = rng.choice(["Shared_Sram", "Sram_Only", "Dedicated_Sram_384KB"])
            return cls(int(rng.choice(U85_SIZES)), str(mode), str(rng.choice(["Performance", "Size"])), family)
        if rng.random() < 0.4:
            mode = rng.choice(["Shared_Sram", "Dedicated_Sram_384KB"])
            return cls(int(rng.choice([256, 512])), str(mode), str(rng.choice(["Performance", "Size"])), "u65")
        modes = ["Shared_Sram", "Sram_Only"]
        return cls(
            int(rng.choice([32, 64, 128, 256])), str(rng.choice(modes)), str(rng.choice(["Performance", "Size"]))
        )


def _compile(model, suffix, configuration, folder, flags=()):
    source = Path(folder, f"model.{suffix}")
    source.write_bytes(model)
    limit = sys.getrecursionlimit()
    status = vela.main(
        [
            str(source),
            f"--output-dir={folder}",
            f"--accelerator-config=ethos-{configuration.family}-{configuration.macs}",
            "--config=Arm/vela.ini",
            f"--system-config={SYSTEMS[configuration.family]}",
            f"--memory-mode={configuration.memory_mode}",
            f"--optimise={configuration.optimise}",
            *flags,
        ]
    )
    sys.setrecursionlimit(limit)
    assert not status


def compile_tflite(model, configuration, flags=()):
    with tempfile.TemporaryDirectory() as folder:
        _compile(model, "tflite", configuration, folder, flags)
        return Path(folder, "model_vela.tflite").read_bytes()


def compile_tosa(graph, configuration):
    with tempfile.TemporaryDirectory() as folder:
        _compile(graph, "tosa", configuration, folder, ["--output-format=raw"])
        raw = np.load(io.BytesIO(Path(folder, "model_vela.npz").read_bytes()))

    def ports(side):
        fields = zip(*(raw[f"{side}_{field}"] for field in ("region", "offset", "shape", "elem_size")), strict=True)
        return [Port(int(region), int(offset), int(shape.prod() * size)) for region, offset, shape, size in fields]

    sizes = {1: int(raw["scratch_shape"][0]), 2: int(raw["scratch_fast_shape"][0])}
    return Image(raw["cmd_data"].tobytes(), raw["weight_data"].tobytes(), sizes, ports("input"), ports("output"))
