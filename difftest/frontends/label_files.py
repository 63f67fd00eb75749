"""A file of labels, in the order of the samples that were read."""

from collections.abc import Collection, Container
from pathlib import Path

import numpy as np

from difftest.errors import InputError
from difftest.frontends import label_tables, named_rows
from difftest.frontends.array_files import read_arrays
from difftest.frontends.folders import ARRAYS, name_in
from difftest.frontends.given import Origins
from difftest.frontends.tally import some

_MOST_LABELS = 1 << 40


def read_label_file(
    path: Path, origins: Origins | None, wanted: Collection[int], classes: int | None
) -> tuple[np.ndarray, list[str]]:
    """With warnings. `wanted` are the counts that would do, and `classes` is None for labels of any kind."""
    rows = None if path.suffix.lower() in ARRAYS else label_tables.read_rows(path, has_fractions=classes is None)
    warnings = []
    if origins and origins.folder and origins.files:
        if rows and (named := named_rows.by_name(path, rows, origins.folder, origins.files)):
            labels = label_tables.label_column(path, named.heading, named.rows, classes or 0)
            spare = f"Of the rows of {path.name}, {len(named.spare):,} name no file of the samples"
            warnings = [f"{spare}, and are left out ({some(named.spare)})."] if named.spare else []
            return labels[origins.places].repeat(origins.counts, 0), warnings
        order = some([name_in(origins.folder, file) for file in origins.files[:4]])
        warnings = [f"{path.name} names no files, so its labels go to the files in their natural order ({order})."]
    elif rows and named_rows.file_names(rows):
        warnings = [f"The samples are no files of their own, so the rows of {path.name} are taken in their order."]
    counts: Container[int] = wanted
    if origins and origins.total is None:
        counts = range(sum(origins.counts), _MOST_LABELS)
    elif origins and origins.total and origins.total > len(origins.places):
        counts = [origins.total]
    labels = _from_arrays(path, counts) if rows is None else label_tables.by_position(path, rows, counts, classes or 0)
    return labels if origins is None or counts is wanted else _of_those_read(path, labels, origins), warnings


def _of_those_read(path: Path, labels: np.ndarray, origins: Origins) -> np.ndarray:
    """Where there were more samples than are read."""
    if origins.total is None:
        return np.atleast_1d(labels)[: sum(origins.counts)]
    if labels.shape[:1] != (origins.total,):
        raise InputError(f"{path} has {len(np.atleast_1d(labels)):,} labels for {origins.total:,} files or items")
    return labels[origins.places].repeat(origins.counts, 0)


def _from_arrays(path: Path, wanted: Container[int]) -> np.ndarray:
    arrays = found = read_arrays(path)
    for fits in (
        lambda _, array: array.ndim > 0 and len(array) in wanted,
        lambda name, _: label_tables.HEADING.fullmatch(name),
        lambda _, array: array.size in wanted or (array.ndim == 2 and label_tables.is_one_hot(array)),
    ):
        found = {name: array for name, array in found.items() if fits(name, array)} or found
    if len(found) != 1:
        raise InputError(f"{path} has {', '.join(arrays) or 'no array'}; name the one with the classes `labels`")
    return next(iter(found.values()))
