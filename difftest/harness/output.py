"""Running cases into an output folder."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from difftest.errors import InputError, reraise
from difftest.frontends.sources import Factory, Saved
from difftest.harness.outcome import Outcome
from difftest.harness.runner import Runner
from difftest.judging.gaps import known_gaps
from difftest.models import Pair
from difftest.records.files import RECORDS, as_line
from difftest.records.schema import Record
from difftest.records.status import runtime_of
from difftest.report import folder
from difftest.settings import Settings
from difftest.support import progress
from difftest.targets.runtimes import RUNTIMES

LOG = "difftest.log"
_WORTH_TELLING_SECONDS = 30


def start_log(out: Path) -> Path:
    """Make the output folder. The log is appended to, so that no run wipes out an earlier one's."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / LOG).open("ab").close()
    except FileExistsError as error:
        raise InputError(f"--out takes a folder, and {out} is a file") from error
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from error
    return out / LOG


def run_corpus(runner: Runner, pairs: Sequence[Pair], settings: Settings, out: Path) -> Iterator[Record]:
    """Each record is in `records.jsonl` before it is yielded. An earlier file stays until the first is there."""
    gaps, mode = known_gaps(settings.target.name), "w"
    for outcome in runner.each(pairs, settings):
        record = outcome.record
        if (gap := gaps.get(record["case"])) and gap.covers(record):
            record["known_gap"] = gap.cause
        _write(out / RECORDS, mode, as_line(record))
        mode = "a"
        yield record
    if not pairs:
        _write(out / RECORDS, mode, "")


def run_models(
    runner: Runner,
    models: Sequence[Saved | Factory],
    settings: Settings,
    out: Path,
    refuse: Callable[[InputError], None] = reraise,
) -> Iterator[Record]:
    """Each model's folder is written before its record is yielded. `refuse` gets the errors of single models."""
    files = [model.file if isinstance(model, Factory) else model.content for model in models]
    read = (*files, settings.tflite, settings.data.calibration, settings.data.labels, settings.target.config)
    accepted = []
    for model in models:
        try:
            runtime = settings.for_model(model).options.runtime
            folder.check_writable(out / model.name, [path for path in read if isinstance(path, Path)], runtime)
            accepted.append(model)
        except InputError as error:
            refuse(error)
    started = time.monotonic()

    def hand_over(outcome: Outcome) -> None:
        """A failure waits for the whole record, so that it displaces an earlier result only once."""
        if RUNTIMES[runtime_of(outcome.record)].file in outcome.files:
            place = out / outcome.record["case"]
            folder.write(place, outcome.record, outcome.files)
            progress.tell(f"The program is in {place}.", stays=time.monotonic() - started > _WORTH_TELLING_SECONDS)

    for outcome in runner.each(accepted, settings, hand_over, refuse):
        try:
            record = folder.write(out / outcome.record["case"], outcome.record, outcome.files)
        except InputError as error:
            refuse(error)
        else:
            yield record


def _write(path: Path, mode: str, text: str) -> None:
    try:
        with path.open(mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
