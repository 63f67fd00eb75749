"""`difftest compare` and `difftest compile`."""

from pathlib import Path
from typing import Any

from typer import Exit

from difftest.cli import options
from difftest.targets.target import DEFAULT_TARGET


def compare(
    models: options.Models,
    out: options.Out = Path("out"),
    calibration: options.Calibration = None,
    labels: options.Labels = None,
    tflite: options.Tflite = None,
    target: options.Target = DEFAULT_TARGET,
    vela_config: options.VelaConfig = None,
    system_config: options.SystemConfig = None,
    memory_mode: options.MemoryMode = None,
    sram_budget: options.SramBudget = None,
    flash_budget: options.FlashBudget = None,
    keep_io: options.KeepIo = False,
    disable_pass: options.DisablePass = None,
    jobs: options.Jobs = None,
    no_cache: options.NoCache = False,
    toolchain: options.Toolchain = None,
    scheduler: options.Scheduler = None,
    timeout: options.Timeout = None,
) -> None:
    """Compare your models with their TFLite twins, and write DIR/NAME/ for each."""
    _run(**locals())


def compile_only(
    models: options.Models,
    out: options.Out = Path("out"),
    calibration: options.Calibration = None,
    labels: options.Labels = None,
    target: options.Target = DEFAULT_TARGET,
    vela_config: options.VelaConfig = None,
    system_config: options.SystemConfig = None,
    memory_mode: options.MemoryMode = None,
    sram_budget: options.SramBudget = None,
    flash_budget: options.FlashBudget = None,
    keep_io: options.KeepIo = False,
    disable_pass: options.DisablePass = None,
    jobs: options.Jobs = None,
    no_cache: options.NoCache = False,
    toolchain: options.Toolchain = None,
    scheduler: options.Scheduler = None,
    timeout: options.Timeout = None,
) -> None:
    """Tune and check your models with no TFLite leg, and write DIR/NAME/ for each."""
    _run(**locals(), reference=False)


def _run(
    models: list[str],
    out: Path,
    jobs: int | None,
    no_cache: bool,
    scheduler: str | None,
    disable_pass: list[str] | None,
    **choices: Any,
) -> None:
    from rich.console import Console

    from difftest.cli.console import collect
    from difftest.errors import InputError
    from difftest.frontends.sources import parse_models
    from difftest.harness import output
    from difftest.harness.runner import Runner
    from difftest.harness.settings import Settings
    from difftest.records.status import is_well
    from difftest.report.terminal import printable, show_model

    settings = Settings.of(disable_pass=disable_pass or (), **choices)
    sources = parse_models(models)
    if settings.tflite and len(sources) > 1:
        raise InputError("--tflite is the reference for one model; compare the others apart")
    with Runner.start(output.start_log(out), jobs, not no_cache, scheduler) as runner:
        records = collect(output.run_models(runner, sources, settings, out), [source.name for source in sources])
    for record in records:
        show_model(Console(), record)
        folder = out / record["case"]
        print(printable(f"Wrote {folder}: {', '.join(sorted(file.name for file in folder.iterdir()))}"), end="\n\n")
    raise Exit(0 if all(map(is_well, records)) else 1)
