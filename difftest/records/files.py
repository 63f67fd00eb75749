"""Reading and writing `records.jsonl` and `report.json`."""

import json
from pathlib import Path
from typing import cast

from difftest.errors import InputError
from difftest.records.migrations import upgraded
from difftest.records.schema import Record
from difftest.records.validation import problem

RECORDS, REPORT = "records.jsonl", "report.json"


def as_line(record: Record) -> str:
    return json.dumps(record, separators=(",", ":")) + "\n"


def read_records(path: Path) -> list[Record]:
    """The records of either file, or of a folder that holds one. A last line that a kill cut short is left out."""
    if path.is_dir():
        path = path / (REPORT if (path / REPORT).exists() else RECORDS)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text") from error
    records, position, decoder = [], 0, json.JSONDecoder()
    while (position := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
        try:
            value, end = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            if path.suffix != ".json" and text[position] == "{" and "\n" not in text[position:]:
                break
            raise InputError(f"{path}, line {_line(text, position)}: not a JSON record ({error.msg})") from error
        try:
            fault = problem(value := upgraded(value, "record"))
        except ValueError as error:
            fault = str(error)
        if fault:
            raise InputError(f"{path}, line {_line(text, position)}: {fault}")
        records.append(cast("Record", value))
        position = end
    return records


def _line(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
