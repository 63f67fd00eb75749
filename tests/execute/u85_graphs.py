"""Seeded TOSA graphs of what only the Ethos-U85 runs, or runs in a way of its own."""

import numpy as np
import tosa_serializer as ts

from .tosa_graphs import PROPAGATE, TYPES, Graph


class U85Graph(Graph):
    def sizes(self, values):
        return self.serializer.addConst([len(values)], ts.DType.SHAPE, list(values)).name, [len(values)], "shape"

    def layer(self, x, weights, stride=(1, 1), pad=(0, 0, 0, 0), name="CONV2D"):
        wide, taps = "int32" if self.bits == 8 else "int48", weights.shape[1:3] if name == "CONV2D" else weights.shape
        size = [(x[1][1 + a] + sum(pad[2 * a : 2 * a + 2]) - taps[a]) // stride[a] + 1 for a in (0, 1)]
        depth = len(weights) if name == "CONV2D" else weights.shape[2]
        operands = [x, self.constant(weights, "int8"), self.constant(self.rng.integers(-999, 999, depth), wide)]
        operands += [self.zero_point(self.dtype), self.constant(0, "int8")]
        geometry = list(pad), list(stride), [1, 1], False, TYPES[wide]
        sums = self.operator(name, operands, *geometry, shape=[1, *size, depth], dtype=wide)
        gain = np.log2(np.sqrt((weights.astype(float) ** 2).sum() / depth))
        return self.rescale(sums, -int(gain), per_channel=True)

    def heavy(self, values, is_sparse=False):
        """Few pixels and many weights, so that the decoder is what the layer waits for."""
        taps, stride = [self.size(1, 3), self.size(1, 3)], [self.size(1, 2), self.size(1, 2)]
        inputs = 4 * self.rng.choice([self.size(2, 12), self.size(13, 70)])
        weights = self.rng.choice(values, [self.size(20, 200), *taps, inputs])
        if is_sparse:
            weights *= (self.rng.random(weights.shape).reshape(-1, 4).argsort(1) < 2).reshape(weights.shape)
        size = [self.size(0, 2) * step + reach for step, reach in zip(stride, taps, strict=True)]
        return self.layer(self.input([1, *size, int(inputs)]), weights, stride)

    def byte_weights(self):
        return self.heavy(np.arange(-127, 128))

    def four_bit_weights(self):
        return self.heavy(np.r_[0, self.rng.integers(-127, 128, 14)])

    def two_bit_weights(self):
        return self.heavy([0, -90, 3, 77])

    def sparse_weights(self):
        return self.heavy(np.arange(-127, 128), is_sparse=True)

    def sparse_four_bit_weights(self):
        return self.heavy(self.rng.integers(-127, 128, 14), is_sparse=True)

    def large_kernel(self):
        taps, depth, is_dense = [self.size(5, 19), self.size(5, 19)], self.size(1, 40), self.size(0, 1)
        stride = [self.size(1, 3), self.size(1, 3)]
        x = self.input([1, *(self.size(1, 4) * step + reach for step, reach in zip(stride, taps, strict=True)), depth])
        weights = self.rng.integers(-127, 128, [self.size(1, 40), *taps, depth] if is_dense else [*taps, depth, 1])
        return self.layer(x, weights, stride, name="CONV2D" if is_dense else "DEPTHWISE_CONV2D")

    def long_stride(self):
        """Vela splits it, and keeps the sums in the accumulators between the parts."""
        stride, taps = [self.size(4, 6), self.size(1, 5)], [self.size(2, 6), self.size(2, 5)]
        size = [self.size(1, 5) * step + reach for step, reach in zip(stride, taps, strict=True)]
        weights = self.rng.integers(-127, 128, [self.size(2, 40), *taps, self.shape[3]])
        return self.layer(self.input([1, *size, self.shape[3]]), weights, stride)

    def chain(self):
        x = self.layer(self.input(), self.rng.integers(-127, 128, [self.shape[3], 1, 1, self.shape[3]]))
        for name in self.rng.choice(["ADD", "SUB", "MAXIMUM"], self.size(1, 3)):
            operands = [self.rescale(x, 15 - self.bits, "int32"), self.widened(broadcast=True)]
            attributes = [PROPAGATE] if name == "MAXIMUM" else []
            x = self.rescale(self.operator(name, operands, *attributes), self.bits - 16)
        return x

    def transposed_layer(self):
        x, order = self.conv(), [0, *self.rng.permutation([1, 2, 3]).tolist()]
        return self.operator("TRANSPOSE", [x], order, shape=[x[1][axis] for axis in order])

    def reverse_channels(self):
        return self.operator("REVERSE", [self.conv()], 3)

    def reverse_pixels(self):
        return self.operator("REVERSE", [self.conv()], self.size(1, 2))

    def resize(self, mode):
        scale, offset, border, size = [], [], [], []
        for length in self.shape[1:3]:
            unit = int(self.rng.choice([1, 2, 4, 8])) if mode == "BILINEAR" else self.size(1, 7)
            step, start = self.size(1, 3), self.size(-unit, unit - 1)
            size.append(((length - 1) * unit - start) // step + 1)
            scale += [unit, step]
            offset.append(start)
            border.append((size[-1] - 1) * step - (length - 1) * unit + start)
        dtype = self.dtype if mode == "NEAREST" else "int32" if self.bits == 8 else "int48"
        operands, shape = [self.input(), *map(self.sizes, (scale, offset, border))], [1, *size, self.shape[3]]
        made = self.operator("RESIZE", operands, getattr(ts.ResizeMode, mode), shape=shape, dtype=dtype)
        return made if mode == "NEAREST" else self.rescale(made, -int(np.log2(scale[0] * scale[2])))

    def nearest(self):
        return self.resize("NEAREST")

    def bilinear(self):
        return self.resize("BILINEAR")

    def reduced(self, name):
        axis = self.size(1, 3)
        shape = [1 if index == axis else size for index, size in enumerate(self.shape)]
        return self.operator(name, [self.input()], axis, PROPAGATE, shape=shape)

    def reduce_max(self):
        return self.reduced("REDUCE_MAX")

    def reduce_min(self):
        return self.reduced("REDUCE_MIN")

    def argmax(self):
        axis = self.size(1, 3)
        shape = [size for index, size in enumerate(self.shape) if index != axis]
        return self.operator("ARGMAX", [self.input()], axis, PROPAGATE, shape=shape, dtype="int32")

    def large_average(self):
        kernel = [self.size(9, 14), self.size(2, 14)]
        x = self.input([1, kernel[0] + 2, kernel[1] + 1, self.shape[3]])
        operands, shape = [x, *[self.zero_point(self.dtype)] * 2], [1, 3, 2, self.shape[3]]
        return self.operator("AVG_POOL2D", operands, kernel, [1, 1], [0] * 4, ts.DType.INT32, shape=shape)

    def indices(self, shape, count):
        """From an input, so that they are not known when the stream is planned."""
        x = self.operator("CAST", [self.input(shape)], dtype="int32")
        return self.operator("BITWISE_AND", [x, self.constant(np.full([1] * len(shape), count - 1), "int32")])

    def gather(self):
        batch, rows, count = self.size(1, 2), 1 << self.size(2, 5), self.size(1, 20)
        operands = [self.input([batch, rows, self.shape[3]]), self.indices([batch, count], rows)]
        return self.operator("GATHER", operands, shape=[batch, count, self.shape[3]])

    def scatter(self):
        rows, depth = 1 << self.size(2, 5), self.shape[3]
        steps = self.constant(np.arange(3)[None], "int32")
        chosen = self.operator("BITWISE_XOR", [steps, self.indices([1, 1], rows)])
        return self.operator("SCATTER", [self.input([1, rows, depth]), chosen, self.input([1, 3, depth])])

    def select(self):
        def compared():
            name = self.rng.choice(["GREATER", "GREATER_EQUAL", "EQUAL"])
            coarse = [self.rescale(self.input(), 2 - self.bits, "int32") for _ in "ab"]
            return self.operator(name, coarse, dtype="bool")

        name = self.rng.choice(["LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR"])
        condition = self.operator(name, [compared(), self.operator("LOGICAL_NOT", [compared()])])
        return self.operator("SELECT", [condition, self.input(), self.input()], dtype=self.dtype)

    def bitwise(self):
        name = self.rng.choice(["BITWISE_AND", "BITWISE_OR", "BITWISE_XOR"])
        return self.operator(name, [self.operator("BITWISE_NOT", [self.input()]), self.input()])

    def logical_shift(self):
        name = self.rng.choice(["LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"])
        return self.operator(name, [self.input(), self.constant(self.rng.integers(0, 8, self.shape), self.dtype)])

    def divide(self):
        divisors = self.rng.integers(1, 50, self.shape) * self.rng.choice([1, -1], self.shape)
        return self.operator("INTDIV", [self.widened(), self.constant(divisors, "int32")])

    def narrowing_cast(self):
        return self.operator("CAST", [self.widened()], dtype="int8")

    def wide_matmul(self):
        batch, rows, inner, columns = self.size(1, 2), *self.shape[1:]
        operands = [self.input([batch, rows, inner]), self.input([batch, inner, columns])]
        operands += [self.zero_point(self.dtype), self.zero_point(self.dtype)]
        dtype = "int32" if self.bits == 8 else "int48"
        return self.rescale(self.operator("MATMUL", operands, shape=[batch, rows, columns], dtype=dtype), -self.bits)
