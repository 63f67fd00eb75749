"""Checking a stored record against its types. `python -m difftest.records.validation` prints the JSON Schema."""

import json
from functools import cache
from typing import Any

from difftest.records.schema import Record

# A baseline's records are cut down, and older ones lack later keys, so only these must be there.
_REQUIRED = ("case", "verdict", "target", "legs")


@cache
def _adapter() -> Any:
    from pydantic import TypeAdapter  # Most commands read no record, and start sooner without it.

    return TypeAdapter(Record)


def problem(value: dict[str, Any]) -> str | None:
    """What is wrong with the first key that is. Keys that this version does not know are left alone."""
    try:
        _adapter().validate_python(value, strict=True)
    except ValueError as failure:
        for error in failure.errors():  # type: ignore[attr-defined]
            key = ".".join(map(str, error["loc"]))
            if error["type"] != "missing":
                return f"the record has no valid {key!r}: {error['msg'].lower()}, not {error['input']!r:.40}"
            if key in _REQUIRED or key.endswith(".op"):
                return f"the record has no {key!r}"
    return None


def json_schema() -> str:
    """Of a whole record, as this version writes it."""
    return json.dumps(_adapter().json_schema(), indent=1) + "\n"


if __name__ == "__main__":
    print(json_schema(), end="")
