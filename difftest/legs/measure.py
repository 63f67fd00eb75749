"""Measuring a compiled program, for `stock` and for `tuned` on any runtime."""

from collections.abc import Callable
from functools import partial

import numpy as np

from difftest.backends.executorch.patches.checked import switched_off
from difftest.backends.layers import sram_steps
from difftest.backends.lowered import Lowered
from difftest.execute.load import footprint_of, load
from difftest.execute.pte import describe
from difftest.execute.runtime import missing_kernels
from difftest.execute.tosa import load_with_tosa
from difftest.formats.delegate import FAST_SCRATCH
from difftest.legs.numerics import Stages, scored, with_loss
from difftest.legs.result import LegResult, blank_leg
from difftest.legs.timed import stream_figures
from difftest.numerics.samples import Batch, Samples
from difftest.targets.runtimes import RUNTIMES
from difftest.targets.target import Target


def measure(
    lowered: Lowered, fake_quantised: Callable[[Batch], list[np.ndarray]], samples: Samples, target: Target
) -> LegResult:
    program, compiled = lowered.program, [delegate.vela for delegate in lowered.delegates]
    footprint, images = footprint_of(program, lowered.runtime), [each.image() for each in compiled]
    sram = max((each.sram_bytes for each in compiled), default=0)
    leg = blank_leg()
    leg.update(
        {
            "partitions": len(compiled),
            "cpu_ops": lowered.cpu_ops,
            "cycles": sum(each.cycles for each in compiled),
            "macs": sum(each.macs for each in compiled),
            "sram_bytes": sram,
            "flash_bytes": sum(each.flash_bytes for each in compiled),
            "command_bytes": sum(len(image.payload) for image in images),
            "planned_bytes": footprint.planned_bytes,
            "scratch_bytes": footprint.scratch_bytes,
            "runtime_bytes": footprint.runtime_bytes,
            "ram_bytes": footprint.ram_bytes(target, sram),
            "file_bytes": footprint.file_bytes,
            "missing_kernels": [],
            "layers": lowered.layers,
            "sram_steps": sram_steps(row for each in compiled for row in each.layers),
            "copied_bytes": footprint.copied_bytes,
        }
    )
    if lowered.runtime == "executorch":
        leg.update({"missing_kernels": missing_kernels(describe(program).cpu_ops), "patches_off": switched_off()})
    leg.update(stream_figures(compiled, target))
    tosa = [delegate.tosa for delegate in lowered.delegates]
    files = {RUNTIMES[lowered.runtime].file: program} | {f"delegate-{at}.tosa": data for at, data in enumerate(tosa)}
    fast_scratch = max((image.region_sizes[FAST_SCRATCH] for image in images), default=0)
    before_vela, on_simulator = partial(load_with_tosa, program, tosa), partial(load, program, fast_scratch)
    stages = Stages(fake_quantised, before_vela, "tosa", on_simulator, target.simulator)
    return with_loss(scored(LegResult(leg, files=files), lowered.io, stages, samples), samples)
