"""Making one run of its shards, or of several files of records."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from difftest.errors import InputError
from difftest.models import CORPUS
from difftest.nightly import files, runs
from difftest.nightly.runs import FINDING_FILES, FUZZ, Manifest, Run
from difftest.records.files import RECORDS, as_line, read_records


def shards(paths: Sequence[Path]) -> list[Run]:
    """In order, once it is certain that they are all the shards of one run."""
    parts = [runs.load(path) for path in paths]
    for path, part in zip(paths, parts, strict=True):
        if part.folder is None:
            raise InputError(f"{path} is not from `difftest nightly`; `difftest dashboard` joins plain records")
        part.check_finished()
        for name, words in {"code": "code, versions or target", "patterns": "patterns", "disabled": "passes"}.items():
            if getattr(part.manifest, name) != getattr(parts[0].manifest, name):
                raise InputError(f"{paths[0]} and {path} were run with different {words}")
    numbers = [part.manifest.shard or [1, 1] for part in parts]
    if len(counts := sorted({count for _, count in numbers})) > 1:
        raise InputError(f"these are shards of different runs, one in {counts[0]} parts and one in {counts[1]}")
    for index in range(1, counts[0] + 1):
        if numbers.count([index, counts[0]]) > 1:
            raise InputError(f"shard {index}/{counts[0]} is given more than once")
    if missing := [f"{index}/{counts[0]}" for index in range(1, counts[0] + 1) if [index, counts[0]] not in numbers]:
        raise InputError(f"missing shards: {', '.join(missing)}")
    return sorted(parts, key=lambda part: part.manifest.shard or [])


def joined(parts: Sequence[Run]) -> Run:
    """It takes the id of its earliest part, so merging twice adds one run to the history."""
    if len(parts) == 1:
        return parts[0]
    records = [record for part in parts for record in part.records]
    names = [record["case"] for record in records]
    first = min((part.manifest for part in parts), key=lambda manifest: manifest.id)
    minutes = sum(part.manifest.fuzz_minutes for part in parts)
    manifest = replace(first, cases=names, whole=set(names) >= CORPUS.keys(), shard=None, fuzz_minutes=minutes)
    findings: dict[str, dict[str, Any]] = {}
    for finding in (each for part in parts for each in part.findings):
        findings.setdefault(finding["bucket"], {**finding, "count": 0})["count"] += finding["count"]
    return Run(manifest, records, list(findings.values()))


def write(parts: Sequence[Run], out: Path) -> Manifest:
    """A finding's folder is that of the shard with the smallest model, and lists the cases of all."""
    run = joined(parts)
    run.check_finished()
    fuzzed = [part.folder / FUZZ for part in parts if part.folder and part.manifest.fuzz_minutes]
    sightings: dict[str, list[tuple[Path, dict[str, Any]]]] = {}
    for path in (path for folder in fuzzed for path in folder.glob(FINDING_FILES)):
        sightings.setdefault(path.parent.name, []).append((path, files.read_json(path, "cases", "operators")))
    manifest = replace(run.manifest, shard=None, finished=False)
    manifest.save(out)
    files.write(out / RECORDS, "".join(map(as_line, run.records)))
    if fuzzed:
        files.write(out / FUZZ / RECORDS, "".join(as_line(each) for part in fuzzed for each in read_records(part)))
        for stale in list((out / FUZZ).glob(FINDING_FILES)):
            shutil.rmtree(stale.parent)
    for bucket, each in sightings.items():
        path, facts = min(each, key=lambda sighting: len(sighting[1]["operators"]))
        copy = shutil.copytree(path.parent, out / FUZZ / "findings" / bucket, dirs_exist_ok=True)
        files.write_json(copy / path.name, facts | {"cases": [case for _, other in each for case in other["cases"]]})
    return manifest


def in_sequence(paths: Sequence[Path]) -> list[Run]:
    """Files with different cases are parts of one run. A file that repeats a case starts the next run."""
    groups: list[list[Run]] = []
    names: set[str] = set()
    for path in paths:
        part = runs.load(path)
        own = {record["case"] for record in part.records}
        if len(own) < len(part.records):
            raise InputError(f"{path} has more than one record of a case; give each run as a file of its own")
        if own and groups and part.target != groups[0][0].target:
            raise InputError(f"{path} is for {part.target}, not {groups[0][0].target}; a page shows one target")
        if own and (not groups or own & names):
            groups.append([])
            names = set()
        if own:
            groups[-1].append(part)
            names |= own
    if not groups:
        raise InputError(f"{paths[0]} has no records")
    return [joined(group) for group in groups]
