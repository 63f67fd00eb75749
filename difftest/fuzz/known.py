"""The findings whose cause is known."""

import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib import resources

from difftest.errors import InputError


@dataclass(frozen=True)
class Known:
    bucket: str  # a name or a glob
    cause: str
    avoided_by: str | None = None  # a pass


@cache
def known_findings() -> list[Known]:
    text = (resources.files("difftest.results") / "known-findings.toml").read_text(encoding="utf-8-sig")
    try:
        return [Known(**entry) for entry in tomllib.loads(text).get("finding", [])]
    except (tomllib.TOMLDecodeError, TypeError) as error:
        raise InputError(f"known-findings.toml: each [[finding]] has bucket, cause and avoided_by ({error})") from error


def look_up(bucket: str) -> Known | None:
    return next((known for known in known_findings() if fnmatchcase(bucket, known.bucket)), None)
