"""The three batches of a model, with the float model's outputs."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from difftest.errors import InputError
from difftest.frontends import counts, given, metric_check, roles
from difftest.frontends.branches import output_branches
from difftest.frontends.contradictions import beyond_range, contradictions
from difftest.frontends.growth import growing_states
from difftest.frontends.labels import Labels, at_chance, for_metric, read_labels
from difftest.frontends.model import Model
from difftest.frontends.roles import Roles
from difftest.frontends.sources import Data
from difftest.frontends.synthetic import count_of_places, draw_like, draw_within
from difftest.ir.node import Node
from difftest.numerics.loop import Loop
from difftest.numerics.metric import Task
from difftest.numerics.samples import Batch, Fit, Report, Samples, Validate, joined
from difftest.numerics.slices import find_slices
from difftest.quantise.given import has_all_ranges

if TYPE_CHECKING:
    from difftest.models import Pair

T = TypeVar("T")
_SYNTHETIC_SEQUENCES, _BOUNDED_SEQUENCES, _SYNTHETIC_STEPS = 24, 72, 32
_FEW_FOR_CALIBRATION = 16
_FEW_INPUT_VALUES = 256
_SYNTHETIC = (
    "The samples are synthetic, drawn like the example inputs. Cycles and memory hold, but the program's ranges fit "
    "these samples and may clip or waste precision on real data. Give --calibration before you ship it."
)
_UNLIKE_ANY = (
    "The samples are synthetic, and the file says nothing of its inputs' range. Cycles and memory hold, but the "
    "program's ranges fit these samples and will not suit real data. Give --calibration before you ship it."
)


@dataclass(frozen=True)
class Sampled:
    samples: Samples
    warnings: list[str]
    about: dict[str, Any]  # for the record, beside the counts


def sample(model: Model, data: Data, pair: "Pair | None" = None) -> Sampled:
    work, are_real = counts.work_of(model.graph), data.calibration is not None
    came_quantised = model.graph.came_quantised
    needs_no_samples = came_quantised and (model.has_examples or has_all_ranges(model.graph))
    if are_real:
        found = _read(model, data)
        labels, notes, follow_the_model = _labels(
            data, found, lambda rows: _batch(model, found.inputs, [rows]).outputs[0]
        )
        sequences = roles.distinct(found.inputs, found.lengths)
        shares = roles.shared_out(sequences, work, labels is not None, data.is_bounded)
        warnings = [*found.warnings, *notes, *_repeats(len(found.lengths), len(sequences)), *_too_few(shares, work)]
        used = np.concatenate([*shares.fit, *shares.validate, *shares.report])
        unused = 0 if shares.recording is not None else len(np.setdiff1d(np.concatenate(sequences), used))
    else:
        found, shares = _synthetic(model, work, data.is_bounded, needs_no_samples, pair)
        labels, warnings, follow_the_model, unused = None, [], False, 0
        if pair is None and not needs_no_samples:
            warnings.append(_SYNTHETIC if model.has_examples else _UNLIKE_ANY)
    batch_of = partial(_batch, model, found.inputs, labels=labels)
    validate, report = Validate(batch_of(shares.validate)), Report(batch_of(shares.report))
    whole_sequences = shares.fit if shares.recording is None else [shares.recording]
    whole, longest = batch_of(whole_sequences), whole_sequences[0]
    fit = Fit(whole if shares.recording is None else _stretches(whole, shares.fit, shares.recording[0]))
    seen = joined(fit.outputs, validate.outputs)
    # A model that averages many values sees nearly the same thing in every sample of noise.
    values = sum(x.size for x in model.examples)
    blind = [not are_real and values > max(_FEW_INPUT_VALUES, 16 * y[0].size) for y in seen]
    slices = find_slices(seen, output_branches(model.graph), blind, [result for _, result in model.states])
    task = None if labels is None else Task()
    if report.labels is not None and data.metric is None:
        warnings += at_chance(report.outputs[0], report.labels)
    if data.metric is not None:
        task, fault = metric_check.checked(data.metric, [fit, validate], report, slices)
        if fault and data.needs_answers:
            raise InputError(fault)
        if fault:
            warnings.append(f"{fault}.")
    first_states = [model.examples[index] for index, _ in model.states]
    about = {
        "steps": max(found.lengths) if model.states else None,
        "growing_states": growing_states(whole, batch_of([np.tile(longest, 2)])) if len(longest) > 1 else None,
        "came_quantised": needs_no_samples,
        "preparation": found.preparation,
        "hidden_files": found.hidden_files,
        "unused": unused,
        "labels_follow_model": follow_the_model,
    }
    return Sampled(
        Samples(fit, validate, report, slices, task, are_real, came_quantised, first_states),
        warnings + _about_outputs(report),
        {key: each for key, each in about.items() if each},
    )


def _synthetic(
    model: Model, work: counts.Work, is_bounded: bool, is_final: bool, pair: "Pair | None"
) -> tuple[given.Given, Roles]:
    steps, sizes = 1, counts.for_synthetic(work, is_bounded, is_final)
    if model.states:
        available = _BOUNDED_SEQUENCES if is_bounded else _SYNTHETIC_SEQUENCES
        steps, sizes = _SYNTHETIC_STEPS, counts.for_sequences(work, available, _SYNTHETIC_STEPS, is_bounded)
    fit, validate, report = np.split(np.arange(sum(sizes) * steps).reshape(-1, steps), np.cumsum(sizes)[:2])
    drawn = given.Given(_drawn(model, sum(sizes) * steps, pair), [steps] * sum(sizes))
    return drawn, Roles(list(fit), list(validate), list(report))


def _own(model: Model, values: Sequence[T]) -> list[T]:
    """Those for the inputs that are no state."""
    return [value for index, value in enumerate(values) if index not in dict(model.states)]


def _drawn(model: Model, count: int, pair: "Pair | None") -> list[np.ndarray]:
    if pair is not None:
        return [np.stack(arrays) for arrays in zip(*pair.draw(count), strict=True)]
    rng = np.random.default_rng(0)

    def draw(node: Node, example: np.ndarray) -> np.ndarray:
        if "int" in node.dtype and (places := count_of_places(node, model.graph)) > 1:
            return rng.integers(places, size=(count, *example.shape)).astype(example.dtype)
        return draw_like(example, count, rng) if model.has_examples else draw_within(node, count, rng)

    return list(map(draw, _own(model, model.graph.inputs), _own(model, model.examples)))


def _read(model: Model, data: Data) -> given.Given:
    ports = [
        given.Port(name.lower(), example, None if model.has_examples else given.codes_of(node))
        for name, example, node in zip(model.input_names, model.examples, model.graph.inputs, strict=True)
    ]
    found = None
    if model.are_states_guessed:  # The samples may be single steps, with the state among them.
        with contextlib.suppress(InputError):
            found = given.read_samples(data, ports)
    if found is None:
        ports = _own(model, ports)
        found = given.read_samples(data, ports, bool(model.states))
    if model.has_examples:
        found.warnings += contradictions(found.inputs, [each.example for each in ports], [each.name for each in ports])
    else:
        found.warnings += filter(None, map(beyond_range, found.inputs, ports))
    return found


def _labels(data: Data, found: given.Given, outputs: Callable[[np.ndarray], np.ndarray]) -> Labels:
    """`outputs` gives the model's first for some rows."""
    source, labels = data.labels or found.labels, Labels(None, [])
    try:
        if source is not None and data.metric is not None:
            labels = for_metric(source, found.lengths, found.origins, data.classes)
        elif source is not None:
            sequences = np.split(np.arange(sum(found.lengths)), np.cumsum(found.lengths)[:-1])
            first, every = outputs(np.arange(1))[0], lambda: np.concatenate(list(map(outputs, sequences)))
            labels = read_labels(source, found.lengths, first, every, found.origins, data.classes)
    except InputError as error:
        if data.labels is not None or data.needs_answers or data.metric is not None or data.classes:
            raise
        labels = Labels(None, [f"The labels that came with the samples are left out: {error}."])
    if labels.values is None and data.classes:
        raise InputError("--classes goes with labels, but there is no --labels, and no folder has a class's name")
    if labels.values is None and data.needs_answers and data.metric is None:
        why = "".join(f". {each.removesuffix('.')}" for each in found.warnings if "no labels" in each)
        raise InputError(
            f"--max-loss needs the samples' classes, from --labels or from class folders, or a --metric{why}"
        )
    return labels


def _batch(
    model: Model,
    available: list[np.ndarray],
    sequences: roles.Sequences,
    labels: np.ndarray | None = None,
) -> Batch:
    """The float model runs each sequence from its first state, and so gives each step's state."""
    rows = np.concatenate(sequences)
    inputs, labels = [array[rows] for array in available], None if labels is None else labels[rows]
    loop = Loop.of(model.states, list(map(len, sequences)), model.answer) if model.states else None
    if loop is None or len(inputs) == len(model.examples):
        return Batch(inputs, model.run(inputs), labels, loop)
    own, feeds = iter(inputs), dict(model.states)
    inputs = [np.repeat(x[None], len(rows), 0) if i in feeds else next(own) for i, x in enumerate(model.examples)]
    outputs = Batch(inputs, [], loop=loop).through(model.run)
    later = np.flatnonzero(loop.steps)
    for state, result in model.states:
        inputs[state][later] = outputs[result][later - 1]
    return Batch(inputs, outputs, labels, loop)


def _stretches(recording: Batch, stretches: roles.Sequences, first_row: int) -> Batch:
    """Each starts in the state that the whole recording has reached there."""
    assert recording.loop is not None
    loop = Loop.of(recording.loop.pairs, list(map(len, stretches)), recording.loop.answer)
    return replace(recording[np.concatenate(stretches) - first_row], loop=loop)


def _repeats(given_count: int, distinct_count: int) -> list[str]:
    if given_count == distinct_count:
        return []
    return [f"Only {distinct_count:,} of the {given_count:,} samples differ, so the repeats are left out."]


def _too_few(shares: Roles, work: counts.Work) -> list[str]:
    fit, report = np.concatenate(shares.fit), np.unique(np.concatenate(shares.report))
    warnings = []
    if len(fit) < _FEW_FOR_CALIBRATION:
        warnings.append(
            f"Too few samples: {len(fit)} for calibration. Values beyond the ranges that they show are "
            "clipped, which can cost a network 10 dB or more. Give 100 or more."
        )
    if report[0] in fit:
        warnings.append("The one sample is also used for evaluation, so the SQNR is better than it will be in use.")
    elif (values := len(report) * work.smallest_output) < counts.STEADY_VALUES // 10:
        warnings.append(f"Only {values} output values are held out, so the SQNR may be off by a few dB.")
    return warnings


def _about_outputs(batch: Batch) -> list[str]:
    warnings = []
    for index, output in enumerate(batch.outputs):
        if len(output) > 1 and (output == output[0]).all():
            warnings.append(f"Output {index} is the same for every sample, so its SQNR says little.")
    return warnings
