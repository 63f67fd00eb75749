"""The three batches of a model, with the float model's outputs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from difftest.errors import InputError
from difftest.frontends import counts, given, limits
from difftest.frontends.branches import output_branches
from difftest.frontends.contradictions import contradictions
from difftest.frontends.factories import first_line
from difftest.frontends.labels import read_labels
from difftest.frontends.program import Model
from difftest.frontends.sources import Data
from difftest.frontends.synthetic import draw_like
from difftest.ir.origins import operator_name
from difftest.numerics.samples import Batch, Samples
from difftest.numerics.slices import find_slices

if TYPE_CHECKING:
    from difftest.models import Pair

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


def sample(model: Model, data: Data, pair: "Pair | None" = None) -> Sampled:
    work, warnings, labels = _work(model), [], None
    module = model.program.module(check_guards=False)
    if data.calibration is None:
        sizes = counts.for_synthetic(work)
        if pair is not None:
            inputs = [np.stack(arrays) for arrays in zip(*pair.draw(sum(sizes)), strict=True)]
        else:
            rng = np.random.default_rng(0)
            inputs = [draw_like(example, sum(sizes), rng) for example in model.examples]
            warnings.append(_SYNTHETIC)
        parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:2])
    else:
        inputs = given.read_samples(data.calibration, model.examples, model.input_names)
        available = len(inputs[0])
        if data.labels is not None:
            first = _outputs(module, [x[:1] for x in inputs])[0][0]
            labels, warnings = read_labels(data.labels, available, first, lambda: _outputs(module, inputs)[0])
        parts = _split(available, work, labels is not None)
        warnings += _too_few(parts, work) + contradictions(inputs, model.examples, model.input_names)

    state = [tensor.clone() for tensor in module.buffers()]
    batches = []
    for part in parts:
        chosen = [array[part] for array in inputs]
        batches.append(Batch(chosen, _outputs(module, chosen), None if labels is None else labels[part]))
    if not all(torch.allclose(a, b, 0, 0, equal_nan=True) for a, b in zip(state, module.buffers(), strict=True)):
        raise InputError("the model changes its buffers as it runs; take that state as an input and return it")
    seen = [np.concatenate(arrays) for arrays in zip(batches[0].outputs, batches[1].outputs, strict=True)]
    # A model that averages many values sees nearly the same thing in every sample of noise.
    values, are_real = sum(x.size for x in model.examples), data.calibration is not None
    blind = [not are_real and values > max(_FEW_INPUT_VALUES, 16 * y[0].size) for y in seen]
    slices = find_slices(seen, output_branches(model.program), blind)
    samples = Samples(batches[0], batches[1], batches[2], slices, next(iter(batches[3:]), None), are_real, data.metric)
    return Sampled(samples, warnings + _about_outputs(batches[2]))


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
