"""One run set against the baseline and the runs before it: all that the dashboard and the exit status need."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from difftest.fuzz.known import look_up
from difftest.nightly import changes
from difftest.nightly.changes import Change
from difftest.nightly.figures import Figures, Totals
from difftest.nightly.history import Entry
from difftest.nightly.runs import Run
from difftest.records.schema import Record
from difftest.records.status import is_well
from difftest.support.garbage import no_collection

OPEN_FOR_RUNS = 30  # Each night draws other graphs, so one night without a finding does not close it.


class Comparison(NamedTuple):
    title: str
    changes: list[Change]
    versions: list[tuple[str, str, str]]


class Point(NamedTuple):
    started: str
    totals: Totals
    versions: list[tuple[str, str, str]]  # those that changed with it


@dataclass
class Review:
    """A case's `steps` are the runs, as positions in `dates`, in which its verdict or a leg's cycles changed."""

    run: Run
    notes: list[str]
    last: Comparison | None = None
    baseline: Comparison | None = None
    trend: list[Point] = field(default_factory=list)
    dates: list[str] = field(default_factory=list)
    steps: dict[str, list[tuple[int, tuple[Any, ...]]]] = field(default_factory=lambda: defaultdict(list))
    findings: list[dict[str, Any]] = field(default_factory=list)

    @property
    def regressions(self) -> list[Change]:
        """Against the baseline. A suite's model that is not in it yet is held to its last run."""
        found = self.baseline.changes if self.baseline else []
        own = {record["case"] for record in self.run.records if "suite" in record}
        unlisted = {each.case for each in found if each.kind == "added"} & own if self.baseline else own
        found = [*found, *(each for each in (self.last.changes if self.last else ()) if each.case in unlisted)]
        return [each for each in found if each.kind == "regression"]

    @property
    def new_gaps(self) -> list[Record]:
        return [record for record in self.run.records if not is_well(record)]

    @property
    def new_findings(self) -> list[dict[str, Any]]:
        return [each for each in self.findings if each["is_new"]]

    @property
    def faults(self) -> list[dict[str, Any]]:
        """This run's unexplained findings in which `tuned` is wrong or does not compile."""
        unexplained = (each for each in self.findings if each["is_current"] and not each["cause"])
        return [
            each for each in unexplained if each["leg"] == "tuned" and each["symptom"] not in ("behind", "fallback")
        ]

    @property
    def passed(self) -> bool:
        return not (self.regressions or self.new_gaps or self.faults)


@no_collection()  # The history is millions of small lists with no cycles; scanning them doubles the time.
def review(run: Run, baseline: list[Record], earlier: Iterable[Entry], notes: list[str]) -> Review:
    """`earlier` is read once, oldest first, so a year of runs is never in memory together."""
    made, now = Review(run, notes), Entry.of(run)
    last: Entry | None = None
    seen: dict[str, tuple[str, int, dict[str, Any]]] = {}
    for position, entry in enumerate(chain((each for each in earlier if _is_comparable(each, now)), [now])):
        made.dates.append(entry.started)
        _add_steps(made, entry, now, position)
        for finding in entry.findings:
            seen[finding["bucket"]] = seen.get(finding["bucket"], (entry.id,))[0], position, finding
        if entry.whole if now.whole else entry.cases.keys() >= now.cases.keys():
            cases = entry.cases.values() if now.whole else [entry.cases[name] for name in now.cases]
            versions = changes.differing(last.versions, entry.versions) if last else []
            made.trend.append(Point(entry.started, Totals.of(cases), versions))
            if entry is now and last and now.cases:
                title = f"the last run ({when(last.started)})"
                made.last = Comparison(title, changes.between(last.cases, now.cases, now.whole), versions)
            last = entry
    made.findings = _open_findings(seen, made.dates, now.id)
    made.baseline = _against(baseline, run, notes)
    return made


def when(started: str) -> str:
    return f"{started[:10]} {started[11:16]} UTC"


def _is_comparable(entry: Entry, now: Entry) -> bool:
    """A run with passes off is an experiment, and counts only for runs of the same experiment."""
    return entry.target == now.target and entry.disabled in ([], now.disabled)


def _add_steps(made: Review, entry: Entry, now: Entry, position: int) -> None:
    for name in entry.cases.keys() & now.cases.keys():
        case, steps = entry.cases[name], made.steps[name]
        step = case.verdict, case.tflite.priced_cycles, case.stock.priced_cycles, case.tuned.priced_cycles
        if not steps or steps[-1][1] != step:
            steps.append((position, step))


def _open_findings(
    seen: dict[str, tuple[str, int, dict[str, Any]]], dates: list[str], now: str
) -> list[dict[str, Any]]:
    found = []
    for bucket, (first, position, finding) in seen.items():
        if (age := len(dates) - 1 - position) < OPEN_FOR_RUNS:
            known = look_up(bucket)
            cause = {"cause": known and known.cause, "avoided_by": known and known.avoided_by}
            state = {"is_new": first == now and not known, "is_current": age == 0, "last_seen": dates[position][:10]}
            found.append(finding | cause | state)
    return sorted(found, key=lambda each: (bool(each["cause"]), not each["is_new"], each["leg"] != "tuned"))


def _against(baseline: list[Record], run: Run, notes: list[str]) -> Comparison | None:
    own = {record["case"] for record in run.records if record["family"] not in (None, "fuzz")}
    if not own:  # A user's model may share its name with a corpus case.
        return None
    if not baseline or baseline[0]["target"] != run.target:
        notes.append(f"There is no baseline for {run.target}, so nothing can count as a regression.")
        return None
    before = {record["case"]: Figures.of(record) for record in baseline}
    after = {name: figures for name, figures in run.figures().items() if name in own}
    accepted = next((record for record in baseline if record["case"] in own), baseline[0])
    differing = changes.differing(accepted["versions"], run.versions)
    return Comparison("the baseline", changes.between(before, after, run.manifest.whole), differing)
