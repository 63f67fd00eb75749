"""Reading and writing `records.jsonl` and `report.json`."""

import json
from pathlib import Path
from typing import Any, cast, get_args

from difftest.errors import InputError
from difftest.records.schema import SCHEMA, Record, Verdict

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
        if problem := _problem(value):
            raise InputError(f"{path}, line {_line(text, position)}: {problem}")
        records.append(cast("Record", value))
        position = end
    return records


def _line(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _problem(value: Any) -> str | None:
    if not isinstance(value, dict) or "schema" not in value:
        return "not a difftest record"
    if value["schema"] != SCHEMA:
        return f"the record has schema {value['schema']!r}, and this version reads schema {SCHEMA}"
    for name, kind in {"case": str, "verdict": str, "target": str, "legs": dict}.items():
        if not isinstance(value.get(name), kind):
            return f"the record has no valid {name!r}"
    if value["verdict"] not in get_args(Verdict):
        return f"unknown verdict {value['verdict']!r}"
    return None if all(isinstance(leg, dict) for leg in value["legs"].values()) else "the record has no valid 'legs'"
