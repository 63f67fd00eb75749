"""How much of a task's own measure a program loses: top-1, or the user's function."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from difftest.numerics.score import predictions

_RESAMPLES = 24
# The changed answers lie near the boundary between classes, where about as many turn right as wrong.
_LOST_OF_CHANGED = 0.2


@dataclass(frozen=True)
class Metric:
    """The source of `function(outputs, labels)`, which gives a number that is higher for a better model."""

    file: str
    source: bytes
    function: str

    def __call__(self, outputs: Sequence[np.ndarray], labels: np.ndarray | None) -> float:
        copies = [array.copy() for array in outputs]
        return float(_function(self)(copies[0] if len(copies) == 1 else copies, labels))


@cache
def _function(metric: Metric) -> Callable[..., Any]:
    names: dict[str, Any] = {"__name__": "_difftest_metric", "__file__": metric.file}
    exec(compile(metric.source, metric.file, "exec", dont_inherit=True), names)
    return names[metric.function]


class Loss(NamedTuple):
    """In points of top-1, or in the metric's own units."""

    measured: float
    error: float  # one standard error
    expected: float  # on other samples, where luck may have hidden a loss on these


def loss_of(
    expected: Sequence[np.ndarray], actual: Sequence[np.ndarray], labels: np.ndarray | None, metric: Metric | None
) -> Loss:
    if metric is None:
        assert labels is not None
        before, after = (predictions(outputs[0], labels.size) for outputs in (expected, actual))
        lost = (before == labels.reshape(-1)).astype(float) - (after == labels.reshape(-1))
        measured = 100 * float(lost.mean())
        changed = 100 * float((before != after).mean())
        return Loss(measured, 100 * float(lost.std()) / math.sqrt(lost.size), max(measured, _LOST_OF_CHANGED * changed))

    def lost_on(rows: np.ndarray) -> float:
        held = None if labels is None else labels[rows]
        return metric([array[rows] for array in expected], held) - metric([array[rows] for array in actual], held)

    count = len(expected[0])
    measured = lost_on(np.arange(count))
    error = float(
        np.std([lost_on(rows) for rows in np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))])
    )
    return Loss(measured, error, measured + error)
