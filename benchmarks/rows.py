"""Each measurement. A ratio's two sides are measured one after the other, in the same run."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks import simulator, timing
from benchmarks.timing import Unmeasured
from difftest.formats.pte import PteFile
from difftest.frontends.sources import Factory, Loaded, Source
from difftest.harness.runner import Runner
from difftest.harness.suite import read_suites
from difftest.models import CORPUS
from difftest.records.files import RECORDS, read_records
from difftest.records.schema import Leg, Record
from difftest.settings import DEFAULT_TIMEOUT, Settings
from difftest.workers import Done, Failure, Job
from difftest.workers.local import LocalWorkers

HERE = Path(__file__).parent
REPEATS = 3
FUZZ_EXAMPLES = 60


@dataclass(frozen=True)
class Figure:
    text: str
    met: bool | None = None  # None where there is no target, or nothing to measure it on


@dataclass(frozen=True)
class Row:
    what: str
    target: str
    measure: Callable[[Path], Figure]


def cold(folder: Path) -> Figure:
    model, samples, _ = _saved("unet", folder)
    plain = timing.python(HERE / "plain.py", model, samples, folder / "plain.pte", 1).seconds
    ours = _compare(model, folder).seconds
    return Figure(f"{ours / plain:.2f} times: {ours:.1f} s against {plain:.1f} s", ours <= 3 * plain)


def warm(folder: Path) -> Figure:
    model, samples, loaded = _saved("unet", folder)
    printed = timing.python(HERE / "plain.py", model, samples, folder / "plain.pte", 1 + REPEATS).printed
    plain = statistics.median(map(float, printed.splitlines()[-1].split()[1:]))
    job = Job("torch", "difftest.frontends.load:call", ("benchmarks.jobs:stock_compile", loaded.handle, loaded))
    with closing(LocalWorkers(1, folder / "log")) as workers:
        runs = [_done(workers, job) for _ in range(1 + REPEATS)]
    ours = statistics.median(run.seconds for run in runs[1:])
    same = _streams(runs[-1].value) == _streams((folder / "plain.pte").read_bytes())
    text = f"{plain / ours:.2f} times: {ours:.1f} s against {plain:.1f} s, {'the same' if same else 'ANOTHER'} stream"
    return Figure(text, same and plain >= 1.5 * ours)


def cached(folder: Path) -> Figure:
    print("  First, `difftest run` fills your cache. That is slow if it is empty.", file=sys.stderr)
    timing.difftest("run", "--out", folder)
    seconds = timing.difftest("run", "--out", folder).seconds
    records = read_records(folder / RECORDS)
    again = sum(len(record["legs"]) - len(record["cached"]) for record in records)
    return Figure(f"{seconds:.1f} s for {len(records)} cases, {again} legs compiled again", seconds < 5)


def help_text(_: Path) -> Figure:
    seconds = statistics.median(timing.difftest("--help").seconds for _ in range(7))
    return Figure(f"{seconds:.2f} s", seconds < 0.5)


def depth(folder: Path) -> Figure:
    """On warm workers, since the imports would hide how the work grows. The first run warms them."""
    seconds = {}
    with Runner.local(folder / "log", jobs=1, cache=False) as runner:
        for name in ("shallow", "shallow", "deep"):
            started = time.perf_counter()
            _check(runner.submit(Factory(name, HERE / "networks.py"), Settings.of()).result().record)
            seconds[name] = time.perf_counter() - started
    deep, shallow = seconds["deep"], seconds["shallow"]
    return Figure(f"{deep / shallow:.1f} times: {deep:.1f} s against {shallow:.1f} s", deep <= 12 * shallow)


def simulate(_: Path) -> Figure:
    if not simulator.DEFAULT_MODEL.is_file():
        return Figure(f"not measured: {simulator.DEFAULT_MODEL.name} is absent")
    first, each = simulator.measure(simulator.compile_model(simulator.DEFAULT_MODEL))
    text = f"{1000 * each:.1f} ms; {1000 * first:.0f} ms to load and run once"
    return Figure(text, each < simulator.TARGET_SECONDS)


def mobilenet(folder: Path) -> Figure:
    run = _compare(_saved("mobilenetv2", folder)[0], folder)
    return Figure(f"{run.seconds:.0f} s, {run.peak_bytes / 2**30:.1f} GiB at the peak")


def trained(folder: Path) -> Figure:
    return _each_of("mlperf-tiny", 120, folder)


def published(folder: Path) -> Figure:
    return _each_of("published", 180, folder)


def _each_of(suite: str, most_seconds: int, folder: Path) -> Figure:
    notes: list[str] = []
    members, seconds = read_suites([HERE.parent / f"suites/{suite}.toml"], notes), {}
    for member in members:
        words = member.source.argument, *member.settings.flags, "--no-cache", "--out", folder
        seconds[member.source.name] = timing.difftest("compare", *words).seconds
        _check(read_records(folder / member.source.name)[0])
    if notes:
        return Figure("not measured: the networks are absent")
    text = ", ".join(f"`{name}` {each:.0f} s" for name, each in seconds.items())
    return Figure(text, max(seconds.values()) <= most_seconds)


def resnet(folder: Path) -> Figure:
    samples = "--calibration", f"{HERE / 'networks.py'}:pictures"
    run = timing.difftest("compare", f"{HERE / 'networks.py'}:resnet18", *samples, "--no-cache", "--out", folder)
    _check(read_records(folder / "resnet18")[0])
    text = f"{run.seconds:.0f} s, {run.peak_bytes / 2**30:.1f} GiB at the peak"
    return Figure(text, run.seconds <= 600 and run.peak_bytes <= 6 << 30)


def _detector(folder: Path, *options: object) -> tuple[timing.Timing, Record]:
    model, samples = (f"{HERE / 'networks.py'}:{name}" for name in ("detector", "scenes"))
    run = timing.difftest("compile", model, "--calibration", samples, *options, "--no-cache", "--out", folder)
    [record] = read_records(folder / "detector")
    _check(record)
    if not record["usable"]["ok"]:
        raise Unmeasured(record["usable"]["reasons"][0])
    return run, record


def detector(folder: Path) -> Figure:
    run, record = _detector(folder)
    cycles = record["legs"]["tuned"]["cycles"]
    text = f"{run.seconds:.0f} s, {run.peak_bytes / 2**30:.1f} GiB at the peak, {cycles:,} cycles"
    return Figure(text, run.seconds <= 300 and run.peak_bytes <= 4 << 30)


def limited(folder: Path) -> Figure:
    run, record = _detector(folder, "--time-limit", 60)
    return Figure(f"{run.seconds:.0f} s, {record['legs']['tuned']['cycles']:,} cycles", run.seconds <= 120)


def _tuned(source: Source, folder: Path, *settings: Settings) -> list[tuple[float, Leg]]:
    """That leg alone, on a warm worker."""
    found = []
    with Runner.local(folder / "log", jobs=1, cache=False) as runner:
        runner.some_legs(CORPUS["relu"], Settings.of(), ["tuned"])
        for each in settings:
            started = time.perf_counter()
            leg = runner.some_legs(source, each, ["tuned"])["tuned"].leg
            if leg["error"] or leg["wrong"]:
                raise Unmeasured(leg["error"] or "tuned is wrong")
            found.append((time.perf_counter() - started, leg))
    return found


def mixed(folder: Path) -> Figure:
    choices = Settings.of(precision="int8", disable_pass="widen"), Settings.of(min_sqnr=30)
    (narrow, _), (both, leg) = _tuned(CORPUS["mobilenetv3"], folder, *choices)
    if "widen" not in leg["passes"]:
        raise Unmeasured("no tensor was widened")
    return Figure(f"{both / narrow:.1f} times: {both:.0f} s against {narrow:.0f} s", both <= 3 * narrow)


def recurrence(folder: Path) -> Figure:
    [(seconds, _)] = _tuned(Factory("long_gru", HERE / "networks.py"), folder, Settings.of())
    return Figure(f"{seconds:.0f} s", seconds < 60)


def fuzz(folder: Path) -> Figure:
    words = ("--seed", 0, "--examples", FUZZ_EXAMPLES, "--reduce-seconds", 0, "--no-cache", "--out", folder)
    seconds = timing.difftest("fuzz", *words).seconds
    count = len(read_records(folder / RECORDS))
    return Figure(
        f"{3600 * count / seconds:,.0f} an hour: {count} in {seconds:.0f} s, with the start-up",
        3600 * count >= 600 * seconds,
    )


def _done(workers: LocalWorkers, job: Job) -> Done:
    outcome = workers.run(job, DEFAULT_TIMEOUT)
    if isinstance(outcome, Failure):
        raise Unmeasured(outcome.message)
    return outcome


def _saved(case: str, folder: Path) -> tuple[Path, Path, Loaded]:
    model, samples = folder / f"{case}.pt2", folder / "samples.npy"
    with closing(LocalWorkers(1, folder / "log")) as workers:
        return model, samples, _done(workers, Job("torch", "benchmarks.jobs:save", (case, model, samples))).value


def _compare(model: Path, folder: Path) -> timing.Timing:
    run = timing.difftest("compare", model, "--no-cache", "--out", folder / "out")
    _check(json.loads((folder / "out" / model.stem / "report.json").read_bytes()))
    return run


def _check(record: Record) -> None:
    if errors := [f"{name} failed: {leg['error']}" for name, leg in record["legs"].items() if leg["error"]]:
        raise Unmeasured(errors[0])


def _streams(pte: bytes) -> list[tuple[bytes, bytes]]:
    if not (images := PteFile(pte).images()):
        raise Unmeasured("nothing was placed on the NPU")
    return [(bytes(image.payload), bytes(image.constants)) for image in images]


ROWS = {
    "cold": Row("A cold `difftest compare` of `unet`", "At most 3 times a plain script", cold),
    "warm": Row("A warm stock compile of `unet`", "At least 1.5 times as fast, with the same command stream", warm),
    "cached": Row("The corpus again, nothing changed", "Under 5 s", cached),
    "help": Row("`difftest --help`", "Under 0.5 s", help_text),
    "depth": Row("40 convolutions against 4, all legs, warm", "At most 12 times the time", depth),
    "simulator": Row("One inference of `vww_96_int8` on the simulator", "Under 200 ms", simulate),
    "mobilenet": Row("A cold `difftest compare` of MobileNetV2 at 224 x 224", "None", mobilenet),
    "trained": Row("A cold `difftest compare` of each MLPerf Tiny network", "At most 2 minutes", trained),
    "published": Row("The same of each published `.tflite`", "At most 3 minutes", published),
    "resnet": Row("The same of a ResNet-18, with 200 samples", "At most 10 minutes and 6 GiB", resnet),
    "detector": Row("A cold `difftest compile` of a detector like YOLOv5n", "At most 5 minutes and 4 GiB", detector),
    "limited": Row("The same with `--time-limit 60`", "A usable program within 120 s", limited),
    "mixed": Row("`tuned` for MobileNetV3 with `--min-sqnr 30`", "At most 3 times its int8 search", mixed),
    "recurrence": Row("`tuned` for a GRU of 100 steps", "Under a minute", recurrence),
    "fuzz": Row("Fuzzed examples, without reduction", "600 an hour on two cores", fuzz),
}
