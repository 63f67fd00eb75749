"""The jobs that load a model, and that hand its PyTorch program to a leg."""

import pkgutil
from typing import Any

import numpy as np
from torch.export import ExportedProgram

from difftest.errors import InputError
from difftest.frontends import digests, factories, program, pytorch
from difftest.frontends.buffers import with_explicit_buffers
from difftest.frontends.model import Model
from difftest.frontends.program import Exported
from difftest.frontends.sampling import Sampled, sample
from difftest.frontends.sources import Data, Factory, FactoryText, Facts, Handle, Loaded, Saved, Source
from difftest.frontends.state import with_paired_state
from difftest.ir import ops
from difftest.ir.node import Origin
from difftest.ir.origins import mark_origins
from difftest.models import Pair
from difftest.numerics.score import top1
from difftest.records.schema import Shapes
from difftest.support import stage

_MOST_HELD = 4
_held: dict[str, ExportedProgram] = {}


def load(source: Source, data: Data) -> Loaded:
    is_own = not isinstance(source, Pair) and not source.is_generated
    try:
        model, handle = _model(source, data)
        model = with_paired_state(model, data.state) if is_own else model
        if model.answer and data.labels and not data.metric:
            raise InputError("top-1 is taken from output 0, which is a state; give --metric to score another output")
        stage.enter("samples")
        sampled = sample(model, data, source if isinstance(source, Pair) else None)
    except InputError as error:
        if not is_own:
            raise RuntimeError(str(error)) from None
        raise InputError(f"{getattr(source, 'argument', None) or source.name}: {error}") from error
    facts = _facts(source, model, sampled, data)
    return Loaded(model.graph, sampled.samples, facts, handle, model.unlifted, model.integer_file)


def _model(source: Source, data: Data) -> tuple[Model, Handle | None]:
    if isinstance(source, Saved) and source.format != "pytorch":
        from difftest.frontends.files import read  # Another toolchain, which loads this module, may lack its libraries.

        return read(source, data), None
    exported = _exported(source)
    model = pytorch.model_of(exported)
    _hold(model.digest, exported.program)
    # A user's factory may give other weights when it is called again, so its program is what travels.
    again = Saved(source.name, program.saved(exported.program)) if isinstance(source, Factory) else source
    return model, Handle(model.digest, again)


def _facts(source: Source, model: Model, sampled: Sampled, data: Data) -> Facts:
    samples, held_out = sampled.samples, sampled.samples.report
    batches = samples.fit, samples.validate, held_out
    return Facts(
        digests.with_samples(model, samples),
        model.operators,
        {
            "calibration": len(samples.fit),
            "search": len(samples.validate),
            "evaluation": len(held_out),
            "synthetic": data.calibration is None,
            **sampled.about,  # type: ignore[typeddict-item]
        },
        None if held_out.labels is None or data.metric else top1(held_out.outputs[0], held_out.labels),
        list(dict.fromkeys([*getattr(source, "warnings", ()), *model.warnings, *sampled.warnings])),
        [i for i in range(len(held_out.outputs)) if not all(np.isfinite(each.outputs[i]).all() for each in batches)],
        _with_kinds(model),
        samples.task,
        held_out.draws,
        is_integer_file=model.integer_file is not None,
        input_names=model.input_names,
        output_names=model.output_names,
    )


def _with_kinds(model: Model) -> dict[Origin, Shapes]:
    """PyTorch and ONNX have one name for every convolution, but the NPU runs a depthwise one quite differently."""
    convolutions = [node for node in model.graph.nodes if isinstance(node, ops.Convolution)]
    depthwise = {node.origin for node in convolutions if node.is_depthwise}
    return {
        origin: {**each, "depthwise": True} if origin in depthwise else each for origin, each in model.shapes.items()
    }


def call(function: str, handle: Handle, *arguments: Any) -> Any:
    """Call "module:name" with the program first."""
    run = pkgutil.resolve_name(function)
    if handle.digest not in _held:
        _hold(handle.digest, program_of(handle.source))
    return run(_held[handle.digest], *arguments)


def program_of(source: Source) -> ExportedProgram:
    return _exported(source).program


def _exported(source: Source) -> Exported:
    stage.enter("export")
    if isinstance(source, Pair):
        exported = program.from_factory(source.torch_model())
    elif isinstance(source, Factory | FactoryText):
        with factories.called(source) as made:
            exported = program.from_factory(made)
    else:
        exported = program.normalised(program.read(source.content))
    mark_origins(exported.program.graph)
    return with_explicit_buffers(exported)


def _hold(digest: str, exported: ExportedProgram) -> None:
    _held[digest] = exported
    if len(_held) > _MOST_HELD:
        del _held[next(iter(_held))]
