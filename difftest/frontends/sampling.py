"""The three batches of a model, with the float model's outputs."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from difftest.errors import InputError
from difftest.frontends import counts, given, limits
from difftest.frontends.aten.lift import is_quantised
from difftest.frontends.branches import output_branches
from difftest.frontends.contradictions import contradictions
from difftest.frontends.factories import first_line, reported
from difftest.frontends.labels import for_metric, read_labels
from difftest.frontends.program import Model
from difftest.frontends.sources import Data
from difftest.frontends.synthetic import draw_like
from difftest.ir.origins import operator_name
from difftest.numerics.metric import Metric
from difftest.numerics.samples import Batch, Loop, Samples, joined
from difftest.numerics.slices import find_slices

if TYPE_CHECKING:
    from difftest.models import Pair

T = TypeVar("T")
_SYNTHETIC_SEQUENCES, _SYNTHETIC_STEPS, _FEWEST_SEQUENCES = 24, 32, 8
_FEW_FOR_CALIBRATION = 16
_FEW_INPUT_VALUES = 256
_SYNTHETIC = (
    "The samples are synthetic, drawn like the example inputs. Cycles and memory hold, but the program's ranges fit "
    "these samples and may clip or waste precision on real data. Give --calibration before you ship it."
)


@dataclass(frozen=True)
class Sampled:
    samples: Samples
    warnings: list[str]
    about: dict[str, Any]  # for the record, beside the counts


def sample(model: Model, data: Data, pair: "Pair | None" = None) -> Sampled:
    work, are_real, came_quantised = _work(model), data.calibration is not None, is_quantised(model.program)
    module = model.program.module(check_guards=False)
    if are_real:
        found = _read(model, data)
        inputs, steps, warnings = found.inputs, found.steps, found.warnings
    else:
        steps, warnings = _SYNTHETIC_STEPS if model.states else 1, [_SYNTHETIC] * (pair is None and not came_quantised)
        sizes = counts.for_sequences(work, _SYNTHETIC_SEQUENCES, steps) if model.states else counts.for_synthetic(work)
        inputs = _drawn(model, sum(sizes) * steps, pair)

    def batch_of(rows: np.ndarray, labels: np.ndarray | None = None) -> Batch:
        return _batch(module, model, [array[rows] for array in inputs], steps, None if labels is None else labels[rows])

    available, labels = len(inputs[0]), None
    if are_real:
        labels, notes = _labels(data, found, lambda count: batch_of(np.arange(count)).outputs[0])
        parts = _split(available, work, labels is not None) if steps == 1 else _split_sequences(available, work, steps)
        warnings += notes + _too_few(parts, work)
    else:
        parts = np.split(np.arange(available), np.cumsum(sizes)[:2] * steps)
    batches = [batch_of(part, labels) for part in parts]
    if data.metric is not None:
        _check_metric(data.metric, batches[2])
    seen = joined(batches[0].outputs, batches[1].outputs)
    # A model that averages many values sees nearly the same thing in every sample of noise.
    values = sum(x.size for x in model.examples)
    blind = [not are_real and values > max(_FEW_INPUT_VALUES, 16 * y[0].size) for y in seen]
    samples = Samples(
        batches[0],
        batches[1],
        batches[2],
        slices=find_slices(seen, output_branches(model.program), blind),
        spare=next(iter(batches[3:]), None),
        are_real=are_real,
        metric=data.metric,
        came_quantised=came_quantised,
        first_states=[model.examples[index] for index, _ in model.states],
    )
    about = {
        "steps": steps * bool(model.states),
        "came_quantised": came_quantised,
        "preparation": are_real and found.preparation,
    }
    return Sampled(samples, warnings + _about_outputs(batches[2]), {key: each for key, each in about.items() if each})


def _own(model: Model, values: Sequence[T]) -> list[T]:
    """Those for the inputs that are no state."""
    return [value for index, value in enumerate(values) if index not in dict(model.states)]


def _drawn(model: Model, count: int, pair: "Pair | None") -> list[np.ndarray]:
    if pair is not None:
        return [np.stack(arrays) for arrays in zip(*pair.draw(count), strict=True)]
    rng = np.random.default_rng(0)
    return [draw_like(example, count, rng) for example in _own(model, model.examples)]


def _read(model: Model, data: Data) -> given.Given:
    found, examples, names = None, _own(model, model.examples), _own(model, model.input_names)
    if model.are_states_guessed:  # The samples may be single steps, with the state among them.
        with contextlib.suppress(InputError):
            found = given.read_samples(data, model.examples, model.input_names)
            examples, names = model.examples, model.input_names
    found = found or given.read_samples(data, examples, names, bool(model.states))
    found.warnings += contradictions(found.inputs, examples, names)
    sequences = len(found.inputs[0]) // found.steps
    if model.states and sequences < _FEWEST_SEQUENCES and found.labels is None and data.labels is None:
        # A few long recordings are cut up, so that some can be held out.
        steps = min(found.steps, max(found.steps * sequences // _FEWEST_SEQUENCES, _SYNTHETIC_STEPS))
        rows = np.arange(len(found.inputs[0])).reshape(sequences, -1)[:, : found.steps // steps * steps].ravel()
        return replace(found, inputs=[array[rows] for array in found.inputs], steps=steps)
    return found


def _labels(
    data: Data, found: given.Given, outputs: Callable[[int], np.ndarray]
) -> tuple[np.ndarray | None, list[str]]:
    """With warnings. `outputs` gives the model's first for so many samples."""
    source, count, labels, notes = data.labels or found.labels, len(found.inputs[0]), None, list[str]()
    try:
        if source is not None and data.metric is not None:
            labels = for_metric(source, count, found.steps)
        elif source is not None:
            labels, notes = read_labels(source, count, outputs(1)[0], lambda: outputs(count), found.steps)
    except InputError as error:
        if data.labels is not None or data.needs_answers or data.metric is not None:
            raise
        notes = [f"The labels that came with the samples are left out: {error}."]
    if labels is None and data.needs_answers and data.metric is None:
        raise InputError("--max-loss needs the samples' classes, from --labels or from class folders, or a --metric")
    return labels, notes


def _check_metric(metric: Metric, batch: Batch) -> None:
    with reported(Path(metric.file), f"--metric {metric.function}(outputs, labels)"):
        figure = metric(batch.outputs, batch.labels)
    if not np.isfinite(figure):
        raise InputError(f"--metric gives {figure} for the float model")


def _batch(
    module: torch.nn.Module, model: Model, inputs: list[np.ndarray], steps: int, labels: np.ndarray | None
) -> Batch:
    """The float model runs each sequence from its first state, and so gives each step's state."""
    loop = Loop(model.states, steps) if model.states else None
    if loop is None or len(inputs) == len(model.examples):
        return Batch(inputs, _outputs(module, inputs), labels, loop)
    own, feeds = iter(inputs), dict(model.states)
    inputs = [np.repeat(x[None], len(inputs[0]), 0) if i in feeds else next(own) for i, x in enumerate(model.examples)]
    outputs = Batch(inputs, [], loop=loop).through(partial(_outputs, module))
    later = np.flatnonzero(np.arange(len(inputs[0])) % steps)
    for state, result in model.states:
        inputs[state][later] = outputs[result][later - 1]
    return Batch(inputs, outputs, labels, loop)


def _split_sequences(available: int, work: counts.Work, steps: int) -> list[np.ndarray]:
    rows = np.random.default_rng(0).permutation(np.arange(available).reshape(-1, steps))
    if len(rows) < 3:
        return [rows[0], rows[0], rows[-1]]
    return [part.ravel() for part in np.split(rows, np.cumsum(counts.for_sequences(work, len(rows), steps)))[:3]]


def _split(available: int, work: counts.Work, labelled: bool) -> list[np.ndarray]:
    order = np.random.default_rng(0).permutation(available)  # Data sets are often sorted by class.
    if available < 3:
        return [order[:1], order[:1], order[-1:]]
    return [part for part in np.split(order, np.cumsum(counts.for_given(work, available, labelled)))[:4] if len(part)]


def _too_few(parts: list[np.ndarray], work: counts.Work) -> list[str]:
    calibration, _, evaluation = parts[:3]
    warnings = []
    if len(calibration) < _FEW_FOR_CALIBRATION:
        warnings.append(
            f"Too few samples: {len(calibration)} for calibration. Values beyond the ranges that they show are "
            "clipped, which can cost a network 10 dB or more. Give 100 or more."
        )
    if evaluation[0] in calibration:
        warnings.append("The one sample is also used for evaluation, so the SQNR is better than it will be in use.")
    elif (values := len(evaluation) * work.smallest_output) < counts.STEADY_VALUES // 10:
        warnings.append(f"Only {values} output values are held out, so the SQNR may be off by a few dB.")
    return warnings


def _about_outputs(batch: Batch) -> list[str]:
    warnings = []
    for index, output in enumerate(batch.outputs):
        if len(output) > 1 and (output == output[0]).all():
            warnings.append(f"Output {index} is the same for every sample, so its SQNR says little.")
    return warnings


def _outputs(module: torch.nn.Module, inputs: list[np.ndarray]) -> list[np.ndarray]:
    try:
        with torch.no_grad():
            results = [pytree.tree_leaves(module(*map(torch.tensor, each))) for each in zip(*inputs, strict=True)]
        return [torch.stack(tensors).numpy() for tensors in zip(*results, strict=True)]
    except (RuntimeError, IndexError, TypeError) as error:
        raise InputError(f"the float model fails on its samples: {first_line(error)}") from error


def _work(model: Model) -> counts.Work:
    program: ExportedProgram = model.program
    values = operators = macs = 0
    for node in limits.operators(program):
        name, size = operator_name(node.target), _size(node)
        values, operators = values + size, operators + 1
        if name.startswith(("conv", "linear")) and len(node.all_input_nodes) > 1:
            weight = node.all_input_nodes[1]
            macs += size * _size(weight) // weight.meta["val"].shape[0]
        elif name in limits.RECURRENT:  # unrolled, step by step
            operators += 8 * max(node.all_input_nodes[0].meta["val"].shape[:2]) * len(node.args[2])
    outputs = [_size(node) for node in program.graph.output_node().args[0]]
    inputs = [example.size for example in model.examples]
    boundary = sum(inputs) + sum(outputs)
    return counts.Work(boundary, max(min(inputs), 1), max(min(outputs), 1), values + boundary, operators, macs)


def _size(node: torch.fx.Node) -> int:
    sizes = [leaf.numel() for leaf in pytree.tree_leaves(node.meta.get("val")) if isinstance(leaf, torch.Tensor)]
    return sum(size for size in sizes if isinstance(size, int))
