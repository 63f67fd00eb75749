"""Bringing what earlier releases stored up to date. Every reader of a stored file comes through here."""

from typing import Any, cast

from difftest.records.schema import SCHEMA, Record

_LEG_FIGURES = ("error", "stage", "partitions", "cycles", "sram_bytes", "flash_bytes", "sqnr_db", "agreement")


def upgraded(stored: Any, what: str) -> dict[str, Any]:
    """`stored` at the current schema, or a ValueError. So far keys have only been added, so there is one schema."""
    if not isinstance(stored, dict) or "schema" not in stored:
        raise ValueError(f"not a difftest {what}")
    if stored["schema"] != SCHEMA:
        raise ValueError(f"the {what} has schema {stored['schema']!r}, and this version reads schema {SCHEMA}")
    return stored


def filled(record: Record) -> Record:
    """With every key that a review reads, since a baseline line or an older record may lack some."""
    legs: dict[str, Any] = {}
    for name, leg in record["legs"].items():
        legs[name] = {**dict.fromkeys(_LEG_FIGURES), "wrong": False, "passes": [], **leg}
        legs[name]["cpu_ops"] = [{"module": "", "reason": "", **op} for op in leg.get("cpu_ops", [])]
    blank: dict[str, Any] = {"versions": {}, "axes": {}, "operators": [], "notes": []}
    return cast("Record", {**dict.fromkeys(("family", "reason", "command")), **blank, **record, "legs": legs})
