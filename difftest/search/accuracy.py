"""What the search knows about accuracy before a program exists: the fake-quantised graph on the search samples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from difftest.ir import ops
from difftest.ir.encoding import Encoding
from difftest.ir.evaluate import apply_to_each, run
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.numerics.samples import Batch, Samples, joined, transposed
from difftest.numerics.score import Score, decibels, score
from difftest.numerics.slices import Slice
from difftest.quantise.calibrate import Calibration, Quantised
from difftest.quantise.ranges import EXTREMES, Policy
from difftest.quantise.sensitivity import Sensitivity, sensitivity
from difftest.quantise.simulate import quantised_step, simulate
from difftest.records.schema import LayerAccuracy
from difftest.targets.legality import selects

FLOAT_AGREEMENT_DB = 80.0
_NUDGE_SLACK_DB = 20.0  # Each operator rounds, where the nudge is one step of the inputs alone.
# Each way of choosing ranges, with the lead in dB that it needs over the first. A wide margin is a sure cost in
# rounding against a chance of clipping, so it needs the most.
POLICIES = {Policy(0.7, 0.06): 0.0, EXTREMES: 0.3, Policy(0.7, 1.0): 1.0, Policy(4.0, 1.0): 3.0}
_PROFILED_VALUES = 1 << 22
_VALUES_AT_ONCE = 1 << 23


def inputs_for(graph: Graph, batch: Batch) -> list[np.ndarray]:
    arrays = zip(transposed(batch.inputs, graph.input_permutations), graph.inputs, strict=True)
    return [array.astype(node.dtype, copy=False) for array, node in arrays]


def as_model_gives(graph: Graph, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return transposed(outputs, [np.argsort(order).tolist() for order in graph.output_permutations])


def outputs_of(graph: Graph, batch: Batch, compute: Callable[[list[np.ndarray]], list[np.ndarray]]) -> list[np.ndarray]:
    """`compute` works in the graph's layout, on as many samples at a time as memory allows."""
    size = max(_VALUES_AT_ONCE // max(node.size for node in graph.nodes), 1)

    def step(inputs: list[np.ndarray]) -> list[np.ndarray]:
        given = Batch(inputs, [])
        parts = [compute(inputs_for(graph, given[at : at + size])) for at in range(0, len(inputs[0]), size)]
        return as_model_gives(graph, joined(*parts))

    return batch.through(step)


def fake_quantised(model: Quantised, batch: Batch) -> list[np.ndarray]:
    return outputs_of(model.graph, batch, partial(simulate, model))


def sensitivity_on(model: Quantised, batch: Batch, slices: Sequence[Slice]) -> Sensitivity:
    """Each slice of an output counts alike, by its signal about its mean."""
    gains = [np.zeros((1, *output.shape[1:]), np.float32) for output in batch.outputs]
    for part in slices:
        values = np.nan_to_num(batch.outputs[part.output][:, part.mask].astype(np.float64), posinf=0, neginf=0)
        spread = values.std() or np.abs(values).max() or 1.0
        gains[part.output][0, part.mask] = 1 / (spread * np.sqrt(values.shape[1]))
    arranged = [gain[0] for gain in transposed(gains, model.graph.output_permutations)]
    return sensitivity(model, inputs_for(model.graph, batch), arranged)


def keeps_function(graph: Graph, original: Graph, batch: Batch) -> bool:
    """An output that float rounding alone can change, such as the mean of a norm, need only agree as far as that."""
    few = batch.first(2)
    # A quantised model's own outputs are rounded, and its graph's are not.
    expected = (
        as_model_gives(original, run(original, inputs_for(original, few))) if original.came_quantised else few.outputs
    )
    result = score(expected, as_model_gives(graph, run(graph, inputs_for(graph, few))))
    needed = np.array([20 if each.is_integer else FLOAT_AGREEMENT_DB for each in result.outputs])
    if (result.each_db < needed).any():
        inputs = inputs_for(original, few)
        nudged = [np.nextafter(x, np.float32(np.inf)) if x.dtype == np.float32 else x for x in inputs]
        steadiness = np.array(score(run(original, inputs), run(original, nudged)).each_db)
        needed = np.minimum(needed, steadiness - _NUDGE_SLACK_DB)
    return bool((result.each_db >= needed).all())


def quantise(
    graph: Graph, samples: Samples, bounds_db: Sequence[float] = (), thorough: bool = True
) -> tuple[Quantised, Score]:
    """By the policy that scores best with its lead taken off, among those within bounds if there are any."""
    calibration = Calibration(graph, inputs_for(graph, samples.calibration))
    tried = []
    for policy in list(POLICIES)[: None if thorough else 1]:
        model = calibration.quantise(policy)
        result = score(samples.search.outputs, fake_quantised(model, samples.search))
        within = all(figure >= bound for figure, bound in zip(result.each_db, bounds_db, strict=False))
        # One clipped sample is too little evidence for a range that makes all the others coarser.
        typical = np.mean([output.typical_db for output in result.outputs])
        tried.append(((within, typical - POLICIES[policy]), model, result))
    return max(tried, key=lambda each: each[0])[1:]


class StandIn:
    """For TFLite: every layer's result, and its weights by channel, rounded to their observed range."""

    def __init__(self, graph: Graph, calibration: Batch) -> None:
        self._graph, self._ranges = graph, dict[Node, tuple[float, float]]()
        outputs_of(graph, replace(calibration, loop=None), lambda inputs: run(graph, inputs, self._observe))

    def outputs(self, batch: Batch) -> list[np.ndarray]:
        return outputs_of(self._graph, batch, lambda inputs: run(self._graph, inputs, self._round))

    def score(self, batch: Batch) -> Score:
        return score(batch.outputs, self.outputs(batch))

    def _is_stored(self, node: Node) -> bool:
        fused = isinstance(self._graph.only_user(node), ops.Affine | ops.Clamp) and not isinstance(node, ops.Input)
        computes = isinstance(node, ops.Clamp) or not (selects(node) or isinstance(node, ops.Const))
        return node.dtype == "float32" and computes and not fused

    def _observe(self, node: Node, operands: Sequence[torch.Tensor]) -> torch.Tensor:
        value = apply_to_each(node, operands)
        if self._is_stored(node):
            (low, high), (least, most) = value.nan_to_num(0, 0, 0).aminmax(), self._ranges.get(node, (0.0, 0.0))
            self._ranges[node] = min(float(low), least), max(float(high), most)
        return value

    def _round(self, node: Node, operands: Sequence[torch.Tensor]) -> torch.Tensor:
        layer = node
        if isinstance(node, ops.Weighted):
            rows = node.weight.reshape(len(node.weight), -1)
            step = np.maximum(np.abs(rows).max(1, keepdims=True), 1e-20) / 127
            layer = node.having(weight=(np.rint(rows / step) * step).reshape(node.weight.shape))
        value = apply_to_each(layer, operands)
        return Encoding.covering(*self._ranges[node], 8).fake(value) if node in self._ranges else value


def profile(model: Quantised, batch: Batch) -> dict[Node, LayerAccuracy]:
    """For each tensor that is rounded, where the accuracy stands after it and what its own encoding costs."""
    rows: dict[Node, LayerAccuracy] = {}
    graph = model.graph
    count = min(len(batch), max(2, _PROFILED_VALUES // sum(node.size for node in graph.nodes)))

    def both(node: Node, operands: Sequence[torch.Tensor]) -> torch.Tensor:
        # The float samples and the quantised ones travel as two halves of one batch.
        if isinstance(node, ops.Const):
            return torch.cat([apply_to_each(node, []), quantised_step(model, node, [])]).repeat_interleave(count, 0)
        exact = apply_to_each(node, [operand[:count] for operand in operands])
        rough = quantised_step(model, node, [operand[count:] for operand in operands])
        user = graph.only_user(node)
        while user is not None and isinstance(user, ops.Reshape | ops.Permute | ops.Slice | ops.Tile):
            user = graph.only_user(user)
        is_final = user is None or not isinstance(user, ops.Clamp | ops.MaxPool | ops.Extremum)
        if (
            node in model.encodings
            and is_final
            and (isinstance(node, ops.Clamp | ops.MaxPool | ops.Extremum) or not selects(node))
        ):
            rows[node] = _row(node, exact.nan_to_num(0, 0, 0), rough, model.encodings[node])
        return torch.cat([exact, rough.to(exact.dtype)])

    doubled = [np.concatenate([array, array]) for array in inputs_for(graph, batch.first(count))]
    run(graph, doubled, both)
    return rows


def _row(node: Node, exact: torch.Tensor, rough: torch.Tensor, encoding: Encoding) -> LayerAccuracy:
    signal, own = float(exact.square().sum()), (encoding.fake(exact) - exact).square()
    clipping = float(own[own > (0.51 * encoding.scale) ** 2].sum())

    def ratio(noise: float) -> float:
        return round(float(decibels(signal, noise)), 1)

    origin = node.origin
    return {
        "module": origin.module,
        "source": origin.source,
        "op": origin.op or node.op,
        "sqnr_db": ratio(float((rough - exact).square().sum())),
        "rounding_db": ratio(float(own.sum()) - clipping),
        "clipping_db": ratio(clipping) if clipping else None,
    }
