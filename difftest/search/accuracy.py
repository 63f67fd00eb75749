"""What the search knows about accuracy before a program exists: the fake-quantised graph on the search samples."""

from collections.abc import Sequence

import numpy as np
import torch

from difftest.ir import ops
from difftest.ir.encoding import Encoding
from difftest.ir.evaluate import apply_to_each, run
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.numerics.samples import Batch, Samples, transposed
from difftest.numerics.score import Score, decibels, score
from difftest.quantise.calibrate import Calibration, Quantised
from difftest.quantise.ranges import EXTREMES, Policy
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
    return transposed(batch.inputs, graph.input_permutations)


def as_model_gives(graph: Graph, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return transposed(outputs, [np.argsort(order).tolist() for order in graph.output_permutations])


def fake_quantised(model: Quantised, batch: Batch) -> list[np.ndarray]:
    step = max(_VALUES_AT_ONCE // max(node.size for node in model.graph.nodes), 1)
    parts = [simulate(model, inputs_for(model.graph, batch[at : at + step])) for at in range(0, len(batch), step)]
    return as_model_gives(model.graph, [np.concatenate(arrays) for arrays in zip(*parts, strict=True)])


def keeps_function(graph: Graph, original: Graph, batch: Batch) -> bool:
    """An output that float rounding alone can change, such as the mean of a norm, need only agree as far as that."""
    few = batch.first(2)
    result = score(few.outputs, as_model_gives(graph, run(graph, inputs_for(graph, few))))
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


def ideal_int8(graph: Graph, samples: Samples) -> Score:
    """A stand-in for TFLite: every layer's result, and its weights by channel, rounded to their observed range."""
    encodings: dict[Node, Encoding] = {}

    def is_stored(node: Node) -> bool:
        user = graph.only_user(node)
        fused = user is not None and isinstance(user, ops.Affine | ops.Clamp) and not isinstance(node, ops.Input)
        return (
            node.dtype == "float32"
            and not isinstance(node, ops.Const)
            and not fused
            and (isinstance(node, ops.Clamp) or not selects(node))
        )

    def observe(node: Node, operands: Sequence[torch.Tensor]) -> torch.Tensor:
        value = apply_to_each(node, operands)
        if is_stored(node):
            low, high = value.nan_to_num(0, 0, 0).aminmax()
            encodings[node] = Encoding.covering(float(low), float(high), 8)
        return value

    def round_off(node: Node, operands: Sequence[torch.Tensor]) -> torch.Tensor:
        layer = node
        if isinstance(node, ops.Weighted):
            rows = node.weight.reshape(len(node.weight), -1)
            step = np.maximum(np.abs(rows).max(1, keepdims=True), 1e-20) / 127
            layer = node.having(weight=(np.rint(rows / step) * step).reshape(node.weight.shape))
        value = apply_to_each(layer, operands)
        return encodings[node].fake(value) if node in encodings else value

    run(graph, inputs_for(graph, samples.calibration), observe)
    return score(
        samples.search.outputs, as_model_gives(graph, run(graph, inputs_for(graph, samples.search), round_off))
    )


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
