"""Seeded TOSA graphs, one builder for each kind of operation."""

import numpy as np
import tosa_serializer as ts

TYPES = {"int8": ts.DType.INT8, "int16": ts.DType.INT16, "int32": ts.DType.INT32, "int48": ts.DType.INT48}
TYPES["bool"] = ts.DType.BOOL
PROPAGATE = ts.NanPropagationMode.PROPAGATE


class Graph:
    """A tensor is a (name, shape, type) triple. Each builder returns the graph's output."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype, self.bits = rng, dtype, int(dtype[3:])
        self.serializer = ts.TosaSerializer("", targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False)
        self.shape = [1, self.size(4, 12), self.size(4, 12), self.size(2, 40)]
        self.inputs = []

    def size(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def input(self, shape=None):
        shape = shape or self.shape
        tensor = ts.TosaSerializerTensor(f"input{len(self.inputs)}", shape, TYPES[self.dtype])
        self.serializer.addInputTensor(tensor)
        self.inputs.append(shape)
        return tensor.name, shape, self.dtype

    def constant(self, values, dtype):
        values = np.atleast_1d(values).astype("int64" if dtype == "int48" else dtype)
        return self.serializer.addConst(list(values.shape), TYPES[dtype], values).name, list(values.shape), dtype

    def zero_point(self, dtype):
        return self.constant(self.size(-20, 20) if dtype == "int8" else 0, dtype)

    def operator(self, name, inputs, *attributes, shape=None, dtype=None):
        shape, dtype, op = shape or inputs[0][1], dtype or inputs[0][2], getattr(ts.Op, name)
        attribute = ts.TosaSerializerAttribute()
        attribute.setAttribute(op, *attributes)
        output = self.serializer.addIntermediate(shape, TYPES[dtype]).name
        self.serializer.addOperator(op, [tensor[0] for tensor in inputs], [output], attribute)
        return output, shape, dtype

    def rescale(self, x, gain_bits, dtype=None, per_channel=False):
        """Multiplies by between half and all of 2^gain_bits."""
        dtype, count, width = dtype or self.dtype, x[1][-1] if per_channel else 1, 16 if x[2] == "int48" else 32
        multiplier = self.constant(self.rng.integers(1 << width - 2, 1 << width - 1, count), f"int{width}")
        shift = self.constant([width - 1 - gain_bits] * count, "int8")
        double = width == 32 and self.size(0, 1)
        rounding = ts.RoundingMode.DOUBLE_ROUND if double else ts.RoundingMode.SINGLE_ROUND
        inputs = [x, multiplier, shift, self.zero_point(x[2]), self.zero_point(dtype)]
        return self.operator("RESCALE", inputs, width == 32, rounding, per_channel, False, False, dtype=dtype)

    def window(self, depth, dilation=(1, 1)):
        kernel, stride = [self.size(1, 4), self.size(1, 4)], [self.size(1, 3), self.size(1, 3)]
        pad = [self.size(0, size // 2) for size in kernel for _ in "ab"]
        output = [self.size(3, 8), self.size(3, 8)]
        reach = [(output[i] - 1) * stride[i] + (kernel[i] - 1) * dilation[i] + 1 for i in (0, 1)]
        x = self.input([1, reach[0] - sum(pad[:2]), reach[1] - sum(pad[2:]), self.shape[3]])
        return x, kernel, stride, pad, [1, *output, depth]

    def conv(self, depthwise=False):
        inputs, dilation = self.shape[3], [self.size(1, 2), self.size(1, 2)]
        depth, wide = inputs if depthwise else self.size(1, 70), "int32" if self.bits == 8 else "int48"
        x, kernel, stride, pad, shape = self.window(depth, dilation)
        weights = self.rng.integers(-127, 128, [*kernel, inputs, 1] if depthwise else [depth, *kernel, inputs])
        operands = [x, self.constant(weights, "int8"), self.constant(self.rng.integers(-9999, 9999, depth), wide)]
        operands += [self.zero_point(self.dtype), self.constant(0, "int8")]
        name = "DEPTHWISE_CONV2D" if depthwise else "CONV2D"
        sums = self.operator(name, operands, pad, stride, dilation, False, TYPES[wide], shape=shape, dtype=wide)
        return self.rescale(sums, -8 if depthwise else -10, per_channel=True)

    def depthwise(self):
        return self.conv(depthwise=True)

    def max_pool(self):
        x, *geometry, shape = self.window(self.shape[3])
        return self.operator("MAX_POOL2D", [x], *geometry, PROPAGATE, shape=shape)

    def average_pool(self):
        x, *geometry, shape = self.window(self.shape[3])
        zero_points = [self.zero_point(self.dtype)] * 2
        return self.operator("AVG_POOL2D", [x, *zero_points], *geometry, ts.DType.INT32, shape=shape)

    def requantise(self):
        return self.rescale(self.input(), self.size(-2, 1))

    def widened(self, broadcast=False):
        shape = [size if self.size(0, 2) else 1 for size in self.shape] if broadcast else None
        return self.rescale(self.input(shape), 15 - self.bits, "int32")

    def binary(self, name, *extra, gain_bits=0):
        operands = [self.widened(), self.widened(broadcast=True)][:: self.rng.choice([1, -1])]
        return self.rescale(self.operator(name, [*operands, *extra], shape=self.shape), self.bits - 16 + gain_bits)

    def add(self):
        return self.binary("ADD")

    def sub(self):
        return self.binary("SUB")

    def mul(self):
        return self.binary("MUL", self.constant(0, "int8"), gain_bits=-12)

    def minimum(self):
        return self.operator("MINIMUM", [self.widened(), self.widened(broadcast=True)], PROPAGATE)

    def maximum(self):
        return self.operator("MAXIMUM", [self.widened(), self.widened(broadcast=True)], PROPAGATE)

    def abs(self):
        return self.operator("ABS", [self.widened()])

    def clz(self):
        return self.operator("CLZ", [self.widened()])

    def amounts(self):
        return self.constant(self.rng.integers(0, 12, self.shape), "int32")

    def shift_right(self):
        return self.operator("ARITHMETIC_RIGHT_SHIFT", [self.widened(), self.amounts()], True)

    def shift_left(self):
        return self.operator("LOGICAL_LEFT_SHIFT", [self.widened(), self.amounts()])

    def reduce_sum(self):
        axis = self.size(1, 3)
        shape = [1 if index == axis else size for index, size in enumerate(self.shape)]
        return self.rescale(self.operator("REDUCE_SUM", [self.widened()], axis, shape=shape), self.bits - 18)

    def table(self):
        if self.bits == 8:
            return self.operator("TABLE", [self.input(), self.constant(self.rng.integers(-128, 128, 256), "int8")])
        table = self.constant(self.rng.integers(-16000, 16000, 513), "int16")
        wide = self.operator("TABLE", [self.input(), table], dtype="int32")
        operands = [wide, self.constant(1 << 30, "int32"), self.constant(37, "int8")]
        operands += [self.zero_point("int32"), self.zero_point("int16")]
        return self.operator("RESCALE", operands, True, ts.RoundingMode.SINGLE_ROUND, *[False] * 3, dtype="int16")

    def matmul(self):
        batch, rows, inner, columns = self.size(1, 2), *self.shape[1:]
        operands = [self.input([batch, rows, inner]), self.input([batch, inner, columns])]
        operands += [self.zero_point("int8"), self.zero_point("int8")]
        return self.rescale(self.operator("MATMUL", operands, shape=[batch, rows, columns], dtype="int32"), -8)

    def transpose(self):
        order = [0, *self.rng.permutation([1, 2, 3]).tolist()]
        return self.operator("TRANSPOSE", [self.input()], order, shape=[self.shape[axis] for axis in order])

    def reverse(self):
        return self.operator("REVERSE", [self.input()], self.size(1, 2))  # Vela refuses the depth axis

    def concat(self):
        axis = self.size(1, 3)
        shape = [size * (1 + (index == axis)) for index, size in enumerate(self.shape)]
        return self.operator("CONCAT", [self.input(), self.requantise()], axis, shape=shape)

    def build(self, kind):
        name, shape, dtype = getattr(self, kind)()
        self.serializer.addOutputTensor(ts.TosaSerializerTensor(name, shape, TYPES[dtype]))
        return self.serializer.serialize()
