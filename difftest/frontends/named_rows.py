"""Matching the rows of a table of labels to a folder's files, by the names in one of its columns."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

from difftest.errors import InputError
from difftest.frontends.folders import ARRAYS, IMAGES, SOUNDS, folded, name_in
from difftest.frontends.label_tables import HEADING, Rows, check_full, is_number
from difftest.frontends.tally import some


class Named(NamedTuple):
    """Without the column of names."""

    heading: list[str]
    rows: Rows  # one for each file
    spare: list[str]  # the names that are no file's


class _Name(NamedTuple):
    parts: tuple[str, ...]  # from the stem upwards
    suffix: str

    @classmethod
    def of(cls, text: str, suffixes: set[str]) -> "_Name":
        """The table may come from another system, with other slashes, capitals and accents."""
        path = PureWindowsPath(folded(text))
        suffix = path.suffix if path.suffix in suffixes else ""
        return cls((path.name.removesuffix(suffix), *reversed(path.parent.parts)), suffix)


def file_names(rows: Rows) -> list[str]:
    """The cells that name a sample's file, whether or not there is one."""
    return [cell for row in rows for cell in row if PurePosixPath(cell).suffix.lower() in IMAGES + SOUNDS + ARRAYS]


def by_name(path: Path, rows: Rows, folder: Path, files: Sequence[Path]) -> Named | None:
    """None where no column names the files."""
    if (width := max(map(len, rows), default=0)) < 2:
        if file_names(rows):
            raise InputError(f"{path} names files, but has no column of labels beside them")
        return None
    columns = [[row[at] if at < len(row) else "" for row in rows] for at in range(width)]
    matches = [_matches(cells, folder, files) for cells in columns]
    # Numbers may be labels or row numbers, so they count only where they name every file.
    is_numbered = [all(map(is_number, cells[1:])) for cells in columns]
    counts = [len({found[0] for found in each if found}) for each in matches]
    counts = [count * (count == len(files) or not are) for count, are in zip(counts, is_numbered, strict=True)]
    at = max(range(width), key=lambda at: (counts[at], not is_numbered[at]))
    if not (named := file_names(rows)) and 2 * counts[at] <= len(files):
        return None
    if missing := [name_in(folder, file) for file, found in zip(files, matches[at], strict=True) if not found]:
        raise InputError(
            f"{path} has no row for {len(missing):,} of the {len(files):,} files in {folder.name} ({some(missing)})"
            + ("" if counts[at] else f"; it names {some(named)}")
        )
    owners: dict[int, Path] = {}
    for file, found in zip(files, matches[at], strict=True):
        if len({tuple(rows[row][:at] + rows[row][at + 1 :]) for row in found}) > 1:
            raise InputError(f"{path} has {len(found)} rows for {name_in(folder, file)}, and they differ")
        if (other := owners.setdefault(found[0], file)) != file:
            both = f"{name_in(folder, other)} or {name_in(folder, file)}"
            raise InputError(f"{path}: {columns[at][found[0]]!r} may be {both}; give each file's whole path")
    check_full(path, [*(rows[row] for row in owners), max(rows, key=len)])
    used, rest = {row for found in matches[at] for row in found}, [row[:at] + row[at + 1 :] for row in rows]
    above = [row for row in range(min(used)) if not file_names([rows[row]])]
    heading = next((rest[row] for row in above if any(map(HEADING.fullmatch, rest[row]))), [])
    spare = [cell for row, cell in enumerate(columns[at]) if row not in used and row not in above]
    return Named(heading, [rest[row] for row in owners], spare)


def _matches(cells: list[str], folder: Path, files: Sequence[Path]) -> list[list[int]]:
    """For each file, the rows whose names end most like its own."""
    suffixes = {*IMAGES, *SOUNDS, *ARRAYS, *(file.suffix.lower() for file in files)}
    names, by_stem = [_Name.of(cell, suffixes) for cell in cells], dict[str, list[int]]()
    for row, name in enumerate(names):
        by_stem.setdefault(name.parts[0], []).append(row)

    def rows_of(file: Path) -> list[int]:
        own, depth, likeness = _Name.of(str(file), suffixes), len(file.relative_to(folder).parts), {}
        for row in by_stem.get(own.parts[0], []):
            pairs = zip(names[row].parts, own.parts, strict=False)
            shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
            if shared >= min(depth, len(names[row].parts)):
                likeness[row] = shared, names[row].suffix == own.suffix
        best = max(likeness.values(), default=None)
        return [row for row, each in likeness.items() if each == best]

    return list(map(rows_of, files))
