"""A quantised graph as the exported program that ExecuTorch's Arm backend expects.

Arithmetic sits between dequantise and quantise operators, as `convert_pt2e` leaves it. Data moves as integers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed
from torch.export import ExportedProgram

from difftest.backends.executorch import patches
from difftest.backends.executorch.custom_ops import GATHER, STANDARDISE, TABLE
from difftest.backends.executorch.to_fx import Writer, as_program
from difftest.backends.stored import byte_zero_points, is_npu_index, is_unsigned, stored_dtype, with_bytes_read_directly
from difftest.backends.sums import with_sums_expanded
from difftest.backends.tied_weights import with_biases_kept
from difftest.backends.transposed import Transposed, as_transposed, is_never_stored
from difftest.ir import ops
from difftest.ir.encoding import Encoding
from difftest.ir.evaluate import apply
from difftest.ir.node import Node
from difftest.ir.windows import even_padding, extent, pool_padding
from difftest.quantise.calibrate import Quantised
from difftest.quantise.tables import entries_of
from difftest.quantise.weights import Filter
from difftest.targets.legality import is_primitive, works_on_codes

aten, quantised_ops = torch.ops.aten, torch.ops.quantized_decomposed
# The mark with which the Arm quantiser tells the partitioner that an operator was quantised.
_FOR_NPU = {"_arm_annotation_info": {"quantized": True}}
_TO_NCHW, _TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
_BYTES, _SIGNED_BYTES = (1.0, 0, 0, 255, torch.uint8), Encoding(1.0, -128, 8)


def export(model: Quantised, own_buffers: bool = False) -> ExportedProgram:
    """With `own_buffers`, firmware supplies a buffer for each output, so no two may be one value."""
    examples = tuple(
        torch.zeros(node.shape, dtype=getattr(torch, stored_dtype(model, node))) for node in model.graph.inputs
    )
    with patches.faster():
        return as_program(_Emitter(with_biases_kept(with_sums_expanded(model))).module(own_buffers), examples)


class _Emitter:
    def __init__(self, model: Quantised) -> None:
        self.model = with_bytes_read_directly(model)
        self.writer = Writer()
        self.values = {node: self.writer.input(index) for index, node in enumerate(model.graph.inputs)}
        for node in filter(is_unsigned, model.graph.inputs):
            with self.writer.origin(node.origin):
                before, after = byte_zero_points(model, self.model, node)
                real = quantised_ops.dequantize_per_tensor.default(self.values[node], 1.0, before, 0, 255, torch.uint8)
                signed = Encoding(1.0, after, self.model.encodings[node].bits)
                self.values[node] = quantised_ops.quantize_per_tensor.default(real, *_arguments(signed))

    def module(self, own_buffers: bool) -> torch.fx.GraphModule:
        graph = self.model.graph
        for node in graph.nodes[len(graph.inputs) :]:
            if is_never_stored(graph, node):
                continue
            on_npu = is_primitive(node) or is_npu_index(node)
            with self.writer.origin(node.origin, **(_FOR_NPU if on_npu else {})):
                self.values[node] = self._on_npu(node) if on_npu else self._on_cpu(node)
        self.writer.share_calls()
        outputs: list[Any] = []
        for node in graph.outputs:
            value = self.values[node]
            is_shared = not node.inputs or any(value is each for each in outputs)
            outputs.append(self._copy(node) if own_buffers and is_shared else value)
        return self.writer.finish(outputs)

    def _copy(self, node: Node) -> Any:
        with self.writer.origin(node.origin, **(_FOR_NPU if node in self.model.encodings else {})):
            return aten.clone.default(self.values[node])

    def _real(self, node: Node, value: Any) -> Any:
        if node not in self.model.encodings:
            return value.long() if is_npu_index(node) else value
        return quantised_ops.dequantize_per_tensor.default(value, *_arguments(self.model.encodings[node]))

    def _stored(self, node: Node, value: Any) -> Any:
        if node not in self.model.encodings:
            return value
        return quantised_ops.quantize_per_tensor.default(value, *_arguments(self.model.encodings[node]))

    def _reals(self, node: Node) -> list[Any]:
        values = [self.values[operand] for operand in node.inputs]
        if len(values) == 2 and values[0] is values[1]:
            # ExecuTorch would give both sides one rescale, which Vela does not fuse. The clone is removed later.
            values[1] = aten.clone.default(values[1])
        return list(map(self._real, node.inputs, values))

    def _on_cpu(self, node: Node) -> Any:
        if isinstance(node, ops.Reshape) and isinstance(index := node.inputs[0], ops.ExtremeIndex):
            # PyTorch's form drops the axis itself, which saves a CPU operator.
            kept = tuple(size for axis, size in enumerate(index.shape) if axis not in index.axes)
            if node.shape == kept and works_on_codes(index):
                return getattr(aten, index.op).default(self.values[index.inputs[0]], index.axes[0])
        if works_on_codes(node):
            return apply(node, [self.values[operand] for operand in node.inputs])
        return self._between_conversions(node)

    def _between_conversions(self, node: Node) -> Any:
        return self._stored(node, apply(node, self._reals(node), self.writer.constant))

    def _on_npu(self, node: Node) -> Any:
        encoding = self.model.encodings.get(node)
        if isinstance(node, ops.Const):
            return self.writer.constant(node.value if encoding is None else encoding.encode(node.value))
        if transposed := as_transposed(self.model, node):
            return self._transposed(node, transposed)
        x = self.values[node.inputs[0]]
        if isinstance(node, ops.Reshape):
            return aten.view_copy.default(x, list(node.shape))
        if isinstance(node, ops.Argmax):
            index = aten.argmax.default(x, node.axes[0])
            return aten.view_copy.default(aten._to_copy.default(index, dtype=torch.int32), list(node.shape))
        assert encoding is not None
        match node:
            case ops.Unsigned():
                real = quantised_ops.dequantize_per_tensor.default(x, *_arguments(_SIGNED_BYTES))
                return quantised_ops.quantize_per_tensor.default(real, *_BYTES)
            case ops.Permute():
                return aten.permute_copy.default(x, list(node.order))
            case ops.Slice():
                return _window(x, node.inputs[0].shape, node.starts, node.shape)
            case ops.Concat():
                return aten.cat.default([self.values[operand] for operand in node.inputs], node.axis)
            case ops.Pad():
                return self._pad(node, x, node.pads, node.value)
            case ops.Flip() | ops.Tile():
                return (
                    aten.flip.default(x, list(node.axes))
                    if isinstance(node, ops.Flip)
                    else aten.repeat.default(x, list(node.repeats))
                )
            case ops.Clamp():
                bounds = tuple(int(encoding.encode(end)) for end in (node.low, node.high))
                saturated = bounds == encoding.codes and not isinstance(node.inputs[0], ops.Input | ops.Reshape)
                return x if saturated else aten.clamp.default(x, *bounds)
            case ops.Conv():
                return self._conv(node, x)
            case ops.Pool() | ops.Resize():
                read = (
                    x if isinstance(node, ops.Resize) else _read_part(node, x, node.inputs[0].shape, node.padding[::2])
                )
                return self._channels_first(node, read, lambda real: _windowed(node, real))
            case ops.Gather():
                indices = aten.view_copy.default(self.values[node.inputs[1]], [1, -1])
                rows = GATHER(aten.view_copy.default(x, [1, *node.inputs[0].shape]), indices)
                return aten.view_copy.default(rows, list(node.shape))
            case ops.Lookup():
                return TABLE(x, self.writer.constant(entries_of(node, self.model.encodings[node.inputs[0]], encoding)))
            case ops.Standardise():
                source = self.model.encodings[node.inputs[0]]
                offset = self.writer.constant(source.encode(node.offset).reshape(*[1] * (node.rank - 1), -1))
                scales = (node.gain.astype(float) * source.scale / encoding.scale).tolist()
                return STANDARDISE(x, offset, scales, encoding.zero_point, encoding.bits)
            case ops.Matmul():
                return self._stored(node, aten.bmm.default(*self._reals(node)))
            case ops.Arithmetic():
                return self._stored(node, getattr(aten, node.op).Tensor(*self._reals(node)))
            case ops.Abs() | ops.Extremum():
                return self._stored(node, getattr(aten, node.op).default(*self._reals(node)))
        return self._between_conversions(node)

    def _pad(self, like: Node, x: Any, pads: Any, value: float) -> Any:
        encoding = self.model.encodings[like]
        finite = (int(encoding.encode(value)) - encoding.zero_point) * encoding.scale
        amounts = [side for pair in reversed(pads) for side in pair]
        return self._stored(like, aten.constant_pad_nd.default(self._real(like, x), amounts, finite))

    def _channels_first(self, node: Node, x: Any, compute: Callable[[Any], Any]) -> Any:
        real = self._real(node.inputs[0], aten.permute_copy.default(x, _TO_NCHW))
        return aten.permute_copy.default(self._stored(node, compute(real)), _TO_NHWC)

    def _conv(self, node: ops.Conv, x: Any) -> Any:
        stored = self.model.filters[node]
        margins, size = list(node.padding[::2]), node.inputs[0].shape
        x = _read_part(node, x, size, margins)
        if any(even_padding(node)[1]):
            ends = np.maximum(np.subtract(extent(node, margins), size[1:3]), 0).tolist()
            x = self._pad(node.inputs[0], x, [(0, 0), *zip(margins, ends, strict=True), (0, 0)], 0.0)
            margins = [0, 0]
        weight, bias = self._dequantised(np.moveaxis(stored.weight, 3, 1), stored.scale, 127), self._bias(node, stored)
        geometry = list(node.stride), margins, list(node.dilation), False, [0, 0], node.groups
        return self._channels_first(node, x, lambda real: aten.convolution.default(real, weight, bias, *geometry))

    def _transposed(self, node: Node, transposed: Transposed) -> Any:
        source, stored, (top, bottom, left, right) = transposed
        weight, bias = (
            self._dequantised(np.moveaxis(stored.weight, 3, 0), stored.scale, 127, 1),
            self._bias(node, stored),
        )
        geometry = [2, 2], [top, left], [1, 1], True, [top - bottom, left - right], 1
        x = self.values[source]
        return self._channels_first(node, x, lambda real: aten.convolution.default(real, weight, bias, *geometry))

    def _bias(self, node: Node, stored: Filter) -> Any:
        scale = stored.scale * np.float32(self.model.encodings[node.inputs[0]].scale)
        return self._dequantised(stored.bias, scale, 2**31 - 1)

    def _dequantised(self, codes: np.ndarray, scale: np.ndarray, peak: int, axis: int = 0) -> Any:
        operands = map(self.writer.constant, (codes, scale, np.zeros(len(scale), np.int64)))
        dtype = getattr(torch, codes.dtype.name)
        return quantised_ops.dequantize_per_channel.default(*operands, axis, -peak, peak, dtype)


def _arguments(encoding: Encoding) -> tuple[Any, ...]:
    return encoding.scale, encoding.zero_point, *encoding.codes, getattr(torch, f"int{encoding.bits}")


def _window(x: Any, shape: Sequence[int], starts: Sequence[int], sizes: Sequence[int]) -> Any:
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        x = aten.slice_copy.Tensor(x, axis, start, start + size) if size < shape[axis] else x
    return x


def _read_part(node: ops.Windowed, x: Any, shape: Sequence[int], margins: Sequence[int]) -> Any:
    """ExecuTorch would cut off what no window reads too, but channels first, between two transposes."""
    return _window(x, shape, [0] * 4, np.minimum(shape, [shape[0], *extent(node, margins), shape[3]]).tolist())


def _windowed(node: ops.Pool | ops.Resize, x: Any) -> Any:
    if isinstance(node, ops.Resize) and node.mode != "nearest":
        return aten.upsample_bilinear2d.vec(x, list(node.shape[1:3]), node.align_corners, None)
    if isinstance(node, ops.Resize):
        return aten.upsample_nearest2d.vec(x, list(node.shape[1:3]), None)
    form = pool_padding(node)
    assert form is not None
    margins, ceil = form
    if isinstance(node, ops.MaxPool):
        return aten.max_pool2d_with_indices.default(x, list(node.kernel), list(node.stride), margins, [1, 1], ceil)[0]
    return aten.avg_pool2d.default(x, list(node.kernel), list(node.stride), margins, ceil, False)
