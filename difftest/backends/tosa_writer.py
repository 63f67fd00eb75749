"""Operators of a quantised graph as TOSA, in the forms that Vela fuses and with ExecuTorch's arithmetic to the bit."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tosa_serializer as ts

from difftest.backends.fused_rescales import BIAS_PREFIX
from difftest.backends.stored import byte_zero_points, with_bytes_read_directly
from difftest.backends.transposed import Transposed, as_transposed, is_never_stored
from difftest.ir import ops
from difftest.ir.node import Node, Origin
from difftest.ir.resize_steps import steps_of
from difftest.ir.windows import extent
from difftest.quantise.calibrate import Quantised
from difftest.quantise.tables import entries_of

_TYPES = {8: ts.DType.INT8, 16: ts.DType.INT16, 32: ts.DType.INT32, 48: ts.DType.INT48}
_PROPAGATE = ts.NanPropagationMode.PROPAGATE
_LONGEST_SHIFT = 62


class TosaWriter:
    """It writes one graph. Operands that were not added become its `inputs`, in the order in which they are read."""

    def __init__(self, model: Quantised) -> None:
        self._given, self.model = model, with_bytes_read_directly(model)
        self.inputs: list[Node] = []
        self.origins: dict[str, Origin] = {}  # by TOSA tensor
        self._tosa = ts.TosaSerializer("", targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False)
        self._block = self._tosa.currRegion.currBasicBlock
        self._names: dict[Node, str] = {}
        self._shared: dict[object, str] = {}
        self._outputs: set[str] = set()
        self._origin, self._count = Origin(), 0

    def add(self, node: Node) -> None:
        self._origin = node.origin
        if (transposed := as_transposed(self.model, node)) is None:
            self._names[node] = self._node(node, [self._operand(operand) for operand in node.inputs])
        elif not is_never_stored(self.model.graph, node):
            self._names[node] = self._transposed(node, transposed)

    def add_output(self, node: Node) -> None:
        """Vela wants each output to have an operator of its own."""
        self._origin = node.origin
        name = self._operand(node)
        if name not in self.origins or name in self._outputs:
            name = self._op("IDENTITY", [name], node.shape, self._bits(node))
        self._outputs.add(name)
        self._block.addOutput(name)

    def add_copied_output(self, node: Node, size: int, content: bytes | None) -> None:
        """Of an input, or else a constant, whose type the NPU does not have."""
        if content is not None:
            self._names[node] = self._const(np.frombuffer(content, np.int8), 8)
        elif node not in self._names:
            self._names[node] = self._input(node, [size], 8)
        self._block.addOutput(self._op("IDENTITY", [self._names[node]], [size], 8))

    def serialised(self) -> bytes:
        return bytes(self._tosa.serialize())

    # The numbers, which a sketch makes up.

    def _zero_point(self, node: Node) -> int:
        return self.model.encodings[node].zero_point

    def _scale(self, node: Node) -> float:
        return self.model.encodings[node].scale

    def _code(self, like: Node, value: float) -> int:
        return int(self.model.encodings[like].encode(value))

    def _constant(self, node: ops.Const) -> str:
        return self._once(self.model.encodings[node].encode(node.value), self._bits(node))

    def _table(self, node: Node) -> str:
        encodings = self.model.encodings
        return self._once(entries_of(node, encodings[node.inputs[0]], encodings[node]), self._bits(node))

    def _filter(self, node: ops.Conv, weight: np.ndarray, total: int) -> list[str]:
        return [self._weights(node, weight), self._once(self.model.filters[node].bias, total)]

    def _channel_scales(self, node: ops.Conv | ops.Standardise) -> Sequence[float]:
        gains = node.gain if isinstance(node, ops.Standardise) else self.model.filters[node].scale
        return (gains.astype(float) * self._scale(node.inputs[0]) / self._scale(node)).tolist()

    def _offsets(self, node: ops.Standardise) -> np.ndarray:
        return self.model.encodings[node.inputs[0]].encode(node.offset)

    def _scales_around(self, node: Node) -> tuple[Sequence[float], float]:
        """Into 32 bits for each operand, and out of them for the result."""
        scales = [self._scale(operand) for operand in node.inputs]
        if isinstance(node, ops.Mul | ops.Matmul):
            return [1.0, 1.0], math.prod(scales) / self._scale(node)
        if not isinstance(node, ops.Add | ops.Sub):
            common = min(scales)
        elif scales[0] == scales[1]:
            common = scales[0] / 2**11  # Vela fuses such a sum only if its multiplier fits 16 bits.
        else:
            common = 2 * max(scales) / 2 ** (20 if self._bits(node.inputs[0]) == 8 else 15)
        return [scale / common for scale in scales], common / self._scale(node)

    def _clamp_codes(self, node: ops.Clamp) -> tuple[int, int] | None:
        """None where saturation does the clamp's work."""
        codes = self._code(node, node.low), self._code(node, node.high)
        is_idle = codes == self.model.encodings[node].codes and not isinstance(node.inputs[0], ops.Input | ops.Reshape)
        return None if is_idle else codes

    def _signed(self, node: ops.Input, name: str) -> str:
        before, after = byte_zero_points(self._given, self.model, node)
        as_signed = int(np.uint8(before).view(np.int8))  # TOSA has no unsigned constants.
        return self._rescale(name, node.shape, (8, as_signed), (self._bits(node), after), [1.0], unsigned=(True, False))

    # The structure.

    def _bits(self, node: Node) -> int:
        if node.dtype != "float32":
            return 32
        return self.model.encodings[node].bits if node in self.model.encodings else 8

    def _stored(self, node: Node) -> tuple[int, int]:
        return self._bits(node), self._zero_point(node)

    def _name(self) -> str:
        self._count += 1
        return f"t{self._count}"

    def _input(self, node: Node, shape: Sequence[int], bits: int) -> str:
        inputs = self.model.graph.inputs
        name = f"input{inputs.index(node)}" if node in inputs else self._name()
        self._block.addTensor(name, list(shape), _TYPES[bits])
        self._block.addInput(name)
        self.inputs.append(node)
        return name

    def _operand(self, node: Node) -> str:
        if isinstance(node, ops.Const):
            return self._constant(node)
        if node not in self._names:
            if isinstance(node, ops.Input) and node.unsigned:
                self._names[node] = self._signed(node, self._input(node, node.shape, 8))
            else:
                self._names[node] = self._input(node, node.shape, self._bits(node))
        return self._names[node]

    def _const(self, values: Any, bits: int, prefix: str = "") -> str:
        array = np.asarray(values, np.int64 if bits == 48 else f"int{bits}")
        return self._tosa.addConst(list(array.shape), _TYPES[bits], array.reshape(-1), prefix + self._name()).name

    def _weights(self, node: ops.Conv, weight: np.ndarray) -> str:
        """Vela rearranges a depthwise filter with a multiplier in place, so no other kind of layer may share it."""
        return self._once(weight, 8, node.is_depthwise)

    def _once(self, values: Any, bits: int, kind: object = False) -> str:
        """Equal constants are stored once, and Vela then schedules their readers differently."""
        array = np.asarray(values)
        if (key := (array.shape, array.tobytes(), bits, kind)) not in self._shared:
            self._shared[key] = self._const(array, bits)
        return self._shared[key]

    def _sizes(self, values: Sequence[int]) -> str:
        return self._tosa.addConst([len(values)], ts.DType.SHAPE, list(values), self._name()).name

    def _op(self, op: str, inputs: list[str], shape: Sequence[int], bits: int, method: str = "", **fields: Any) -> str:
        name, attribute = self._name(), ts.TosaSerializerAttribute()
        getattr(attribute, f"{method or op.title()}Attribute")(**fields)
        self._block.addTensor(name, list(shape), _TYPES[bits])
        self._tosa.addOperator(getattr(ts.Op, op), inputs, [name], attribute)
        self.origins[name] = self._origin
        return name

    def _zero(self, node: Node) -> str:
        return self._once([self._zero_point(node)], self._bits(node))

    def _rescale(
        self,
        x: str,
        shape: Sequence[int],
        source: tuple[int, int],
        result: tuple[int, int],
        scales: Sequence[float],
        unsigned: tuple[bool, bool] = (False, False),
    ) -> str:
        """`source` and `result` are each a width and a zero point."""
        precision = 15 if source[0] == 48 else 31
        multipliers, shifts = _fixed_point(scales, precision)
        operands = [x, self._const(multipliers, precision + 1), self._const(shifts, 8)]
        operands += [self._once([zero_point], bits) for bits, zero_point in (source, result)]
        fields = {
            "scale32": precision == 31,
            "per_channel": len(scales) > 1,
            "rounding_mode": ts.RoundingMode.SINGLE_ROUND,
        }
        return self._op(
            "RESCALE", operands, shape, result[0], **fields, input_unsigned=unsigned[0], output_unsigned=unsigned[1]
        )

    def _node(self, node: Node, inputs: list[str]) -> str:
        bits, x, shape = self._bits(node), inputs[0], node.shape
        if isinstance(node, ops.Lookup):
            looked_up = self._op("TABLE", [x, self._table(node)], shape, 8 if bits == 8 else 32)
            return looked_up if bits == 8 else self._rescale(looked_up, shape, (32, 0), (16, 0), [2.0**-7])
        match node:
            case ops.Conv():
                return self._conv(node, x)
            case ops.Pool():
                return self._pool(node, x)
            case ops.Unsigned():
                return self._rescale(x, shape, (8, -128), (8, 0), [1.0], unsigned=(False, True))
            case ops.Reshape():
                return self._op("RESHAPE", [x, self._sizes(shape)], shape, bits)
            case ops.Permute():
                return self._op("TRANSPOSE", inputs, shape, bits, perms=list(node.order))
            case ops.Slice():
                return self._op("SLICE", [x, self._sizes(node.starts), self._sizes(shape)], shape, bits)
            case ops.Concat():
                return self._op("CONCAT", inputs, shape, bits, axis=node.axis)
            case ops.Pad():
                amounts = self._sizes([side for pair in node.pads for side in pair])
                return self._op("PAD", [x, amounts, self._once([self._code(node, node.value)], bits)], shape, bits)
            case ops.Flip():
                return self._op("REVERSE", inputs, shape, bits, axis=node.axes[0])
            case ops.Tile():
                return self._op("TILE", [x, self._sizes(node.repeats)], shape, bits)
            case ops.Clamp():
                if (codes := self._clamp_codes(node)) is None:
                    return x
                low, high = (list(np.array([end], f"int{bits}").tobytes()) for end in codes)
                return self._op("CLAMP", inputs, shape, bits, min_val=low, max_val=high, nan_mode=_PROPAGATE)
            case ops.Resize():
                return self._resize(node, x)
            case ops.Gather():
                return self._gather(node, *inputs)
            case ops.Standardise():
                offsets = self._const(self._offsets(node).reshape(*[1] * (node.rank - 1), -1), 32)
                centred = self._op("SUB", [x, offsets], shape, 32)
                return self._rescale(centred, shape, (32, 0), self._stored(node), self._channel_scales(node))
            case ops.Matmul():
                product = self._op("MATMUL", [*inputs, *map(self._zero, node.inputs)], shape, 32, "MatMul")
                return self._rescale(product, shape, (32, 0), self._stored(node), [self._scales_around(node)[1]])
            case ops.Argmax():
                [axis] = node.axes
                kept = shape[:axis] + shape[axis + 1 :]
                index = self._op("ARGMAX", inputs, kept, 32, "ArgMax", axis=axis, nan_mode=_PROPAGATE)
                return self._op("RESHAPE", [index, self._sizes(shape)], shape, 32)
        return self._elementwise(node, inputs)

    def _elementwise(self, node: Node, inputs: list[str]) -> str:
        scales, last = self._scales_around(node)
        operands = [
            self._rescale(name, operand.shape, self._stored(operand), (32, 0), [scale])
            for name, operand, scale in zip(inputs, node.inputs, scales, strict=True)
        ]
        if isinstance(node, ops.Mul):
            operands.append(self._const([0], 8))  # its shift
        fields: dict[str, Any] = {"nan_mode": _PROPAGATE} if isinstance(node, ops.Extremum) else {}
        result = self._op(node.op.upper(), operands, node.shape, 32, **fields)
        return self._rescale(result, node.shape, (32, 0), self._stored(node), [last])

    def _resize(self, node: ops.Resize, x: str) -> str:
        bits, rows, columns = self._bits(node), steps_of(node, 1), steps_of(node, 2)
        sizes = [*rows[:2], *columns[:2]], [rows.offset, columns.offset], [rows.border, columns.border]
        operands, total = [x, *map(self._sizes, sizes)], 32 if bits == 8 else 48
        if node.mode == "nearest":
            return self._op("RESIZE", operands, node.shape, bits, mode=ts.ResizeMode.NEAREST)
        blended = self._op("RESIZE", operands, node.shape, total, mode=ts.ResizeMode.BILINEAR)
        return self._rescale(blended, node.shape, (total, 0), (bits, 0), [1 / (rows.unit * columns.unit)])

    def _gather(self, node: ops.Gather, x: str, indices: str) -> str:
        def reshaped(name: str, shape: Sequence[int], bits: int) -> str:
            return self._op("RESHAPE", [name, self._sizes(shape)], shape, bits)

        bits, (rows, depth), count = self._bits(node), node.inputs[0].shape, node.inputs[1].size
        operands = [reshaped(x, (1, rows, depth), bits), reshaped(indices, (1, count), 32)]
        return reshaped(self._op("GATHER", operands, (1, count, depth), bits), node.shape, bits)

    def _fitted(self, node: ops.Windowed, x: str) -> tuple[str, list[int]]:
        """TOSA wants the last window to end exactly where the padded input does."""
        margins, size = node.padding[::2], node.inputs[0].shape
        used, padding = list(size), []
        for axis, end in enumerate(extent(node, margins)):
            padding += [margins[axis], max(end - size[1 + axis], 0)]
            used[1 + axis] = min(end, size[1 + axis])
        if used != list(size):
            x = self._op("SLICE", [x, self._sizes([0] * 4), self._sizes(used)], used, self._bits(node.inputs[0]))
        return x, padding

    def _pool(self, node: ops.Pool, x: str) -> str:
        bits = self._bits(node)
        x, padding = self._fitted(node, x)
        fields = {"kernel": list(node.kernel), "stride": list(node.stride), "pad": padding}
        if isinstance(node, ops.MaxPool):
            return self._op("MAX_POOL2D", [x], node.shape, bits, "MaxPool2d", **fields, nan_mode=_PROPAGATE)
        # Both sides share an encoding, so the zero point only decides how ties round. ExecuTorch happens to encode it.
        zero = self._once([self._code(node, self._zero_point(node))], bits)
        operands = [x, zero, zero]
        return self._op("AVG_POOL2D", operands, node.shape, bits, "AvgPool2d", **fields, acc_type=ts.DType.INT32)

    def _conv(self, node: ops.Conv, x: str) -> str:
        [source], stored = node.inputs, self.model.filters[node]
        weight = (stored.weight + stored.zero_point).astype(np.int8)
        total = 32 if self._bits(source) == 8 else 48
        x, padding = self._fitted(node, x)
        op, method = "CONV2D", "Conv2d"
        if node.is_depthwise:
            op, method = "DEPTHWISE_CONV2D", "DepthwiseConv2d"
            weight = weight[..., 0].transpose(1, 2, 0).reshape(*weight.shape[1:3], source.shape[3], -1)
        operands = [x, *self._filter(node, weight, total), self._zero(source), self._const([stored.zero_point], 8)]
        fields = {"pad": padding, "stride": list(node.stride), "dilation": list(node.dilation), "local_bound": False}
        summed = self._op(op, operands, node.shape, total, method, **fields, acc_type=_TYPES[total])
        return self._rescale(summed, node.shape, (total, 0), self._stored(node), self._channel_scales(node))

    def _transposed(self, node: Node, transposed: Transposed) -> str:
        source, stored, crops = transposed
        x, total = self._operand(source), 32 if self._bits(source) == 8 else 48
        constants = self._once(stored.weight + stored.zero_point, 8), self._const(stored.bias, total, BIAS_PREFIX)
        operands = [x, *constants, self._zero(source), self._const([stored.zero_point], 8)]
        fields = {
            "out_pad": [-crop for crop in crops],
            "stride": [2, 2],
            "local_bound": False,
            "acc_type": _TYPES[total],
        }
        summed = self._op("TRANSPOSE_CONV2D", operands, node.shape, total, "TransposeConv2d", **fields)
        scales = self._channel_scales(node) if isinstance(node, ops.Conv) else stored.scale.tolist()
        return self._rescale(summed, node.shape, (total, 0), self._stored(node), scales)


def _fixed_point(scales: Sequence[float], precision: int) -> tuple[np.ndarray, np.ndarray]:
    """Multipliers of so many bits, and the shifts to the right that go with them."""
    fractions, exponents = np.frexp(np.asarray(scales, np.float64))
    multipliers = np.rint(fractions * 2**precision).astype(np.int64)
    carries = multipliers >> precision
    shifts = precision - exponents - carries
    excess = np.clip(shifts - _LONGEST_SHIFT, 0, 31)
    return multipliers >> (carries + excess), np.minimum(shifts, _LONGEST_SHIFT)
