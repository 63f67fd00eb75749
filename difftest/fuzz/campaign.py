"""A fuzzing campaign: run the examples, then sort, reduce and write what they found."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from difftest.errors import InputError
from difftest.fuzz import examples
from difftest.fuzz.examples import FuzzRecord, Plan
from difftest.harness.runner import Runner
from difftest.harness.settings import Settings
from difftest.record_files import RECORDS


@dataclass
class Campaign:
    records: list[FuzzRecord] = field(default_factory=list)
    compiled: int = 0  # the examples that were not wholly in the cache
    seconds: float = 0.0  # without reduction
    interrupted: bool = False


def run(
    runner: Runner, settings: Settings, plan: Plan, out: Path, tell: Callable[[str, int], None] = lambda *_: None
) -> Campaign:
    """Write `records.jsonl` and `findings/` into `out`. `tell` gets a line of news and the count of records."""
    started = time.monotonic()
    campaign = Campaign(examples.earlier_records(out / RECORDS, settings, plan))
    try:
        _draw(campaign, runner, settings, plan, out / RECORDS, started + 60 * (plan.minutes or math.inf), tell)
    except KeyboardInterrupt:
        campaign.interrupted = True
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from error
    return campaign


def _draw(
    campaign: Campaign,
    runner: Runner,
    settings: Settings,
    plan: Plan,
    path: Path,
    deadline: float,
    tell: Callable[[str, int], None],
) -> None:
    records, started = campaign.records, time.monotonic()
    done = {record["fuzz"]["index"] for record in records}
    try:
        for record in examples.run_examples(runner, settings, plan, done, deadline):
            records.append(record)
            if len(records) == len(done) + 1:  # An earlier file stays until there is something in its place.
                examples.save(path, records)
            else:
                examples.append(path, record)
            campaign.compiled += len(record["cached"]) < len(record["legs"])
            tell(f"{record['case']}: {record['verdict']}", len(records))
    finally:
        campaign.seconds = time.monotonic() - started
        if records or not path.exists():
            examples.save(path, records)
