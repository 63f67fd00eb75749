"""The folder of one model: DIR/NAME/."""

import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from difftest.errors import InputError
from difftest.records.files import REPORT, read_records
from difftest.records.schema import Record
from difftest.records.status import can_ship
from difftest.report import page

PAGE, LAST_GOOD = "report.html", "last-good"
_PROGRAM = ("model.pte", "model.h")
_OWN = re.compile(r"report\.(json|html)|model\.(pte|h)|twin\.tflite|delegate-\d+\.tosa")


def contents(record: Record, artifacts: dict[str, bytes]) -> dict[str, bytes]:
    """Every file of the folder, by name."""
    html = page.model_page(record, sorted([*artifacts, REPORT]))
    # A name from the file system may hold bytes that are not text.
    return artifacts | {REPORT: (json.dumps(record, indent=1) + "\n").encode(), PAGE: html.encode(errors="replace")}


def own_files(folder: Path) -> list[Path]:
    """Those that a run writes. All others are the user's, and are never touched."""
    return sorted(file for file in folder.glob("*") if _OWN.fullmatch(file.name) and not file.is_dir())


def check_writable(folder: Path, inputs: Sequence[Path] = ()) -> None:
    """The folder must be new, empty or an earlier result, and the run may not read a file that it would replace."""
    if folder.exists() and not (folder.is_dir() and (_earlier(folder) or not any(folder.iterdir()))):
        raise InputError(f"{folder} exists and is not an earlier result, so it is left alone; choose another --out")
    replaced = {file.resolve() for place in (folder, folder / LAST_GOOD) for file in own_files(place)}
    for path in inputs:
        if path.resolve() in replaced:
            raise InputError(f"{path} would be replaced by this run's; copy it elsewhere or choose another --out")


def write(folder: Path, record: Record, artifacts: dict[str, bytes]) -> Record:
    """Replace the earlier result, once all of the new one is on disk. Gives the record as it was written.

    A result that is fit to ship is only ever replaced by another. Until then it is kept under `last-good`.
    """
    earlier, kept = _earlier(folder), folder / LAST_GOOD
    keeping = not can_ship(record) and earlier is not None and can_ship(earlier)
    staying = []
    if not can_ship(record) and (keeping or own_files(kept)):
        staying = [name for name in _PROGRAM if (folder / name).exists()] if _PROGRAM[0] not in artifacts else []
        left = f" This run made no program, so it left the earlier {' and '.join(staying)} here." if staying else ""
        record = {**record, "notes": [*record["notes"], f"The last good result is kept in {LAST_GOOD}/.{left}"]}
    files = contents(record, artifacts)
    try:
        with tempfile.TemporaryDirectory(prefix=".difftest-", dir=folder.parent) as scratch:
            drafts = {folder / name: data for name, data in files.items()}
            drafts |= {kept / file.name: file.read_bytes() for file in own_files(folder) if keeping}
            for index, data in enumerate(drafts.values()):
                Path(scratch, str(index)).write_bytes(data)
            stale = own_files(folder) + (own_files(kept) if keeping or can_ship(record) else [])
            for index, path in reversed(list(enumerate(drafts))):  # What is kept goes first.
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(Path(scratch, str(index)), path)
        for file in set(stale) - {*drafts, *(folder / name for name in staying)}:
            file.unlink()
        if kept.is_dir() and not any(kept.iterdir()):
            kept.rmdir()
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from error
    return record


def _earlier(folder: Path) -> Record | None:
    try:
        return next(iter(read_records(folder / REPORT)), None)
    except InputError:
        return None
