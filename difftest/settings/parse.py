"""Single options as users type them."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from difftest import adapt
from difftest.backends import streams
from difftest.errors import InputError
from difftest.frontends.sources import Function, Items, Preparation, existing, parse_function
from difftest.numerics.metric import Metric

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def one_of(given: str, choices: Any, option: str) -> Any:
    if (word := str(given).strip().lower()) not in get_args(choices):
        raise InputError(f"{option} takes one of {', '.join(get_args(choices))}, not {given!r}")
    return word


def as_typed(value: object, mark: str) -> str | None:
    return mark.join(map(str, value)) if isinstance(value, tuple | list) else None if value is None else str(value)


def samples(given: Path | str | Items) -> Path | Function | Items:
    if isinstance(given, Items):
        return given
    names_a_function = re.search(r"\.py(:\w*)?$", str(given), re.IGNORECASE)
    return parse_function(given, "--calibration") if names_a_function else existing(given, folder_too=True)


def metric(given: str) -> Metric:
    file, name = parse_function(given, "--metric")
    return Metric(str(file), file.read_bytes(), name)


def state_pair(given: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"\s*([^=\s]+)\s*=\s*([^=\s]+)\s*", str(given))):
        raise InputError(f"--state takes an input and an output, by number or name, as in 1=1 or h=1, not {given!r}")
    return match[1], match[2]


def preparation(function: str | None, span: str | None, size: str | None) -> Preparation:
    if function is not None and (span or size):
        raise InputError("--preprocess does all the preparation, so it goes without --sample-range and --sample-size")
    ends = re.fullmatch(r"\s*(-?\d*\.?\d+)\s*[:,]\s*(-?\d*\.?\d+)\s*", span or "")
    if span is not None and not (ends and float(ends[1]) < float(ends[2])):
        raise InputError(f"--sample-range takes the lowest and the highest value, as in 0:1 or -1:1, not {span!r}")
    if size is not None and not re.fullmatch(r"\s*[1-9]\d*(\s*[x,]\s*[1-9]\d*)?\s*", size, re.IGNORECASE):
        raise InputError(f"--sample-size takes a height and a width, as in 96x96, or a sound's length, not {size!r}")
    return Preparation(
        None if function is None else parse_function(function, "--preprocess"),
        (float(ends[1]), float(ends[2])) if ends else None,
        None if size is None else tuple(map(int, re.findall(r"\d+", size))),
    )


def size(given: int | str | None, option: str) -> int | None:
    if given is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmg])i?)?b?", str(given).strip().lower().replace("_", ""))
    count = int(float(match[1]) * _UNITS[match[2] or ""]) if match and (match[2] or "." not in match[1]) else 0
    if not 0 < count <= 1 << 32:
        raise InputError(f"{option} takes a size up to 4G, such as 262144, 256K, 256KiB or 1.5M, not {given!r}")
    return count


def known_passes(names: Sequence[str]) -> tuple[str, ...]:
    if not names:
        return ()
    from difftest.passes import PASSES, RETIRED

    known = sorted({*(each.name for each in PASSES), *adapt.NAMES, *streams.NAMES})
    if unknown := [name for name in names if name not in (*known, *RETIRED)]:
        raise InputError(f"unknown pass {unknown[0]!r}; known: {', '.join(known)}")
    return tuple(sorted(set(names)))


def classes(given: Path | str | Sequence[str]) -> tuple[str, ...]:
    """Names with commas between them, or a file with one on each line."""
    if not isinstance(given, Path | str):
        names = list(map(str, given))
    elif isinstance(given, str) and "," in given and not os.path.isfile(given):  # noqa: PTH113  It may be too long.
        names = given.split(",")
    else:
        names = _class_lines(existing(given))
    names = [name.strip() for name in names]
    if len(names) < 2 or not all(names):
        raise InputError("--classes takes the names of all the model's classes in order, as in cat,dog,bird")
    if repeated := [name for name, count in Counter(map(str.casefold, names)).items() if count > 1]:
        raise InputError(f"--classes names {repeated[0]!r} twice")
    return tuple(names)


def _class_lines(path: Path) -> list[str]:
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} must be UTF-8 text, with a class's name on each line") from error
    numbered = [re.fullmatch(rf"{at}[\s:,;]+(.+)", line) for at, line in enumerate(lines)]
    if all(numbered):
        return [match[1] for match in numbered if match]
    return lines[0].split(",") if len(lines) == 1 else lines
