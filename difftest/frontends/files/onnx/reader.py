"""The nodes of a .onnx in turn, as a graph. All that depends only on shapes and constants is worked out on the way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from difftest.errors import InputError
from difftest.frontends.aten.rounding import NoEncoding
from difftest.frontends.files.onnx import codes, layers, tensors
from difftest.frontends.files.onnx.call import Call
from difftest.frontends.files.onnx.file import DOMAINS, TYPES, dtype_of, opset_of, parsed
from difftest.frontends.files.reading import FLOAT_DB, Imported, Steps, Unreadable, Witness, naming, place_of
from difftest.frontends.files.sizes import fixed_shapes
from difftest.frontends.limits import check_shape
from difftest.frontends.sources import Data
from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request, Shape
from difftest.quantise.given import rounded

_HANDLERS = layers.HANDLERS | tensors.HANDLERS
_ONLY_ON_CONSTANTS = ("Constant", "ConstantOfShape", "Range", "NonZero", "ReduceProd", "EyeLike", "AffineGrid")
_ONLY_ON_CONSTANTS += ("HannWindow", "HammingWindow", "BlackmanWindow", "MelWeightMatrix")  # type: ignore[assignment]
_ALWAYS_BUILT = ("Shape", "Size", "Identity", "Cast", "CastLike", "Scatter")
_HALF_DB = 25.0
# PyTorch writes negative axes for these in older opsets too. ONNX Runtime takes them, and nothing else changed.
_NEGATIVE_AXES_LATER, _OPSET_OF_NEGATIVE_AXES = ("Unsqueeze", "Squeeze", "Concat", "Split"), 11
_MOST_SHAPE_VALUES = 64


def read_onnx(content: bytes, folder: Path | None, data: Data) -> Imported:
    model = parsed(content, folder)
    try:
        return _Reader(model).read(data)
    except (Unreadable, NoEncoding) as error:
        raise InputError(f"cannot take an input or an output: {error}") from error


class _Reader:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._opset, self._steps = model, opset_of(model), Steps()
        self._values: dict[str, Node] = {}
        self._types: dict[str, int] = {}  # as the file has them
        self._codings: dict[str, codes.Coding] = {}  # of the tensors that hold codes
        self._witnesses: dict[Node, Witness] = {}
        self._readers: dict[str, list[str]] = {}

    def read(self, data: Data) -> Imported:
        main = self._model.graph
        stored = {each.name for each in main.initializer}
        ports = [each for each in main.input if each.name not in stored]
        shapes, warnings = fixed_shapes({str(each.name): _declared(each) for each in ports}, data)
        for port, shape in zip(ports, shapes, strict=True):
            self._types[port.name] = port.type.tensor_type.elem_type
            self._values[port.name] = ops.Input((), shape, dtype=dtype_of(self._types[port.name]))
        outputs = self._walk(main, is_watched=True)
        types = [self._codings[each.name].dtype if each.name in self._codings else "" for each in main.output]
        graph = replace(
            Graph.of([self._values[each.name] for each in ports], outputs),
            wide_outputs=frozenset(at for at, dtype in enumerate(types) if dtype == "int16"),
            unsigned_outputs=frozenset(at for at, dtype in enumerate(types) if dtype == "uint8"),
        )
        witnesses = {node: self._witnesses[node] for node in graph.nodes if node in self._witnesses and node.inputs}
        names = [each.name for each in ports]
        return Imported(
            graph,
            self._model.SerializeToString(),
            list(map(str, names)),
            [str(each.name) for each in main.output],
            self._steps.operators,
            self._steps.shapes,
            warnings,
            witnesses,
            "ONNX Runtime",
            [partial(self._executed, names, [each.key for each in witnesses.values()])],
        )

    def _walk(self, graph: onnx.GraphProto, is_watched: bool = False) -> list[Node]:
        nodes = _needed(graph)
        for node in nodes:
            for name in _read_by(node):
                self._readers.setdefault(name, []).append(node.op_type)
        for output in graph.output:
            self._readers.setdefault(output.name, []).append("")
        for tensor in graph.initializer:
            with naming("the constant", str(tensor.name)):
                check_shape(tensor.dims, "it")
                self._steps.count_weights(int(np.prod(tensor.dims)))
                self._values[tensor.name], self._types[tensor.name] = (
                    _constant(numpy_helper.to_array(tensor)),
                    tensor.data_type,
                )
        for node in nodes:
            self._node(node, is_watched)
        if missing := [each.name for each in graph.output if each.name not in self._values]:
            raise InputError(f"nothing computes its output {missing[0]!r}, so it may be damaged")
        return [self._values[each.name] for each in graph.output]

    def _node(self, node: onnx.NodeProto, is_watched: bool) -> None:
        op, name = str(node.op_type), str(node.name or node.output[0])
        op = op if node.domain in DOMAINS or op in (codes.QUANTISE, codes.DEQUANTISE) else f"{node.domain}.{op}"
        with naming(op, name):
            operands = [self._values[each] if each else None for each in node.input]
        is_constant = all(isinstance(each, ops.Const | None) for each in operands)
        if op == "If" and is_constant:
            return self._branch(node, name, operands[0])
        if op in ("If", "Loop", "Scan"):
            raise InputError(
                f"it has control flow, {place_of(op, name)}, and the NPU runs one fixed sequence; export the model "
                "with its loops unrolled and its branches decided"
            )
        if op not in (*_HANDLERS, codes.QUANTISE, codes.DEQUANTISE) and not (is_constant and op in _ONLY_ON_CONSTANTS):
            raise InputError(f"we do not know the operator {place_of(op, name)}")
        made = self._steps.built(op, name, operands, partial(self._made, node, operands, is_constant))
        for output, result in zip(node.output, made, strict=False):
            self._values[output] = result
            if is_watched and output in self._readers:
                encoding, is_half = result.request.encoding, self._types.get(output) == onnx.TensorProto.FLOAT16
                least_db, step = _HALF_DB if is_half else FLOAT_DB, encoding.scale if encoding else 0.0
                self._witnesses[result] = Witness(output, place_of(op, name), least_db, step)
        if unmade := [each for each in node.output[len(made) :] if each in self._readers]:
            raise InputError(f"cannot take {place_of(op, name)}: its further result {unmade[0]!r} is read")
        return None

    def _branch(self, node: onnx.NodeProto, name: str, condition: Any) -> None:
        with naming("If", name):
            wanted = "then_branch" if condition.value.item() else "else_branch"
            [graph] = [each.g for each in node.attribute if each.name == wanted]
            pairs = list(zip(node.output, graph.output, strict=True))
        for (outer, inner), result in zip(pairs, self._walk(graph), strict=True):
            self._values[outer], self._types[outer] = result, self._types.get(inner.name, 0)

    def _made(self, node: onnx.NodeProto, operands: list[Any], is_constant: bool) -> Any:
        attributes = {each.name: _plain(helper.get_attribute_value(each)) for each in node.attribute}
        wanted = [each in self._readers for each in node.output]
        call = Call(node.op_type, self._opset, operands, attributes, self._inferred(node), wanted)
        if call.name in (codes.QUANTISE, codes.DEQUANTISE):
            return self._converted(node, call, is_constant)
        if is_constant and call.name not in _ALWAYS_BUILT:
            return self._evaluated(node, call)
        if held := [self._codings[each] for each in node.input if each in self._codings]:
            if call.name not in (*codes.ON_CODES, "Shape", "Size") or node.input[0] not in self._codings:
                raise Unreadable("it computes with quantised codes; give the model in float, or in the QDQ form")
            self._codings |= dict.fromkeys(node.output if call.name in codes.ON_CODES else [], held[0])
        return _HANDLERS[call.name](call)

    def _inferred(self, node: onnx.NodeProto) -> list[Shape | None]:
        """It notes the results' types too."""
        given = {name: self._values[name] for name in node.input if name}
        types = {name: helper.make_tensor_type_proto(self._types[name], x.shape) for name, x in given.items()}
        small = {
            name: numpy_helper.from_array(self._as_stored(name), name)
            for name, x in given.items()
            if isinstance(x, ops.Const) and x.size <= _MOST_SHAPE_VALUES
        }
        plain = helper.make_node(node.op_type, node.input, node.output)
        plain.attribute.extend(node.attribute)
        opset = self._opset if node.domain in DOMAINS else onnx.defs.onnx_opset_version()
        if node.op_type in _NEGATIVE_AXES_LATER:
            opset = max(opset, _OPSET_OF_NEGATIVE_AXES)
        schema = onnx.defs.get_schema(node.op_type, opset)
        found = onnx.shape_inference.infer_node_outputs(
            schema, plain, types, small, None, [helper.make_opsetid("", opset)]
        )
        shapes: list[Shape | None] = []
        for name in node.output:
            tensor = found.get(name, onnx.TypeProto()).tensor_type
            self._types[name] = tensor.elem_type
            is_known = tensor.HasField("shape") and all(each.HasField("dim_value") for each in tensor.shape.dim)
            shapes.append(tuple(each.dim_value for each in tensor.shape.dim) if is_known else None)
            check_shape(shapes[-1] or (), "its result")
        return shapes

    def _as_stored(self, name: str) -> np.ndarray:
        x = self._values[name]
        assert isinstance(x, ops.Const)
        return x.value.astype(helper.tensor_dtype_to_np_dtype(self._types[name]))

    def _evaluated(self, node: onnx.NodeProto, call: Call) -> list[Node]:
        if call.name in ("Range", "ConstantOfShape", "Expand", "Tile", "Pad"):
            _ = call.shape  # Its size must be known before it is made.
        given = {name: self._as_stored(name) for name in node.input if name}
        # Given a node alone, the evaluator takes it to be of the newest opset.
        ends = ([onnx.ValueInfoProto(name=name) for name in names if name] for names in (given, node.output))
        evaluator = ReferenceEvaluator(helper.make_graph([node], "folded", *ends), {"": self._opset})
        with np.errstate(all="ignore"):
            return list(map(_constant, evaluator.run(None, given)))

    def _converted(self, node: onnx.NodeProto, call: Call, is_constant: bool) -> Node:
        source, x = node.input[0], call.x
        dtype = helper.tensor_dtype_to_np_dtype(
            self._types[node.output[0] if call.name == codes.QUANTISE else source]
        ).name
        if is_constant:
            return build.const(codes.of_constant(call, dtype))
        coding = codes.coding_of(call, dtype)
        encoding = coding.encoding
        if isinstance(x, ops.Input) and not x.request and set(self._readers.get(source, [])) == {call.name}:
            x.request, x.dtype = Request(bits=encoding.bits, encoding=encoding), "float32"
            if call.name == codes.DEQUANTISE:
                x.unsigned, self._codings[source] = dtype == "uint8", coding
        if call.name == codes.QUANTISE:
            self._codings[node.output[0]] = coding
            return rounded(x, encoding)
        if (held := self._codings.get(source)) == coding:
            return x
        zero = encoding.zero_point + (128 if dtype == "uint8" else 0)
        if held is None:
            return build.binary(ops.Mul, build.binary(ops.Sub, ops.Cast((x,)), zero), encoding.scale)
        shift = (held.encoding.zero_point - encoding.zero_point) * encoding.scale
        return rounded(build.affine(x, encoding.scale / held.encoding.scale, shift), encoding)

    def _executed(self, names: list[str], watched: list[str], inputs: list[np.ndarray]) -> list[dict[Any, np.ndarray]]:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        known = {each.name for each in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in watched if name not in known)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        steps = []
        for sample in zip(*inputs, strict=True):
            results = session.run(watched or None, dict(zip(names, map(self._codes, names, sample), strict=True)))
            steps.append(dict(zip(watched, map(self._real, watched, results), strict=False)))
        return steps

    def _codes(self, name: str, values: np.ndarray) -> np.ndarray:
        if coding := self._codings.get(name):
            values = coding.encoding.encode(values).astype(np.int32) + (128 if coding.dtype == "uint8" else 0)
        return np.asarray(values, helper.tensor_dtype_to_np_dtype(self._types[name]))

    def _real(self, name: str, values: np.ndarray) -> np.ndarray:
        if (coding := self._codings.get(name)) is None:
            return values
        zero = coding.encoding.zero_point + (128 if coding.dtype == "uint8" else 0)
        return (values - np.float32(zero)) * coding.encoding.scale


def _declared(port: onnx.ValueInfoProto) -> list[int | str]:
    if not port.type.tensor_type.HasField("shape"):
        raise Unreadable(f"{port.name!r} is no tensor of a known rank")
    return [each.dim_value if each.dim_value > 0 else str(each.dim_param) for each in port.type.tensor_type.shape.dim]


def _constant(values: np.ndarray) -> Node:
    """Narrow types of ONNX's own become NumPy's."""
    name = np.asarray(values).dtype.name
    return build.const(values, np.float32 if "float" in name else name if name in TYPES else np.int64)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.decode() if isinstance(value, bytes) else value


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (name for inner in attribute.g.node for name in _read_by(inner))
        yield from (each.name for each in attribute.g.output)


def _needed(graph: onnx.GraphProto) -> Sequence[onnx.NodeProto]:
    wanted, kept = {each.name for each in graph.output}, []
    for node in reversed(graph.node):
        if not wanted.isdisjoint(node.output):
            wanted.update(_read_by(node))
            kept.append(node)
    return kept[::-1]
