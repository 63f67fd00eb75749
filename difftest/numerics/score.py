"""How close outputs are to the float model's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

EXACT_DB = 120.0
_ENOUGH_TO_TRIM = 8


def decibels(signal: np.ndarray | float, noise: np.ndarray | float) -> np.ndarray:
    """A ratio of energies, kept finite so that it can be stored."""
    tiny = np.finfo(np.float32).tiny
    ratio = 10 * (np.log10(np.maximum(signal, tiny)) - np.log10(np.maximum(noise, tiny)))
    return np.where(np.asarray(noise) > 0, np.clip(ratio, -EXACT_DB, EXACT_DB), EXACT_DB)


@dataclass(frozen=True)
class OutputScore:
    """Energies, one for each sample, so that the sampling error can be had.

    An integer output counts its values as signal and its mismatches as noise.
    """

    signal: np.ndarray
    noise: np.ndarray
    clipping: np.ndarray  # the part of `noise` at values beyond the output's range
    clipped_share: float
    is_integer: bool

    @property
    def sqnr_db(self) -> float:
        return float(decibels(self.signal.sum(), self.noise.sum()))

    @property
    def typical_db(self) -> float:
        """Without the noisiest sample, if there are enough others."""
        kept = np.argsort(self.noise)[: -1 if len(self.noise) >= _ENOUGH_TO_TRIM else None]
        return float(decibels(self.signal[kept].sum(), self.noise[kept].sum()))

    @property
    def rounding_db(self) -> float:
        return float(decibels(self.signal.sum(), self.noise.sum() - self.clipping.sum()))


@dataclass(frozen=True)
class Score:
    outputs: list[OutputScore]

    @property
    def sqnr_db(self) -> float:
        return min(output.sqnr_db for output in self.outputs)

    @property
    def each_db(self) -> list[float]:
        return [output.sqnr_db for output in self.outputs]

    @property
    def agreement(self) -> float | None:
        shares = [1 - output.noise.sum() / output.signal.sum() for output in self.outputs if output.is_integer]
        return float(min(shares)) if shares else None

    def loss_from(self, other: "Score") -> float:
        """By how many dB the output that suffers most is below its score in `other`."""
        return max(theirs - ours for ours, theirs in zip(self.each_db, other.each_db, strict=True))


def score(
    expected: Sequence[np.ndarray], actual: Sequence[np.ndarray], limits: Sequence[tuple[float, float] | None] = ()
) -> Score:
    """Arrays have the samples along their first axis. `limits` are the real values that each output can hold."""
    spans = limits or [None] * len(expected)
    return Score([_output(*each) for each in zip(expected, actual, spans, strict=True)])


def _output(expected: np.ndarray, actual: np.ndarray, limits: tuple[float, float] | None) -> OutputScore:
    count = len(expected)
    want, got = (array.reshape(count, -1).astype(np.float64) for array in (expected, actual))
    if expected.dtype.kind != "f":
        return OutputScore(np.full(count, float(want.shape[1])), (want != got).sum(1), np.zeros(count), 0.0, True)
    # No integer program can give an infinity, so the float model's own are left out.
    finite = np.isfinite(want)
    want = np.where(finite, want, 0)
    error = np.where(finite, np.nan_to_num(got, nan=1e30, posinf=1e30, neginf=-1e30) - want, 0) ** 2
    beyond = np.zeros_like(finite) if limits is None else (want < limits[0]) | (want > limits[1])
    return OutputScore((want**2).sum(1), error.sum(1), (error * beyond).sum(1), float(beyond.mean()), False)


def lead(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """By how many dB the first noise is below the second, on the same samples, and the standard error of that."""
    if not ours.sum() or not theirs.sum():
        return (EXACT_DB if not ours.sum() else -EXACT_DB), 0.0
    error = 10 / np.log(10) * np.linalg.norm(ours / ours.sum() - theirs / theirs.sum())
    return float(decibels(theirs.sum(), ours.sum())), float(error)


def top1(outputs: np.ndarray, labels: np.ndarray) -> float:
    """`outputs` has, for each label, either class scores or the class itself."""
    return round(float((predictions(outputs, labels.size) == labels.reshape(-1)).mean()), 4)


def predictions(outputs: np.ndarray, count: int) -> np.ndarray:
    rows = outputs.reshape(count, -1)
    return rows[:, 0].astype(np.int64) if outputs.dtype.kind != "f" else rows.argmax(1)


def wilson_interval(share: float, count: int) -> list[float]:
    """Where the true share lies, with 95% confidence."""
    z2 = 1.96**2 / count
    half = np.sqrt(z2 * share * (1 - share) + z2**2 / 4)
    return [round(float((share + z2 / 2 + side * half) / (1 + z2)), 4) for side in (-1, 1)]
