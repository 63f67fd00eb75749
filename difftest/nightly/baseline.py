"""The baseline: records cut down to what a comparison and a page read, one a line, in order of name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from difftest.errors import InputError
from difftest.nightly import files
from difftest.nightly.history import HISTORY, Entry
from difftest.nightly.runs import Run, filled_records
from difftest.records.files import as_line
from difftest.records.schema import Record
from difftest.targets.target import DEFAULT_TARGET

BASELINE = "baseline.jsonl"
_RECORD = (
    "schema",
    "case",
    "family",
    "verdict",
    "reason",
    "known_gap",
    "target",
    "versions",
    "operators",
    "command",
    "suite",
    "float_top1",
    "max_cycles",
)
_LAYER = ("module", "source", "op", "call", "cycles", "macs")
_LEG = ("error", "stage", "wrong", "partitions", "cpu_ops", "cycles", "sram_bytes", "flash_bytes", "sqnr_db")
_LEG_DETAIL = (
    "stream_cycles",
    "sketch_cycles",
    "agreement",
    "executed_by",
    "passes",
    "kept",
    "layers",
    "top1",
    "metric",
    "fault",
    "fault_detail",
    "stage_sqnr_db",
)


def committed(target: str) -> Path:
    return files.committed(BASELINE if target == DEFAULT_TARGET else f"baseline-{target}.jsonl")


def read(path: Path | None = None, target: str = DEFAULT_TARGET) -> list[Record]:
    """By default the target's committed one, which is empty until a run has been accepted."""
    default = committed(target)
    return filled_records(path or default) if path or default.exists() else []


def accept(run: Run, path: Path | None) -> list[Path]:
    """A run of some cases replaces only those. Gives the files that were written."""
    run.check_finished()
    records = [record for record in run.records if record["family"] not in (None, "fuzz")]
    if not records:
        raise InputError("the run has no corpus cases")
    if run.manifest.shard:
        raise InputError("that is one shard; accept the run that `difftest merge` makes of them all")
    if path is None and run.manifest.disabled:
        raise InputError("a run with --disable-pass cannot be the committed baseline; name another with --baseline")
    file = path or committed(run.target)
    earlier = filled_records(file) if file.exists() else []
    if earlier and earlier[0]["target"] != run.target:
        raise InputError(f"{file} is for {earlier[0]['target']}, not {run.target}; name another with --baseline")
    renewed = {None, *(record.get("suite") for record in records)} if run.manifest.whole else set()
    kept = {each["case"]: each for each in [*(old for old in earlier if old.get("suite") not in renewed), *records]}
    files.write(file, "".join(as_line(_cut_down(kept[name])) for name in sorted(kept)))
    if path is not None:
        return [file]
    Entry.of(run).save(files.committed(HISTORY))
    return [file, files.committed(HISTORY) / f"{run.manifest.id}.json"]


def _cut_down(record: Record) -> Record:
    legs = {name: _only(leg, (*_LEG, *_LEG_DETAIL)) for name, leg in record["legs"].items()}
    for leg in legs.values():
        leg["cpu_ops"] = [{"op": each["op"], "module": each["module"]} for each in leg["cpu_ops"]]
        leg["layers"] = [_only(each, _LAYER) for each in leg.get("layers", [])]
    axes: dict[str, Any] = {name: {"status": axis["status"]} for name, axis in record["axes"].items()}
    if (numerics := record["axes"].get("numerics")) and " on output " in numerics.get("message", ""):
        axes["numerics"] = numerics  # The legs have only their lowest outputs, which may be others.
    usable = _only(record, (("usable",) if "suite" in record else ()))
    return cast("Record", {**_only(record, _RECORD), **usable, "axes": axes, "legs": legs})


def _only(value: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value[key] for key in keys if key in value}
