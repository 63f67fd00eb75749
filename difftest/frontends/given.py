"""A user's samples, read and checked against the model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from difftest.errors import InputError
from difftest.frontends import array_files, factories, folders, iterables
from difftest.frontends.media import read_media
from difftest.frontends.sources import Data, Function, Items, Preparation
from difftest.frontends.tally import Tally
from difftest.ir import ops
from difftest.ir.node import Node
from difftest.support import user_code


class Origins(NamedTuple):
    """The files or items that the samples came from, among all that the user has. Labels are matched by these."""

    places: list[int]
    counts: list[int]  # of the samples or sequences that each gave
    total: int | None  # None where an iterable was not read to its end
    folder: Path | None = None
    files: Sequence[Path] = ()  # all of them, where each has a label of its own


@dataclass
class Given:
    """One array for each input, with the samples along a new first axis. Sequences lie one after another."""

    inputs: list[np.ndarray]
    lengths: list[int]  # of the sequences; 1 for each sample of a model without state
    labels: np.ndarray | None = None  # those that came with the samples
    preparation: str = ""
    warnings: list[str] = field(default_factory=list)
    origins: Origins | None = None
    hidden_files: int = 0


class Codes(NamedTuple):
    """How a file stores a quantised input."""

    dtype: str
    span: tuple[float, float]

    def real(self, array: np.ndarray) -> np.ndarray:
        """An array of the input's own type holds its codes."""
        if array.dtype.name != self.dtype:
            return array
        limits = np.iinfo(self.dtype)
        return np.interp(array, (limits.min, limits.max), self.span).astype(np.float32)


class Port(NamedTuple):
    name: str
    example: np.ndarray
    codes: Codes | None = None


def codes_of(node: Node) -> Codes | None:
    if (encoding := node.request.encoding) is None:
        return None
    return Codes("uint8" if isinstance(node, ops.Input) and node.unsigned else f"int{encoding.bits}", encoding.span)


def first_shapes(data: Data) -> dict[str, tuple[int, ...]]:
    """Those of the arrays in the first file or item, by their names if they have any. None for images and sounds."""
    source = _items(data.calibration)
    if isinstance(source, Path) and source.is_dir():
        listing = folders.listed(source, data, Tally())
        if listing.are_arrays:
            source = listing.files[0]
        elif data.preparation.function is None:
            return {}
        else:
            source, _ = read_media(listing.files[:1], data.preparation, np.zeros(()), False, Tally())
    if isinstance(source, Items):
        item = source.values[0]
        arrays = item if isinstance(item, dict) else dict(enumerate(item if isinstance(item, tuple) else [item]))
    else:
        arrays = {} if source is None else array_files.read_arrays(source)
    return {str(name).lower(): array.shape for name, array in arrays.items() if isinstance(array, np.ndarray)}


def _items(source: Path | Function | Items | None) -> Path | Items | None:
    if not isinstance(source, Function):
        return source
    with factories.defined(*source) as function, user_code.reported(source.file, f"{source.name}()"):
        made = function()
        return Items([made]) if isinstance(made, np.ndarray) else iterables.taken(made)


class _Part(NamedTuple):
    """One file or item, with an array for each input."""

    name: str
    arrays: list[np.ndarray]
    label: np.ndarray | None = None


def read_samples(data: Data, ports: Sequence[Port], streams: bool = False) -> Given:
    """A folder's files go in natural order. With `streams`, the samples are sequences."""
    source, tally = _items(data.calibration), Tally()
    what = data.calibration.name if isinstance(data.calibration, Path | Function) else "the iterable"
    if isinstance(source, Path) and source.is_dir():
        found = _of_folder(source, data, ports, streams, tally)
    elif isinstance(source, Path):
        found = _of_arrays([source], ports, streams, what)
    else:
        assert source is not None
        found = _of_items(source, [f"item {at} of {what}" for at in _places(source)], ports, streams, what)
    if data.preparation != Preparation() and not found.preparation:
        raise InputError(
            f"--preprocess, --sample-range and --sample-size are for a folder of files, which {what} is not"
        )
    found.warnings, found.hidden_files = tally.sentences() + found.warnings, tally.hidden
    return found


def _of_folder(folder: Path, data: Data, ports: Sequence[Port], streams: bool, tally: Tally) -> Given:
    listing = folders.listed(folder, data, tally)
    classes = {} if data.labels else folders.by_class(folder, listing.files, data.classes, tally)
    files = list(classes) or listing.files
    if listing.are_arrays:
        try:
            found = _of_arrays(files, ports, streams, folder.name)
        except InputError as error:
            if not listing.unread_media:
                raise
            raise InputError(
                f"{error}. The folder's arrays are taken for the samples, and its {listing.unread_media:,} images or "
                "sounds are not; to read those, give --sample-range or move the arrays"
            ) from error
    else:
        how = _with_span(data.preparation, ports[0].codes, files[0])
        items, preparation = read_media(files, how, ports[0].example, streams, tally)
        found = _of_items(items, [files[place].name for place in _places(items)], ports, streams, folder.name)
        found.preparation = preparation
    origins = found.origins
    assert origins is not None
    if not listing.are_arrays or max(origins.counts) == 1:
        found.origins = origins._replace(folder=folder, files=files)
    if classes and found.labels is None:
        found.labels = np.repeat([classes[files[place]] for place in origins.places], origins.counts)
    return found


def _with_span(how: Preparation, codes: Codes | None, first: Path) -> Preparation:
    """Files of a quantised input's own type hold its codes."""
    if codes is None or how.span is not None or how.function is not None:
        return how
    if codes.dtype == ("int16" if first.suffix.lower() in folders.SOUNDS else "uint8"):
        return how._replace(span=codes.span)
    raise InputError(
        f"say what the files' full scale becomes with --sample-range LOW:HIGH, or give --preprocess "
        f"FILE.py:FUNCTION for your own steps. The model's input runs from {codes.span[0]:.3g} to {codes.span[1]:.3g}"
    )


def _of_arrays(files: list[Path], ports: Sequence[Port], streams: bool, what: str) -> Given:
    if sum(file.stat().st_size for file in files) > array_files.MOST_BYTES:
        limit = array_files.MOST_BYTES >> 30
        raise InputError(f"{what} is over the limit of {limit} GiB; a few hundred samples are enough")
    names, examples, _ = zip(*ports, strict=True)
    parts = [_Part(file.name, array_files.by_input(file, examples, names, streams)) for file in files]
    return _joined(parts, list(range(len(files))), len(files), ports, streams, what)


def _places(items: Items) -> list[int]:
    return items.places or list(range(len(items.values)))


def _of_items(items: Items, titles: list[str], ports: Sequence[Port], streams: bool, what: str) -> Given:
    names, examples, _ = zip(*ports, strict=True)
    fits = partial(array_files.fits_any, examples=examples, streams=streams)
    pairs = zip(titles, items.values, strict=True)
    parts = [_Part(title, *iterables.columns(item, names, fits)) for title, item in pairs]
    total = items.total or (None if items.is_cut_short else len(parts))
    found = _joined(parts, _places(items), total, ports, streams, what)
    if items.is_cut_short:
        share = f"{len(parts):,} of the {total:,}, drawn at random," if total else f"the first {len(parts):,}"
        found.warnings.append(f"Of the samples' files or items, only {share} were read, which is plenty.")
    return found


def _joined(
    parts: list[_Part], places: list[int], total: int | None, ports: Sequence[Port], streams: bool, what: str
) -> Given:
    def fitted(part: _Part, array: np.ndarray, port: Port) -> np.ndarray:
        where = f"{part.name}, input {port.name}" if len(ports) > 1 else part.name
        shape = array_files.as_sequences if streams else array_files.as_rows
        return shape(port.codes.real(array) if port.codes else array, port.example, where)

    shaped = [[fitted(part, *each) for each in zip(part.arrays, ports, strict=True)] for part in parts]
    inputs = [
        np.concatenate([array.reshape(-1, *port.example.shape) for array in arrays])
        if streams
        else _batches(np.concatenate(arrays), port.example, what)
        for arrays, port in zip(zip(*shaped, strict=True), ports, strict=True)
    ]
    if len({len(array) for array in inputs}) > 1:
        each = ", ".join(f"{len(array)} for {port.name}" for array, port in zip(inputs, ports, strict=True))
        raise InputError(f"{what} needs as many samples for each input, but has {each}")
    counts = [len(first) for first, *_ in shaped]
    lengths = [len(sequence) for first, *_ in shaped for sequence in first] if streams else [1] * len(inputs[0])
    found = Given(inputs, lengths, _joined_labels(parts, counts), origins=Origins(places, counts, total))
    if not streams and (spare := sum(counts) % _batch_size(ports[0].example)):
        found.warnings.append(f"The last {spare:,} of the {sum(counts):,} samples fill no batch, and are left out.")
    return found


def _joined_labels(parts: list[_Part], counts: list[int]) -> np.ndarray | None:
    """A row for each sample, from items of one sample or of a batch. None unless they make one array."""
    rows = [
        label if label.shape[:1] == (count,) else label[None]
        for (_, _, label), count in zip(parts, counts, strict=True)
        if isinstance(label, np.ndarray) and label.dtype != object
    ]
    return np.concatenate(rows) if len(rows) == len(counts) and len({row.shape[1:] for row in rows}) == 1 else None


def _batch_size(example: np.ndarray) -> int:
    return len(example) if example.ndim else 1


def _batches(rows: np.ndarray, example: np.ndarray, what: str) -> np.ndarray:
    if len(rows) < (batch := _batch_size(example)):
        raise InputError(f"{what} holds {len(rows)} samples, and the model takes {batch} at a time")
    return rows[: len(rows) // batch * batch].reshape(-1, *example.shape)
