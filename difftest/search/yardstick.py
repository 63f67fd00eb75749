"""How far a quantised graph is from each bound on accuracy, in dB, on samples that the report does not use."""

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from difftest.ir import ops
from difftest.ir.evaluate import run
from difftest.ir.graph import Graph
from difftest.numerics.metric import loss_of
from difftest.numerics.samples import Batch, Samples, joined
from difftest.numerics.score import EXACT_DB, lead, score
from difftest.numerics.shifted import shifted
from difftest.numerics.slices import LEAST_USABLE_DB, SliceScore, score_slices
from difftest.quantise.calibrate import Quantised
from difftest.search import accuracy
from difftest.search.goals import Bounds, Options

_WORK = 1e11  # MACs, for the calibration samples in one simulation
_MACS_A_VALUE = 300  # what rounding a value costs the simulation
_MOST_COPIES = 4  # of each sample, shifted
_SURE = 2.0  # standard errors
_COMPILED_DB = 0.2  # what the compilers' own rounding may cost
_UNSEEN_DB = 0.7  # that, and the clipping of values that no sample here has
_SHIFTED_SLACK_DB = 1.0


def affordable(graph: Graph, batch: Batch, least: int = 8, share: float = 1.0) -> Batch:
    """As many of the samples as can be run often, in whole sequences."""
    work = sum(
        node.size * (_MACS_A_VALUE + (node.weight[0].size if isinstance(node, ops.Weighted) else 0))
        for node in graph.nodes
    )
    steps = batch.loop.steps if batch.loop else 1
    return batch.first(max(int(share * _WORK / work), least, steps) // steps * steps)


def _copies(batch: Batch) -> Batch:
    return replace(sum([batch] * (_MOST_COPIES - 1), batch), loop=None)


class Yardstick:
    """The unfitted samples are few and the calibration ones flatter, so a graph must pass on the first and on both."""

    def __init__(
        self, graph: Graph, ideal: accuracy.StandIn, samples: Samples, options: Options, bounds: Bounds
    ) -> None:
        self._ideal = ideal
        self._graph, self._samples, self._options, self._bounds = graph, samples, options, bounds
        self._unfitted = samples.unfitted
        self.fitted = affordable(graph, samples.calibration)
        self.few = affordable(graph, samples.calibration, share=0.1)
        self._pooled = self._unfitted + self.fitted
        self._known: dict[int, tuple[Quantised, list[np.ndarray]]] = {}

    def slices(self, model: Quantised) -> list[SliceScore]:
        return score_slices(self._samples.slices, self._pooled.outputs, self._outputs(model))

    def sqnr_db(self, model: Quantised) -> float:
        return score(self._pooled.outputs, self._outputs(model)).sqnr_db

    def usable_db(self, model: Quantised) -> float:
        return min((part.usable_db for part in (*self.slices(model), *self._unfitted_slices(model))), default=EXACT_DB)

    @cached_property
    def has_usable_reference(self) -> bool:
        if self._bounds.noise is not None:
            return self._bounds.has_usable_reference
        parts = score_slices(self._samples.slices, self._pooled.outputs, self._ideal_outputs)
        return all(part.usable_db >= LEAST_USABLE_DB for part in parts)

    @cached_property
    def varied(self) -> Batch:
        """What to fit to. Anything fitted to the samples alone would fail on data unlike them."""
        given = self._samples.calibration
        moved = affordable(self._graph, _copies(given), least=len(given) // 2 + 1)
        return Batch(joined(given.inputs, shifted(moved.inputs)), [])

    def over_spendable(self, model: Quantised) -> float:
        return (self.over_bound if self._options.bounds_accuracy else self.over_reference)(model)

    def over_bound(self, model: Quantised) -> float:
        """By the user's own bounds."""
        floor, most, margins = self._options.min_sqnr, self._options.max_loss, []
        if floor is not None:
            margins += [part.sqnr_db - _SURE * part.error_db - _UNSEEN_DB - floor for part in self.slices(model)]
            margins += [part.sqnr_db - part.error_db - _COMPILED_DB - floor for part in self._unfitted_slices(model)]
            outputs = score(self._pooled.outputs, self._outputs(model)).outputs
            margins += [each.sqnr_db - floor for each in outputs if each.is_integer]
        if most is not None:
            loss = loss_of(
                self._pooled.outputs, self._outputs(model), self._pooled.labels, self._samples.metric
            ).expected
            margins.append(20 * math.log10(max(most, 1e-9) / max(loss, most / 4, 1e-9)))
        return min(margins, default=EXACT_DB)

    def over_reference(self, model: Quantised) -> float:
        """Over TFLite's program, or the stand-in for it. The fewer the samples, the more lead it needs."""
        count, margins = len(self._unfitted), []
        # The steps of a sequence err together, and a state's error can grow far beyond the usual.
        steps, sure = (self._pooled.loop.steps, _SURE) if self._pooled.loop else (1, 1.0)
        for ours, theirs in zip(self._noise(model), self._reference, strict=True):
            pooled, error = lead(*(each[: len(ours)].reshape(-1, steps).sum(1) for each in (ours, theirs)))
            margins += [pooled - sure * error, sum(lead(ours[:count], theirs[:count]))]
        return min(margins) - _COMPILED_DB

    def over_shifted(self, model: Quantised) -> float:
        """On shifted samples a graph may fall behind the stand-in by little more than it, or TFLite, does on the
        given ones."""
        batch, ideal = self._shifted
        there = score(batch.outputs, accuracy.fake_quantised(model, batch)).outputs
        margins = []
        rows = zip(self._noise(model), self._reference, self._stand_in, there, ideal, strict=True)
        for here, reference, given, moved, theirs in rows:
            behind = min(lead(here, given)[0], lead(reference[: len(given)], given)[0] * self.has_usable_reference, 0)
            margins.append(sum(lead(moved.noise, theirs)) - behind + _SHIFTED_SLACK_DB)
        return min(margins)

    def _outputs(self, model: Quantised) -> list[np.ndarray]:
        if id(model) not in self._known:
            self._known[id(model)] = model, accuracy.fake_quantised(model, self._pooled)
        return self._known[id(model)][1]

    def _noise(self, model: Quantised) -> list[np.ndarray]:
        return [each.noise for each in score(self._pooled.outputs, self._outputs(model)).outputs]

    def _unfitted_slices(self, model: Quantised) -> list[SliceScore]:
        outputs = [array[: len(self._unfitted)] for array in self._outputs(model)]
        return score_slices(self._samples.slices, self._unfitted.outputs, outputs)

    @cached_property
    def _stand_in(self) -> list[np.ndarray]:
        return [each.noise for each in score(self._pooled.outputs, self._ideal_outputs).outputs]

    @cached_property
    def _ideal_outputs(self) -> list[np.ndarray]:
        return self._ideal.outputs(self._pooled)

    @cached_property
    def _reference(self) -> list[np.ndarray]:
        return self._stand_in if self._bounds.noise is None else list(map(np.array, self._bounds.noise))

    @cached_property
    def _shifted(self) -> tuple[Batch, list[np.ndarray]]:
        moved = affordable(self._graph, _copies(self._unfitted), share=0.5)
        inputs = Batch(shifted(moved.inputs, seed=1), [])
        batch = Batch(inputs.inputs, accuracy.outputs_of(self._graph, inputs, partial(run, self._graph)))
        return batch, [each.noise for each in self._ideal.score(batch).outputs]
