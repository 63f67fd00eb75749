"""Stored files. A reader sees a file whole or not at all, wherever its writer is killed."""

import json
import os
from importlib import resources
from pathlib import Path
from typing import Any

from difftest.errors import InputError
from difftest.records.migrations import upgraded
from difftest.records.schema import SCHEMA


def committed(name: str) -> Path:
    """A path under `results/`, in the checkout or in the installed package."""
    return Path(str(resources.files("difftest.results"))) / name


def write(path: Path, text: str) -> None:
    draft = path.parent / f".{path.name}.{os.getpid()}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", errors="replace") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def write_json(path: Path, value: dict[str, Any]) -> None:
    write(path, json.dumps({"schema": SCHEMA, **value}, separators=(",", ":")) + "\n")


def read_json(path: Path, *required: str) -> dict[str, Any]:
    try:
        value = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not JSON ({error})") from error
    try:
        value = upgraded(value, "file")
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    if missing := [key for key in required if key not in value]:
        raise InputError(f"{path} has no {missing[0]!r}")
    return value
