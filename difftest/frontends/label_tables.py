"""Labels in a text file, as people and spreadsheets save one."""

import csv
import re
from collections.abc import Container
from pathlib import Path

import numpy as np

from difftest.errors import InputError

HEADING = re.compile(r"y|(.*[\W_])?(labels?|class(es)?|targets?|category|truth)([\W_].*)?|y_.*", re.IGNORECASE)
_FILE_THEN_SPACE = re.compile(r"[^,\s]+\.\w{2,4} +[^,\s]")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_GROUPED = re.compile(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?")

Rows = list[list[str]]


def read_rows(path: Path, has_fractions: bool = False) -> Rows:
    """With any heading, and without titles, comments and empty rows or columns."""
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} must be a .npy, or UTF-8 text; save it as UTF-8") from error
    lines = [line for line in lines if line.strip(",;\t") and not line.startswith("#")]
    delimiter = ";" if has_fractions and _is_one_column(path, lines) else _delimiter(lines[-1] if lines else "")
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    filled = {index for row in rows for index, cell in enumerate(row) if cell}
    rows = [[cell for index, cell in enumerate(row) if index in filled] for row in rows]
    rows = [row[:-1] if row[1:] and not row[-1] else row for row in rows]
    while len(rows) > 1 and len(rows[-1]) > 1 and not any(rows[0][1:]) and not is_number(rows[0][0]):
        rows.pop(0)  # a title, or a spreadsheet's "sep=" line
    return rows


def _delimiter(line: str) -> str:
    marks = ";\t " if _FILE_THEN_SPACE.match(line) else ";\t,"
    return next((mark for mark in marks if mark in line), " " if is_number(line.rpartition(" ")[2]) else ",")


def _is_one_column(path: Path, lines: list[str]) -> bool:
    """Whether lines such as 0,5 are numbers with a decimal comma, and not two columns."""
    heading, values = (lines[0], lines[1:]) if lines and not is_number(lines[0]) else (None, lines)
    if not all(map(is_number, values)) or not any("," in value for value in values):
        return False
    if heading is not None:
        return "," not in heading
    if not all("," in value for value in values):
        return True
    firsts = [value.partition(",")[0] for value in values]
    if len(values) == 1 or firsts in ([str(start + row) for row in range(len(values))] for start in (0, 1)):
        return False  # one row of labels, or rows with their numbers
    raise InputError(
        f"{path}: {values[0]!r} may be one number with a decimal comma, or two columns; add a heading that says "
        "which, as in `label` or `id,label`"
    )


def by_position(path: Path, rows: Rows, wanted: Container[int], classes: int) -> np.ndarray:
    """`wanted` are the counts of labels that would do."""
    heading: list[str] = []
    if len(rows) > 1:
        above_numbers = is_number(rows[1][-1]) and not is_number(rows[0][-1])
        # One row too many is a heading if it is unlike the rest, as are the column numbers that pandas writes.
        spare = len(rows) - 1 in wanted and not all(map(is_number, rows[0])) and rows[0] not in rows[1:]
        if above_numbers or spare or any(map(HEADING.fullmatch, rows[0])):
            heading, *rows = rows
    if len(rows) in wanted and len(set(map(len, rows))) == 1:
        return label_column(path, heading, rows, classes)
    cells = [cell for row in rows for cell in row]
    if len(cells) > len(rows) > 1 and len(set(map(is_number, cells))) > 1:
        check_full(path, rows)
        raise InputError(f"{path} must have one full row for each sample, but it has {len(rows):,} rows")
    return _typed(path, cells)


def check_full(path: Path, rows: Rows) -> None:
    longest = max(map(len, rows))
    if odd := next((row for row in rows if len(row) < longest or not row[-1]), None):
        raise InputError(f"{path} must have one full row for each sample, but the row {','.join(odd)!r} lacks a value")


def label_column(path: Path, heading: list[str], rows: Rows, classes: int) -> np.ndarray:
    """Or several, where they are one-hot."""
    cells = [list(column) for column in zip(*rows, strict=True)]
    if len(cells) >= classes > 1 and all(is_number(cell) for column in cells[-classes:] for cell in column):
        table = np.stack([_typed(path, column) for column in cells[-classes:]], 1)
        if is_one_hot(table):
            return table
    named = [column for name, column in zip(heading, cells, strict=False) if HEADING.fullmatch(name)]
    # A column of file names or row numbers has no value twice.
    found = named or [column for column in cells if len(cells) == 1 or len(set(column)) < len(rows)]
    found = [column for column in found if all(map(is_number, column))] or found
    if len(found) != 1:
        raise InputError(f"{path} has {len(cells)} columns that may hold the labels; head the right one `label`")
    return _typed(path, found[0])


def is_one_hot(rows: np.ndarray) -> bool:
    return rows.dtype.kind in "iubf" and bool(np.allclose(rows.sum(1), 1, atol=1e-3) and rows.min() >= 0)


def is_number(word: str) -> bool:
    """A comma that is left inside a cell is a decimal one."""
    return re.fullmatch(r"[+-]?(\d+[.,]\d+|\d+\.?|\.\d+)(e[+-]?\d+)?", word, re.IGNORECASE) is not None


def _typed(path: Path, cells: list[str]) -> np.ndarray:
    words = [cell for cell in cells if not is_number(cell)]
    if grouped := next(filter(_GROUPED.fullmatch, words), None):
        raise InputError(f"{path}: write {grouped!r} without a mark between its thousands")
    if 0 < len(set(words)) < len(set(cells)) / 2:
        raise InputError(f"{path} must hold numbers or names, but mixes numbers with {words[0]!r}")
    if words:
        return np.array(cells, str)
    if (with_comma := [cell for cell in cells if "," in cell]) and all(map(_THOUSANDS.fullmatch, with_comma)):
        raise InputError(f"{path}: the comma in {with_comma[0]!r} may mark decimals or thousands; write it another way")
    return np.array([cell.replace(",", ".") for cell in cells], float)
