"""One small file for each run. A file is written once, whole, and no later run touches it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from difftest.errors import InputError
from difftest.nightly import files
from difftest.nightly.figures import Figures
from difftest.nightly.runs import Run

HISTORY = "history"
_KEYS = ("id", "started", "target", "whole", "disabled", "versions", "findings")


@dataclass(frozen=True)
class Entry:
    id: str
    started: str
    target: str
    whole: bool
    disabled: list[str]
    versions: dict[str, str]
    findings: list[dict[str, Any]]
    cases: dict[str, Figures]

    @classmethod
    def of(cls, run: Run) -> "Entry":
        made = run.manifest
        return cls(
            made.id, made.started, run.target, made.whole, made.disabled, run.versions, run.findings, run.figures()
        )

    @classmethod
    def read(cls, path: Path, met: dict[str, tuple[list[Any], Figures]] | None = None) -> "Entry":
        """`met` keeps each case's last row and its figures. Few change in a night, so most need not be made again."""
        met = {} if met is None else met
        stored = files.read_json(path, *_KEYS, "cases")
        try:
            for name, row in stored["cases"].items():
                if name not in met or met[name][0] != row:
                    met[name] = row, Figures.stored(row)
        except (TypeError, LookupError, AttributeError) as error:
            raise InputError(f"{path} has no valid 'cases'") from error
        return cls(**{key: stored[key] for key in _KEYS}, cases={name: met[name][1] for name in stored["cases"]})

    def save(self, folder: Path) -> None:
        files.write_json(folder / f"{self.id}.json", vars(self))


def before(run: Run, folder: Path, skipped: list[str]) -> Iterator[Entry]:
    """The earlier runs in `folder` and the committed history, oldest first. Unreadable ones are named in `skipped`."""
    paths = {path.stem: path for each in (files.committed(HISTORY), folder) for path in each.glob("*.json")}
    met: dict[str, tuple[list[Any], Figures]] = {}
    for name in sorted(paths):
        if name < run.manifest.id:
            try:
                yield Entry.read(paths[name], met)
            except InputError as error:
                skipped.append(f"Left out of the history: {error}")
