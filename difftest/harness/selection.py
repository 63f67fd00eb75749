"""Which cases of the corpus a run takes."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from difftest.errors import InputError
from difftest.models import CORPUS, Pair


def select(patterns: Sequence[str], shard: str | None = None) -> list[Pair]:
    return [CORPUS[name] for name in select_names(patterns, shard)]


def select_names(patterns: Sequence[str], shard: str | None = None, others: Sequence[str] = ()) -> list[str]:
    """The cases that match any glob, or all, the corpus's before `others`. Shard "I/N" takes every Nth from the Ith."""
    known = [*CORPUS, *others]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in known):
            close = get_close_matches(pattern, known)
            hint = f"did you mean {', '.join(close)}?" if close else "`difftest run --list` names them"
            raise InputError(f"no case matches {pattern!r}; {hint}")
    names = [name for name in known if not patterns or any(fnmatchcase(name, p) for p in patterns)]
    first, step = share(shard)
    return names[first::step]


def share(shard: str | None) -> tuple[int, int]:
    """The first position, from 0, and the step."""
    if shard is None:
        return 0, 1
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard takes I/N with I from 1 to N, such as 2/4, not {shard!r}")
    return int(match[1]) - 1, int(match[2])
