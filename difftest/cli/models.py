"""`difftest compare` and `difftest compile`."""

from pathlib import Path
from typing import Any

from typer import Exit

from difftest.cli import options


def compare(
    models: options.Models,
    out: options.Out = Path("out"),
    calibration: options.Calibration = None,
    labels: options.Labels = None,
    classes: options.Classes = None,
    preprocess: options.Preprocess = None,
    sample_range: options.SampleRange = None,
    sample_size: options.SampleSize = None,
    tflite: options.Tflite = None,
    board: options.Board = None,
    runtime: options.Runtime = None,
    target: options.Target = None,
    vela_config: options.VelaConfig = None,
    system_config: options.SystemConfig = None,
    memory_mode: options.MemoryMode = None,
    sram_budget: options.SramBudget = None,
    flash_budget: options.FlashBudget = None,
    unplanned_io: options.UnplannedIo = False,
    goal: options.Goal = "speed",
    precision: options.Precision = "auto",
    min_sqnr: options.MinSqnr = None,
    max_loss: options.MaxLoss = None,
    metric: options.Metric = None,
    time_limit: options.TimeLimit = None,
    state: options.State = None,
    keep_weights: options.KeepWeights = False,
    keep_io: options.KeepIo = False,
    disable_pass: options.DisablePass = None,
    jobs: options.Jobs = None,
    no_cache: options.NoCache = False,
    no_stock: options.NoStock = False,
    no_advice: options.NoAdvice = False,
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
    classes: options.Classes = None,
    preprocess: options.Preprocess = None,
    sample_range: options.SampleRange = None,
    sample_size: options.SampleSize = None,
    board: options.Board = None,
    runtime: options.Runtime = None,
    target: options.Target = None,
    vela_config: options.VelaConfig = None,
    system_config: options.SystemConfig = None,
    memory_mode: options.MemoryMode = None,
    sram_budget: options.SramBudget = None,
    flash_budget: options.FlashBudget = None,
    unplanned_io: options.UnplannedIo = False,
    goal: options.Goal = "speed",
    precision: options.Precision = "auto",
    min_sqnr: options.MinSqnr = None,
    max_loss: options.MaxLoss = None,
    metric: options.Metric = None,
    time_limit: options.TimeLimit = None,
    state: options.State = None,
    keep_weights: options.KeepWeights = False,
    keep_io: options.KeepIo = False,
    disable_pass: options.DisablePass = None,
    jobs: options.Jobs = None,
    no_cache: options.NoCache = False,
    no_stock: options.NoStock = False,
    no_advice: options.NoAdvice = False,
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
    no_stock: bool,
    no_advice: bool,
    scheduler: str | None,
    disable_pass: list[str] | None,
    **choices: Any,
) -> None:
    from rich.console import Console

    from difftest.cli.console import collect, complain
    from difftest.errors import InputError
    from difftest.frontends.sources import parse_models
    from difftest.harness import output
    from difftest.harness.runner import Runner
    from difftest.records.status import can_ship, is_well
    from difftest.report import folder
    from difftest.report.terminal import printable, show_model
    from difftest.settings import Settings

    settings = Settings.of(disable_pass=disable_pass or (), stock=not no_stock, advice=not no_advice, **choices)
    if settings.tflite and len(models) > 1:
        raise InputError("--tflite is the reference for one model; compare the others apart")
    refusals: list[InputError] = []
    sources, records = parse_models(models, refusals.append), []
    if sources:
        with Runner.start(output.start_log(out), jobs, not no_cache, scheduler) as runner:
            finished = output.run_models(runner, sources, settings, out, refusals.append)
            records = collect(finished, [source.name for source in sources])
    for record in records:
        show_model(Console(), record)
        written = ", ".join(file.name for file in folder.own_files(out / record["case"]))
        caution = "" if can_ship(record) else ". Do not ship this result."
        print(printable(f"Wrote {out / record['case']}: {written}{caution}"), end="\n\n")
    for refusal in refusals:
        complain(str(refusal))
    raise Exit(2 if refusals else 0 if all(is_well(record) and can_ship(record) for record in records) else 1)
