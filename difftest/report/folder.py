"""The folder of one model: DIR/NAME/."""

import json
import tempfile
from pathlib import Path

from difftest.errors import InputError
from difftest.records.files import REPORT
from difftest.records.schema import Record
from difftest.report import page

PAGE = "report.html"


def contents(record: Record, artifacts: dict[str, bytes]) -> dict[str, bytes]:
    """Every file of the folder, by name."""
    html = page.model_page(record, sorted([*artifacts, REPORT]))
    # A name from the file system may hold bytes that are not text.
    return artifacts | {REPORT: (json.dumps(record, indent=1) + "\n").encode(), PAGE: html.encode(errors="replace")}


def check_replaceable(folder: Path, inputs: tuple[Path, ...] = ()) -> None:
    """The folder is replaced whole, so it must be one that this tool wrote, and hold none of the run's inputs."""
    if folder.exists() and not (folder.is_dir() and ((folder / REPORT).is_file() or not any(folder.iterdir()))):
        raise InputError(f"{folder} exists and is not an earlier result, so it is left alone; choose another --out")
    for path in inputs:
        if path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{path} is inside {folder}, which would be replaced; move it or choose another --out")


def write(folder: Path, record: Record, artifacts: dict[str, bytes]) -> None:
    """Replace `folder`, or leave it as it was."""
    files = contents(record, artifacts)
    try:
        with tempfile.TemporaryDirectory(prefix=".difftest-", dir=folder.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            for name, data in files.items():
                (new / name).write_bytes(data)
            try:
                if folder.exists():
                    folder.rename(old)
                new.rename(folder)
            finally:
                if old.exists() and not folder.exists():
                    old.rename(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from error
