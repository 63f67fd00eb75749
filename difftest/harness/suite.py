"""A team's own models, each with its samples, options and bounds, as a TOML file lists them."""

import tomllib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from difftest.errors import InputError
from difftest.frontends.sources import Factory, Saved, existing, parse_model
from difftest.harness.jobs import Timed
from difftest.harness.outcome import Outcome, assemble
from difftest.legs.result import failed
from difftest.records.schema import Record
from difftest.settings import Settings

_TEXT, _NUMBER, _SIZE, _WORDS = (str,), (int, float), (int, str), (str, list)
_FILES = dict.fromkeys(("model", "calibration", "labels", "metric", "preprocess", "tflite", "vela_config"), _TEXT)
_KEYS: dict[str, tuple[type, ...]] = {
    **_FILES,
    **dict.fromkeys(("name", "known_gap", "goal", "precision", "system_config", "memory_mode"), _TEXT),
    **dict.fromkeys(("runtime", "board"), _TEXT),
    **dict.fromkeys(("min_sqnr", "max_loss", "time_limit"), _NUMBER),
    **dict.fromkeys(("sram_budget", "flash_budget"), _SIZE),
    **dict.fromkeys(("state", "disable_pass", "sample_range", "classes"), _WORDS),
    **dict.fromkeys(("keep_io", "keep_weights", "unplanned_io", "compare"), (bool,)),
    "sample_size": (int, str, list),
    "max_cycles": (int,),
}
_LISTS_OF = {
    "state": _TEXT,
    "disable_pass": _TEXT,
    "classes": _SIZE,
    "sample_range": (*_NUMBER, str),
    "sample_size": _SIZE,
}


@dataclass(frozen=True)
class Member:
    """`name` is SUITE/MODEL, so that it cannot be a corpus case's."""

    name: str
    source: Saved | Factory
    settings: Settings
    max_cycles: int | None = None
    known_gap: str | None = None

    def record(self, pending: Future[Outcome]) -> Record:
        """As a case of its suite. A model that cannot be loaded is an error of its own, and stops no other."""
        try:
            record = pending.result().record
        except InputError as error:
            legs = dict.fromkeys(("stock", "tuned"), Timed(failed("load", str(error))))
            record = assemble(self.source, None, self.settings, legs).record
        suite = self.name.partition("/")[0]
        record = {**record, "case": self.name, "family": suite, "suite": suite}
        if self.max_cycles is not None:
            record["max_cycles"] = self.max_cycles
        if self.known_gap and record["verdict"] == "gap":
            record["known_gap"] = self.known_gap
        return record


def read_suites(paths: Sequence[Path], notes: list[str], **shared: Any) -> list[Member]:
    """`shared` are options for every model. An optional suite whose models are absent adds to `notes`."""
    members = [member for path in paths for member in _read(path, notes, shared)]
    if repeated := [name for name, count in Counter(member.name for member in members).items() if count > 1]:
        raise InputError(f"two models are called {repeated[0]}; give one a `name`")
    return members


def _read(path: Path, notes: list[str], shared: dict[str, Any]) -> list[Member]:
    try:
        table = tomllib.loads(existing(path).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not TOML: {error}") from error
    entries, defaults, needs = table.pop("model", None), table.pop("defaults", {}), table.pop("only_if_present", ".")
    is_list = isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)
    if table or not is_list or not isinstance(defaults, dict) or not isinstance(needs, str):
        found = f", but this has {next(iter(table))!r}" if table else ""
        raise InputError(
            f"{path} needs a [[model]] table for each model, and may have [defaults] and only_if_present{found}"
        )
    if not (path.parent / needs).exists():
        notes.append(f"The suite {path.name} is left out, since there is no {needs}.")
        return []
    members = []
    for number, entry in enumerate(entries, 1):
        try:
            members.append(_member(path, defaults | entry, shared))
        except InputError as error:
            raise InputError(f"{path}, model {number}: {error}") from error
    return members


def _member(path: Path, entry: dict[str, Any], shared: dict[str, Any]) -> Member:
    options = {key.replace("-", "_"): value for key, value in entry.items()}
    for key, value in options.items():
        if key not in _KEYS:
            close = get_close_matches(key, _KEYS, 1)
            raise InputError(
                f"there is no key {key!r}; "
                + (f"did you mean {close[0]!r}?" if close else f"known: {', '.join(_KEYS)}")
            )
        if type(value) not in _KEYS[key]:
            raise InputError(f"{key} takes {' or '.join(kind.__name__ for kind in _KEYS[key])}, not {value!r}")
        if isinstance(value, list) and any(type(each) not in _LISTS_OF[key] for each in value):
            kinds = " or ".join(kind.__name__ for kind in _LISTS_OF[key])
            example = ', each an input and an output as in "1=1"' if key == "state" else ""
            raise InputError(f"{key} takes a list of {kinds}{example}, not {value!r}")
    if isinstance(classes := options.get("classes"), str) and "," not in classes:
        options["classes"] = str(path.parent / Path(classes).expanduser())
    if "model" not in options:
        raise InputError('it needs model = "FILE" or "FILE.py:FACTORY"')
    options |= {key: str(path.parent / Path(options[key]).expanduser()) for key in _FILES.keys() & options.keys()}
    source = parse_model(options.pop("model"))
    name, bounds = options.pop("name", source.name), (options.pop("max_cycles", None), options.pop("known_gap", None))
    own = options.pop("disable_pass", [])
    disabled = [*shared.get("disable_pass", ()), *([own] if isinstance(own, str) else own)]
    options = shared | options | {"disable_pass": disabled}
    settings = Settings.of(reference=options.pop("compare", True), **options).for_model(source)
    return Member(f"{path.name.partition('.')[0]}/{name}", source, settings, *bounds)
