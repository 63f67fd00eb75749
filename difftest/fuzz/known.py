"""The findings whose cause is known."""

import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib import resources

from difftest.errors import InputError


@dataclass(frozen=True)
class Known:
    buckets: list[str]  # names or globs
    cause: str
    avoided_by: str | None = None  # a pass


@cache
def known_findings() -> list[Known]:
    text = (resources.files("difftest.results") / "known-findings.toml").read_text(encoding="utf-8-sig")
    try:
        entries = [Known(**entry) for entry in tomllib.loads(text).get("finding", [])]
    except (tomllib.TOMLDecodeError, TypeError) as error:
        raise InputError(
            f"known-findings.toml: each [[finding]] has buckets, cause and avoided_by ({error})"
        ) from error
    for entry in entries:
        if not isinstance(entry.buckets, list):
            raise InputError(f"known-findings.toml: buckets takes a list, so write [{entry.buckets!r}]")
    return entries


def look_up(bucket: str) -> Known | None:
    return next((known for known in known_findings() if any(fnmatchcase(bucket, glob) for glob in known.buckets)), None)
