"""The corpus cases that are known to miss parity, on each target."""

import tomllib
from dataclasses import dataclass
from importlib import resources

from difftest.errors import InputError
from difftest.records.schema import AXES, Record
from difftest.records.status import shortfalls
from difftest.targets.target import DEFAULT_TARGET, TARGETS

_KINDS = (*AXES, "wrong", "error", "no-reference")


@dataclass(frozen=True)
class KnownGap:
    case: str
    axes: list[str]
    cause: str
    tried: str
    target: str = DEFAULT_TARGET

    def covers(self, record: Record) -> bool:
        """Whether the record falls short, and only in the listed ways."""
        found = shortfalls(record)
        return bool(found) and set(found) <= set(self.axes)


def known_gaps(target: str = DEFAULT_TARGET) -> dict[str, KnownGap]:
    return parse((resources.files("difftest.results") / "known-gaps.toml").read_text(encoding="utf-8-sig"), target)


def parse(text: str, target: str = DEFAULT_TARGET) -> dict[str, KnownGap]:
    try:
        gaps = [KnownGap(**entry) for entry in tomllib.loads(text).get("gap", [])]
    except (tomllib.TOMLDecodeError, TypeError) as error:
        raise InputError(f"known-gaps.toml: each [[gap]] has case, axes, cause and tried ({error})") from error
    for gap in gaps:
        if not gap.axes or not set(gap.axes) <= set(_KINDS):
            raise InputError(f"known-gaps.toml: the axes of {gap.case} must be a list from {', '.join(_KINDS)}")
        if gap.target not in TARGETS:
            raise InputError(f"known-gaps.toml: the target of {gap.case} must be one of {', '.join(TARGETS)}")
    return {gap.case: gap for gap in gaps if gap.target == target}
