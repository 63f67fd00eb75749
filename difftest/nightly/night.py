"""Making a run: the corpus, then fuzzing. Each step leaves enough on disk for a killed run to go on from."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from filelock import FileLock, Timeout

from difftest.caching import fingerprint
from difftest.caching.cache import key
from difftest.errors import InputError
from difftest.fuzz import campaign
from difftest.fuzz.examples import Plan
from difftest.harness.runner import Runner
from difftest.harness.selection import select_names, share
from difftest.harness.suite import Member
from difftest.judging.gaps import known_gaps
from difftest.models import CORPUS
from difftest.nightly import files
from difftest.nightly.runs import FUZZ, Manifest, stamp
from difftest.records.files import RECORDS, as_line, read_records
from difftest.records.schema import Record
from difftest.settings import Settings

_SAME_RUN = ("cases", "shard", "disabled", "code", "fuzz_minutes")
_LEAST_FUZZ_SHARE = 0.25  # Reductions are not stored, so a resumed campaign needs time to make them again.


def plan(
    patterns: Sequence[str],
    shard: str | None,
    settings: Settings,
    minutes: float,
    seed: int | None,
    members: Sequence[Member] = (),
) -> Manifest:
    if not 0 <= minutes < float("inf"):
        raise InputError("--fuzz-minutes must be 0 or more")
    now, (first, step) = datetime.now(UTC), share(shard)
    names = select_names(patterns, shard, [member.name for member in members])
    stages = [fingerprint.of_stage(stage) for stage in ("load", "tflite", "stock", "tuned")]
    return Manifest(
        *stamp(now),
        cases=names,
        whole=set(names) >= CORPUS.keys(),
        disabled=list(settings.options.disabled),
        patterns=sorted(patterns),
        shard=[first + 1, step] if step > 1 else None,
        code=key(stages, fingerprint.of_generators(), settings.target.name, settings.toolchain),
        commit=_commit(),
        seed=int(f"{now:%Y%m%d}") if seed is None else seed,
        fuzz_minutes=minutes,
    )


@contextmanager
def only_writer(out: Path) -> Iterator[None]:
    try:
        held = FileLock(out / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"another run is writing to {out}") from error
    with held:
        yield


def begin(planned: Manifest, out: Path, seed_was_given: bool) -> tuple[Manifest, list[Record]]:
    """The unfinished run in `out` and its records, if it is the same run on the same code. Otherwise a new one."""
    found, compared = Manifest.read(out), _SAME_RUN + (("seed",) if seed_was_given else ())
    if found and not found.finished and all(getattr(found, name) == getattr(planned, name) for name in compared):
        done = read_records(out / RECORDS) if (out / RECORDS).exists() else []
        files.write(out / RECORDS, "".join(map(as_line, done)))  # without a line that the kill cut short
        return found, done
    files.write(out / RECORDS, "")
    if planned.fuzz_minutes:
        files.write(out / FUZZ / RECORDS, "")
    planned.save(out)
    return planned, []


def run_cases(
    runner: Runner, names: Sequence[str], settings: Settings, out: Path, members: Sequence[Member] = ()
) -> Iterator[Record]:
    gaps = known_gaps(settings.target.name)
    own = _suite_records(runner, [member for member in members if member.name in names])
    corpus = (outcome.record for outcome in runner.each([CORPUS[name] for name in names if name in CORPUS], settings))
    for record in chain(own, corpus):
        if (gap := gaps.get(record["case"])) and gap.covers(record):
            record["known_gap"] = gap.cause
        try:
            with (out / RECORDS).open("a", encoding="utf-8") as file:
                file.write(as_line(record))
        except OSError as error:
            raise InputError(f"cannot write {out / RECORDS}: {error.strerror}") from error
        yield record


def _suite_records(runner: Runner, members: Sequence[Member]) -> Iterator[Record]:
    started = {runner.submit(member.source, member.settings): member for member in members}
    for finished in as_completed(started):
        yield started[finished].record(finished)


def fuzz(runner: Runner, settings: Settings, manifest: Manifest, out: Path, tell: campaign.Tell) -> None:
    """For what is left of the run's minutes."""
    if manifest.fuzzed or not manifest.fuzz_minutes:
        return
    origin = time.monotonic() - manifest.fuzzed_seconds

    def note(news: str, done: int) -> None:
        manifest.fuzzed_seconds = round(time.monotonic() - origin, 1)
        manifest.save(out)
        tell(news, done)

    left = max(manifest.fuzz_minutes - manifest.fuzzed_seconds / 60, manifest.fuzz_minutes * _LEAST_FUZZ_SHARE)
    shard = "/".join(map(str, manifest.shard)) if manifest.shard else None
    examples = Plan(manifest.seed, minutes=left, shard=shard, resume=True)
    if campaign.run(runner, settings, examples, out / FUZZ, note).interrupted:
        raise KeyboardInterrupt
    manifest.fuzzed = True
    manifest.save(out)


def _commit() -> str | None:
    checkout = fingerprint.PACKAGE.parent
    if not (checkout / ".git").exists():
        return None
    command = ["git", "-C", str(checkout), "rev-parse", "--short=10", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    except FileNotFoundError:
        return None
