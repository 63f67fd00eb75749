"""A quantised graph in, a program for TFLite Micro or for no runtime out."""

from functools import cached_property

from difftest.backends.direct import arena, to_c, to_tflite
from difftest.backends.direct.builder import Builder, NoBuiltin, cpu_op, device_dtype
from difftest.backends.direct.builtins import add_on_cpu
from difftest.backends.direct.partition import Part, is_on_cpu, partition, viewed
from difftest.backends.direct.steps import NpuStep, Schedule, Step
from difftest.backends.fused_rescales import compile_fused
from difftest.backends.lowered import Delegate, Lowered
from difftest.backends.stored import is_npu_index
from difftest.backends.streams.editing import NO_EDITS, Edits, finished
from difftest.backends.sums import with_sums_expanded
from difftest.backends.tied_weights import with_biases_kept
from difftest.backends.tosa_writer import TosaWriter
from difftest.formats import c_source
from difftest.ir.node import Node
from difftest.quantise.calibrate import Quantised
from difftest.records.schema import CpuOp, Io, Runtime
from difftest.support import stage
from difftest.targets.target import Target


class Unrunnable(Exception):
    """The runtime cannot run those `named` of the `cpu_ops`. With `has_builtins`, TFLite Micro could."""

    def __init__(self, named: list[CpuOp], cpu_ops: list[CpuOp], has_builtins: bool) -> None:
        super().__init__(", ".join(each["op"] for each in named))
        self.named, self.cpu_ops, self.has_builtins = named, cpu_ops, has_builtins


class Direct:
    """One plan, which Vela compiles once for both runtimes."""

    def __init__(self, model: Quantised, io: Io, target: Target, edits: Edits = NO_EDITS) -> None:
        self._model, self._target, self._edits = with_biases_kept(with_sums_expanded(model)), target, edits
        self._parts = partition(self._model.graph)
        self._io: Io = {
            **io,
            "inputs": [{**each, "dtype": device_dtype(each["dtype"])} for each in io["inputs"]],
            "outputs": [{**each, "dtype": device_dtype(each["dtype"])} for each in io["outputs"]],
        }

    def lower(self, runtime: Runtime) -> Lowered:
        """Raises Unrunnable."""
        stage.enter("lower")
        self._check(runtime)
        schedule, delegates, cpu_ops = self._compiled
        stage.enter("serialise")
        program = c_source.write(to_c.standalone(schedule, self._io)) if runtime == "c" else to_tflite.write(schedule)
        return Lowered(runtime, program, delegates, cpu_ops, self._io)

    def _check(self, runtime: Runtime) -> None:
        """A dry run names every operator in the way, and spares the wait for Vela."""
        builder, missing = Builder(self._model), []
        for part in self._parts:
            for node in part.outputs:
                builder.declare(node)
            for node in filter(is_on_cpu, part.nodes):
                try:
                    add_on_cpu(builder, node)
                except NoBuiltin:
                    missing.append(node)
        if named := (list(filter(is_on_cpu, self._model.graph.nodes)) if runtime == "c" else missing):
            raise Unrunnable(list(map(cpu_op, named)), builder.cpu_ops, has_builtins=not missing)

    @cached_property
    def _compiled(self) -> tuple[Schedule, list[Delegate], list[CpuOp]]:
        graph, builder, delegates = self._model.graph, Builder(self._model), []
        inputs = list(map(builder.stored, graph.inputs))
        for part in self._parts:
            if part.on_npu:
                delegates.append(_on_npu(part, builder, self._target, self._edits))
            else:
                for node in part.nodes:
                    add_on_cpu(builder, node)
        outputs = list(map(builder.stored, graph.outputs))
        schedule = Schedule(inputs, outputs, _needed(builder.steps, set(outputs)))
        return arena.planned(schedule), delegates, builder.cpu_ops


def _on_npu(part: Part, builder: Builder, target: Target, edits: Edits) -> Delegate:
    def has_npu_type(node: Node) -> bool:
        return viewed(node) in builder.model.encodings or is_npu_index(node)

    writer = TosaWriter(builder.model)
    for node in filter(has_npu_type, part.nodes):
        writer.add(node)
    for node in part.outputs:
        if has_npu_type(node):
            writer.add_output(node)
        else:
            source = builder.stored(viewed(node))
            writer.add_copied_output(
                viewed(node), source.size, None if source.value is None else source.value.tobytes()
            )
    tosa = writer.serialised()
    stage.enter("vela")
    graph = builder.model.graph
    ends = [(graph.inputs[fed], graph.outputs[made]) for fed, made in graph.states]
    states = [
        (writer.inputs.index(a), part.outputs.index(b)) for a, b in ends if a in writer.inputs and b in part.outputs
    ]
    result = finished(compile_fused(tosa, target), target, edits, states)
    stage.enter("lower")
    inputs = list(map(builder.stored, writer.inputs))
    builder.steps.append(NpuStep(inputs, list(map(builder.declare, part.outputs)), result.image()))
    return Delegate(tosa, result, writer.origins)


def _needed(steps: list[Step], wanted: set[object]) -> list[Step]:
    kept = []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.outputs):
            wanted.update(step.inputs)
            kept.append(step)
    return kept[::-1]
