"""Choosing a tensor's range: the one with the least expected error on samples not yet seen."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

_MOST_TAIL_VALUES = 2048
_VALUES_FOR_TAIL_SLOPE = 12
_POINTS_IN_A_CODE = 2
_STEEPEST = 256  # A table that changes by more than this part of its range between two points has a step there.


class Policy(NamedTuple):
    caution: float  # how much clipping weighs against rounding; 0 keeps the least and greatest values seen
    margin: float = 0.0  # the share by which a range may reach beyond those
    tail: float = 1.0  # how many times longer than it was measured, from a dozen values, a tail is taken to be
    is_worst_case: bool = False  # the range is what no input can exceed, wherever that is known


EXTREMES, USUAL = Policy(0), Policy(0.7, 0.06)
# Each way of choosing ranges, with the lead in dB that it needs over the first. A wide margin is a sure cost in
# rounding against a chance of clipping, so it needs the most.
POLICIES = {USUAL: 0.0, EXTREMES: 0.3, Policy(0.7, 1.0): 1.0, Policy(4.0, 1.0): 3.0}
# For a bound on the SQNR. One clipped value in a thousand samples would break it, and a few hundred do not show that.
ROOMY = Policy(8.0, 1.0, 1.5)
# For a quantised model with no real samples, in the few tensors that passes add to it.
WORST_CASE = ROOMY._replace(is_worst_case=True)


@dataclass(frozen=True)
class Tail:
    """The largest values of a tensor, in falling order, and how fast the values thin out beyond them."""

    values: np.ndarray
    slope: float
    count: int
    maxima: np.ndarray  # of each sample

    @staticmethod
    def of(samples: np.ndarray) -> "Tail":
        """`samples` is [samples, values]; infinities have been removed."""
        return Tail._among(samples.reshape(-1), samples.size, samples.max(1))

    @staticmethod
    def joined(parts: Sequence["Tail"]) -> "Tail":
        """Of a tensor that is made in parts."""
        maxima = functools.reduce(np.maximum, (part.maxima for part in parts))
        return Tail._among(np.concatenate([part.values for part in parts]), sum(part.count for part in parts), maxima)

    @staticmethod
    def _among(flat: np.ndarray, count: int, maxima: np.ndarray) -> "Tail":
        keep = min(len(flat), max(4 * _VALUES_FOR_TAIL_SLOPE, min(count // 200, _MOST_TAIL_VALUES)))
        if (step := keep // 32) > 1 and len(flat) >= 64 * step:
            rough = flat[::step]
            above = flat[flat >= np.partition(rough, -64)[-64]]
            flat = above if len(above) >= keep else flat
        top = np.sort(np.partition(flat, -keep)[-keep:])[::-1].astype(np.float64)
        # The values of one sample rise and fall together, so the samples' own maxima are asked too.
        return Tail(top, max(_mean_excess(top), _mean_excess(np.sort(maxima)[::-1])), count, maxima)

    def clipping(self, limits: np.ndarray) -> np.ndarray:
        """The expected squared error of clipping at each limit, with an exponential tail beyond the values seen."""
        seen = (np.maximum(self.values - limits[:, None], 0) ** 2).sum(1)
        short = np.maximum(self.values[0] - limits, 0)
        beyond = np.exp(-np.maximum(limits - self.values[0], 0) / max(self.slope, 1e-30))
        return (seen + short**2 + 2 * self.slope * short + 2 * self.slope**2 * beyond) / self.count


def _mean_excess(falling: np.ndarray) -> float:
    count = min(_VALUES_FOR_TAIL_SLOPE, len(falling) // 4)
    return float((falling[:count] - falling[count]).mean()) if count else 0.0


def fit(below: Tail, above: Tail, bits: int, policy: Policy) -> tuple[float, float]:
    """`below` is the tail of the negated values."""
    ends = [max(float(tail.values[0]), 0.0) for tail in (below, above)]
    if not policy.caution:
        return -ends[0], ends[1]
    steps = 255 if bits == 8 else 2048  # A 16-bit range is kept tight for the tables, which have 512 segments.
    below, above = (replace(tail, slope=tail.slope * policy.tail) for tail in (below, above))
    for side, tail in [(1, above), (0, below)] * 2:
        # Values that never change sign, as after a ReLU, are taken to stay that way.
        if tail.values[0] > 0:
            limits = np.linspace(max(tail.values[-1], tail.values[0] / 2), tail.values[0], 16)
            margin = min(6 * tail.slope, tail.values[0] * (policy.margin if bits == 8 else 1))
            limits = np.append(limits, tail.values[0] + margin * np.linspace(0, 1, 25))
            errors = ((limits + ends[1 - side]) / steps) ** 2 / 12 + policy.caution * tail.clipping(limits)
            ends[side] = float(limits[errors.argmin()])
    return -ends[0], ends[1]


def unsaturated(
    function: Callable[[np.ndarray], np.ndarray], low: float, high: float, bits: int, again: bool = True
) -> tuple[float, float]:
    """Leave out the ends of a range over which `function` changes by less than its result can show."""
    points = np.linspace(low, high, 513, dtype=np.float32)
    values = function(points)
    if not np.isfinite(values).all():
        return low, high
    tolerance = np.ptp(values) / (1024 if bits == 8 else 32768)

    def flat_run(ordered: np.ndarray) -> int:
        length = int((np.maximum.accumulate(ordered) - np.minimum.accumulate(ordered) <= tolerance).sum())
        # Rounding the zero point moves the end by up to a code, which must not take it across a step.
        jumps = length < len(ordered) and abs(ordered[length] - ordered[length - 1]) > np.ptp(values) / _STEEPEST
        return max(length - 1 - _POINTS_IN_A_CODE * jumps, 0)

    first, last = flat_run(values), len(points) - 1 - flat_run(values[::-1])
    if first >= last:
        return low, high
    kept = float(points[first]), float(points[last])
    # A single step, as in a sign, is found more closely by a second look.
    return unsaturated(function, *kept, bits, False) if again and last - first < 16 else kept
