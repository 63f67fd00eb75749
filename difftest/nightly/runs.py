"""A run on disk: `records.jsonl`, and from `nightly` also `run.json` and `fuzz/`."""

import re
import secrets
from collections import Counter
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from difftest.errors import InputError
from difftest.nightly import files
from difftest.nightly.figures import Figures
from difftest.records.files import RECORDS, read_records
from difftest.records.migrations import filled
from difftest.records.schema import Record

MANIFEST, FUZZ = "run.json", "fuzz"
FINDING_FILES = "findings/*/finding.json"
_FINDING_KEYS = ("bucket", "leg", "symptom", "message", "command")


@dataclass
class Manifest:
    """`cases` are those that the run must have. `code` is a digest of all that their results depend on."""

    id: str
    started: str
    cases: list[str]
    whole: bool
    disabled: list[str] = field(default_factory=list)
    patterns: list[str] = field(default_factory=list)
    shard: list[int] | None = None  # I and N
    code: str = ""
    commit: str | None = None
    seed: int = 0
    fuzz_minutes: float = 0.0
    fuzzed_seconds: float = 0.0
    fuzzed: bool = False
    finished: bool = False

    def save(self, folder: Path) -> None:
        files.write_json(folder / MANIFEST, asdict(self))

    @classmethod
    def read(cls, folder: Path) -> "Manifest | None":
        if not (folder / MANIFEST).exists():
            return None
        stored = files.read_json(folder / MANIFEST, "id", "started", "cases", "whole")
        if not re.fullmatch(r"[\w-]+", str(stored["id"])):
            raise InputError(f"{folder / MANIFEST} has no valid 'id'")
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})


@dataclass
class Run:
    manifest: Manifest
    records: list[Record]
    findings: list[dict[str, Any]] = field(default_factory=list)
    folder: Path | None = None  # if `nightly` or `merge` wrote it

    @property
    def target(self) -> str:
        return self.records[0]["target"] if self.records else ""

    @property
    def versions(self) -> dict[str, str]:
        """With all else that explains a change: the project's commit, and the passes that were off."""
        found = dict(self.records[0]["versions"]) if self.records else {}
        more = {"commit": self.manifest.commit, "disabled passes": ", ".join(self.manifest.disabled)}
        return found | {name: value for name, value in more.items() if value}

    def figures(self) -> dict[str, Figures]:
        """Random graphs differ from night to night, so they are left out."""
        return {record["case"]: Figures.of(record) for record in self.records if record["family"] != "fuzz"}

    def check_finished(self) -> None:
        if not self.manifest.finished:
            raise InputError(f"the run in {self.folder} is not finished; its `difftest nightly` command resumes it")
        counts = Counter(record["case"] for record in self.records)
        if missing := [name for name in self.manifest.cases if name not in counts]:
            raise InputError(f"the run in {self.folder} has no record of {missing[0]}")
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"the run has more than one record of {repeated[0]}")


def stamp(moment: datetime) -> tuple[str, str]:
    """A run's id, by which runs sort in time, and its start."""
    return f"{moment:%Y%m%dT%H%M%S%f}-{secrets.token_hex(2)}", moment.isoformat(timespec="seconds")


def load(path: Path) -> Run:
    """From a run's folder or from any file of records. Plain records are dated by their file."""
    records, folder = filled_records(path), path if path.is_dir() else path.parent
    is_own = path.is_dir() or path.name == RECORDS
    if is_own and (manifest := Manifest.read(folder)):
        return Run(manifest, records, _findings(folder / FUZZ) if manifest.fuzz_minutes else [], folder)
    from difftest.models import CORPUS

    names = [record["case"] for record in records]
    moment = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    disabled = {name for each in records for name in re.findall(r"--disable-pass (\w+)", each["command"] or "")}
    manifest = Manifest(*stamp(moment), names, set(names) >= CORPUS.keys(), sorted(disabled), finished=True)
    return Run(manifest, records, _findings(folder) if is_own and any("fuzz" in each for each in records) else [])


def filled_records(path: Path) -> list[Record]:
    records = list(map(filled, read_records(path)))
    if len(targets := sorted({record["target"] for record in records})) > 1:
        raise InputError(f"{path} mixes the targets {' and '.join(targets)}")
    return records


def _findings(folder: Path) -> list[dict[str, Any]]:
    stored = (files.read_json(path, "cases", *_FINDING_KEYS) for path in sorted(folder.glob(FINDING_FILES)))
    return [{key: each[key] for key in _FINDING_KEYS} | {"count": len(each["cases"])} for each in stored]
