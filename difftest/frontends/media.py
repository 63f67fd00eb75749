"""Samples from images or WAV files. Nothing is done to them that the user has not asked for, or is not told of."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from difftest.errors import InputError
from difftest.frontends import factories, iterables
from difftest.frontends.folders import SOUNDS
from difftest.frontends.sounds import sound_reader
from difftest.frontends.sources import Items, Preparation
from difftest.frontends.tally import Tally
from difftest.support import user_code


@dataclass
class _Dataset:
    files: list[Path]
    read: Callable[[Path], Any]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, place: int) -> Any:
        return self.read(self.files[place])


def read_media(
    files: list[Path], how: Preparation, example: np.ndarray, streams: bool, tally: Tally
) -> tuple[Items, str]:
    """With what was done to them, in words."""
    with _reader(files, how, example, streams, tally) as (read, what):
        items = iterables.taken(_Dataset(files, read))
    return items, f"{len(items.values)} {what}"


@contextlib.contextmanager
def _reader(
    files: list[Path], how: Preparation, example: np.ndarray, streams: bool, tally: Tally
) -> Iterator[tuple[Callable[[Path], Any], str]]:
    if how.function is None:
        yield _own_reader(files, how, example, streams, tally)
        return
    file, name = how.function
    with factories.defined(file, name) as function:

        def read(path: Path) -> Any:
            with user_code.reported(file, f"{name}({path.name!r})"):
                return function(path)

        yield read, f"files, each through {file.name}:{name}"


def _own_reader(
    files: list[Path], how: Preparation, example: np.ndarray, streams: bool, tally: Tally
) -> tuple[Callable[[Path], np.ndarray], str]:
    kinds = {file.suffix.lower() in SOUNDS: file.name for file in files}
    if len(kinds) > 1:
        raise InputError(
            f"the folder holds both images and sounds, such as {kinds[False]} and {kinds[True]}; give one of one kind"
        )
    if True in kinds:
        low, high = span = _span(how, example, "int16", "-1:1")
        read, what = sound_reader(files[0], example.shape, how.size, streams, tally)
        what += f", with a full scale of {low:g} to {high:g}"
    else:
        from difftest.frontends.images import image_reader  # Another toolchain may lack its libraries.

        low, high = span = _span(how, example, "uint8", "0:1, -1:1 or 0:255")
        read, what = image_reader(example.shape, how.size, tally)
        what += f", from {low:g} for black to {high:g} for white"
    return lambda path: _scaled(read(path), span, example), what


def _span(how: Preparation, example: np.ndarray, own: str, usual: str) -> tuple[float, float]:
    """An input of the files' own type takes their values as they are."""
    if how.span is None and example.dtype != own:
        raise InputError(
            f"say how the files become the model's input: --sample-range LOW:HIGH for what their full scale becomes, "
            f"such as {usual}, or --preprocess FILE.py:FUNCTION for your own steps"
            + (f". The example runs from {example.min():.3g} to {example.max():.3g}" if example.any() else "")
        )
    return how.span or (np.iinfo(own).min, np.iinfo(own).max + (own == "int16"))


def _scaled(shares: np.ndarray, span: tuple[float, float], example: np.ndarray) -> np.ndarray:
    values = span[0] + shares * (span[1] - span[0])
    if example.dtype.kind == "f":
        return values.astype(np.float32)
    return np.rint(values).clip(np.iinfo(example.dtype).min, np.iinfo(example.dtype).max).astype(example.dtype)
