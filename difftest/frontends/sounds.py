"""A WAV file as a model's input."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from difftest.errors import InputError
from difftest.frontends.tally import Tally

_HEADER_BYTES = 44  # Some recorders count these twice.
_UNKNOWN_LENGTH = 0x7FFF0000  # A recorder that writes to a pipe declares at least this.


def sound_reader(
    first: Path, shape: tuple[int, ...], size: tuple[int, ...] | None, streams: bool, tally: Tally
) -> tuple[Callable[[Path], np.ndarray], str]:
    """For an input of this `shape`, with a full scale of 0 to 1. With `streams`, a sound is a sequence of frames."""
    sample, first_rate = shape[len(shape) > 1 :], _wave(first)[0]
    frame = max(sample)
    if np.prod(sample) != frame:
        raise InputError(f"an input of {list(shape)} is no single channel of sound; use --preprocess")
    if size is not None and (len(size) > 1 or (size[0] != frame and not streams)):
        raise InputError(f"--sample-size takes one length for sounds, here {frame}")

    def read(path: Path) -> np.ndarray:
        rate, values = _wave(path)
        if rate != first_rate:
            raise InputError(f"{path.name} is at {rate} Hz, and {first.name} at {first_rate} Hz; resample them alike")
        if size is not None and len(values) != size[0]:
            tally.add(f"{'cut' if len(values) > size[0] else 'padded with silence'} to {size[0]:,} values", path.name)
            values = np.pad(values[: size[0]], (0, max(size[0] - len(values), 0)))
        if len(values) < frame or (len(values) > frame and not streams):
            raise InputError(
                f"{path.name} has {len(values)} values, and the model takes {frame}; give --sample-size to cut the "
                "sounds, or pad them with silence, to one length"
            )
        frames = (values[: len(values) // frame * frame] + 1) / 2
        return frames.reshape(-1, *sample) if streams else frames.reshape(sample)

    cut = f", cut or padded to {size[0]} values" if size else ""
    framed = f", in frames of {frame}" if streams else ""
    return read, f"sounds at {first_rate} Hz as one channel{cut}{framed}"


def _wave(path: Path) -> tuple[int, np.ndarray]:
    """The rate, and the mean of the channels from -1 to 1."""
    _check_whole(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # about chunks that hold no sound
            rate, values = wavfile.read(path)
    except Exception as error:  # A damaged header raises all kinds.
        raise InputError(f"{path} cannot be read as a WAV file ({error})") from error
    if not len(values):
        raise InputError(f"{path} holds no sound")
    if values.dtype.kind != "f":
        half = 2.0 ** (8 * values.itemsize - 1)
        values = values / half - (values.dtype.kind == "u")
    return rate, values.mean(1) if values.ndim > 1 else values


def _check_whole(path: Path) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(8)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    declared, size = int.from_bytes(start[4:], "big" if start[:4] == b"RIFX" else "little") + 8, path.stat().st_size
    if start[:3] == b"RIF" and size + _HEADER_BYTES < declared < _UNKNOWN_LENGTH:
        raise InputError(f"{path} is truncated: it has {size:,} of the {declared:,} bytes that its header promises")
