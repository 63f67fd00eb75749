"""`difftest nightly`, `difftest merge` and `difftest accept`."""

import glob
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from difftest.cli import options
from difftest.errors import InputError
from difftest.targets.target import DEFAULT_TARGET

if TYPE_CHECKING:
    from difftest.records.schema import Record

Baseline = Annotated[
    Path | None, Option(metavar="FILE", help="The baseline. By default, the target's own in results/.")
]
History = Annotated[Path | None, Option(metavar="FOLDER", help="The earlier runs. By default, the run's history/.")]


def nightly(
    patterns: options.Patterns = None,
    out: options.Out = Path("out"),
    fuzz_minutes: Annotated[float, Option(metavar="N", help="How long to fuzz; 0 for not at all.")] = 10,
    seed: Annotated[int | None, Option(metavar="N", help="The fuzzer's seed. By default, the date: YYYYMMDD.")] = None,
    suite: Annotated[list[Path] | None, Option(metavar="FILE.toml", help="Your own models, too. Repeatable.")] = None,
    shard: options.Shard = None,
    baseline: Baseline = None,
    history: History = None,
    target: options.Target = DEFAULT_TARGET,
    disable_pass: options.DisablePass = None,
    jobs: options.Jobs = None,
    no_cache: options.NoCache = False,
    toolchain: options.Toolchain = None,
    scheduler: options.Scheduler = None,
    timeout: options.Timeout = None,
) -> None:
    """Run the corpus and the fuzzer, compare with the baseline, and write DIR/index.html."""
    from difftest.cli.console import collect, complain
    from difftest.harness.output import start_log
    from difftest.harness.runner import Runner
    from difftest.harness.suite import read_suites
    from difftest.nightly import night
    from difftest.nightly.baseline import read
    from difftest.settings import Settings

    shared: dict[str, Any] = {
        "target": target,
        "disable_pass": disable_pass or (),
        "timeout": timeout,
        "toolchain": toolchain,
    }
    settings, notes = Settings.of(**shared), list[str]()
    members = read_suites(suite or (), notes, **shared)
    # Patterns choose among a suite's models only if one has the form SUITE/NAME.
    own = [glob.escape(each.name) for each in members] if patterns and not any("/" in each for each in patterns) else []
    planned = night.plan([*(patterns or ()), *own], shard, settings, fuzz_minutes, seed, members)
    expected = read(baseline, settings.target.name)
    if history and history.is_file():
        raise InputError(f"--history takes a folder, and {history} is a file")
    log = start_log(out)
    with night.only_writer(out):
        with Runner.start(log, jobs, not no_cache, scheduler) as runner:
            manifest, done = night.begin(planned, out, seed is not None)
            if manifest is not planned:
                print(f"Resuming: {len(done)} of {len(manifest.cases)} cases are done.", file=sys.stderr)
            have = {record["case"] for record in done}
            left = [name for name in manifest.cases if name not in have]
            try:
                collect(night.run_cases(runner, left, settings, out, members), left)
                night.fuzz(runner, settings, manifest, out, lambda news, _: print(news, file=sys.stderr, flush=True))
            except KeyboardInterrupt:
                complain("the same command resumes this run")
                raise
        _publish(out, expected, history, notes)


def merge(
    shards: Annotated[list[Path], Argument(metavar="SHARD...", help="The folders of `nightly --shard`.")],
    out: options.Out = Path("out"),
    baseline: Baseline = None,
    history: History = None,
) -> None:
    """Make one nightly run of its shards, with its history and DIR/index.html."""
    from difftest.harness.output import start_log
    from difftest.nightly import merge as merging
    from difftest.nightly.baseline import read
    from difftest.nightly.night import only_writer

    parts = merging.shards(shards)
    expected = read(baseline, parts[0].target)
    if any(part.folder and part.folder.resolve() == out.resolve() for part in parts):
        raise InputError(f"--out would overwrite the shard in {out}")
    start_log(out)
    with only_writer(out):
        merging.write(parts, out)
        _publish(out, expected, history, [])


def accept(
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder, or its records.jsonl.")],
    baseline: Baseline = None,
) -> None:
    """Make a run the baseline, and add it to results/history."""
    from difftest.nightly import runs
    from difftest.nightly.baseline import accept as accept_run
    from difftest.records.status import is_well
    from difftest.report.words import printable, some

    loaded = runs.load(run)
    for path in accept_run(loaded, baseline):
        print(printable(f"Wrote {path}"))
    if gaps := [record["case"] for record in loaded.records if not is_well(record)]:
        print(printable(f"These still fail a run until known-gaps.toml lists them: {some(gaps, 8)}"))


def _publish(out: Path, expected: "list[Record]", folder: Path | None, notes: list[str]) -> None:
    """The run is marked as finished last, and each step before that may be repeated."""
    from difftest.dashboard import page, summary
    from difftest.nightly import files, history, runs
    from difftest.nightly.review import review
    from difftest.report.words import printable

    run, folder = runs.load(out), folder or out / history.HISTORY
    reviewed = review(run, expected, history.before(run, folder, notes), notes)
    if not run.manifest.shard:
        history.Entry.of(run).save(folder)
    files.write(out / "index.html", page.render(reviewed))
    files.write(out / "summary.md", summary.markdown(reviewed))
    run.manifest.finished = True
    run.manifest.save(out)
    print(*summary.plain(reviewed), printable(f"Wrote {out / 'index.html'}"), sep="\n")
    raise Exit(0 if reviewed.passed else 1)
