"""Seeded TensorFlow graphs, one builder for each kind of operation. Imported only in the TensorFlow child."""

import numpy as np
import tensorflow as tf


class Graphs:
    """Each builder gives a function and the shapes of its inputs."""

    def __init__(self, rng):
        self.rng = rng
        self.shape = (1, self.size(4, 14), self.size(4, 14), self.size(2, 40))
        self.depth = self.shape[3]
        self.padding = str(rng.choice(["SAME", "VALID"]))

    def size(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def weights(self, *shape):
        return (self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)

    def unary(self, function):
        return function, [self.shape]

    def binary(self, function):
        shapes = [self.shape, tuple(size if self.size(0, 2) else 1 for size in self.shape)]
        return (lambda a, b: function(a, b)), shapes[:: self.rng.choice([1, -1])]

    def conv(self):
        w, stride = self.weights(self.size(1, 4), self.size(1, 4), self.depth, self.size(1, 70)), self.size(1, 3)
        bias = self.weights(w.shape[3])
        return self.unary(lambda x: tf.nn.relu6(tf.nn.conv2d(x, w, stride, self.padding) + bias))

    def large_dilated_conv(self):
        w = self.weights(self.size(5, 10), self.size(5, 10), self.depth, self.size(1, 20))
        dilations = [self.size(1, 2), 2]
        return self.unary(lambda x: tf.nn.conv2d(x, w, 1, "SAME", dilations=dilations))

    def depthwise(self):
        w, stride = self.weights(self.size(1, 10), self.size(1, 10), self.depth, 1), self.size(1, 2)
        return self.unary(lambda x: tf.nn.depthwise_conv2d(x, w, [1, stride, stride, 1], "SAME"))

    def transposed_conv(self):
        w = self.weights(self.size(2, 4), self.size(2, 4), 5, self.depth)
        shape = [1, 2 * self.shape[1], 2 * self.shape[2], 5]
        return self.unary(lambda x: tf.nn.conv2d_transpose(x, w, shape, 2, "SAME"))

    def dense(self):
        w = self.weights(self.size(2, 200), self.size(2, 70))
        return (lambda x: x @ w), [(self.size(1, 4), len(w))]

    def max_pool(self):
        kernel, stride = [self.size(2, 4), self.size(1, 4)], self.size(1, 3)
        return self.unary(lambda x: tf.nn.max_pool2d(x, kernel, stride, self.padding))

    def average_pool(self):
        kernel, stride = [self.size(2, 4), self.size(1, 4)], self.size(1, 3)
        return self.unary(lambda x: tf.nn.avg_pool2d(x, kernel, stride, "VALID"))

    def padded_average_pool(self):
        kernel = [self.size(2, 4), self.size(2, 4)]
        return self.unary(lambda x: tf.nn.avg_pool2d(x, kernel, 1, "SAME"))

    def nearest_resize(self):
        return self.unary(lambda x: tf.image.resize(x, [2 * self.shape[1], 2 * self.shape[2]], "nearest"))

    def cascade(self):
        first, second, third = self.weights(3, 3, 3, 24), self.weights(3, 3, 24, 1), self.weights(3, 3, 24, 4)

        def network(x):
            x = tf.nn.depthwise_conv2d(tf.nn.relu(tf.nn.conv2d(x, first, 1, "SAME")), second, [1] * 4, "SAME")
            return tf.nn.conv2d(x, third, 2, "SAME")

        return network, [(1, self.size(40, 50), self.size(30, 40), 3)]

    def around_the_cpu(self):
        first, second = self.weights(1, 1, self.depth, 6), self.weights(3, 3, 6, 6)

        def network(x):
            y = tf.nn.conv2d(x, first, 1, "SAME")
            return tf.nn.conv2d(tf.gather(y, [3, 0, 2, 5, 1, 4], axis=3), second, 1, "SAME") + y

        return self.unary(network)

    def written_across_the_cpu(self):
        """Both partitions write a part of the result."""
        return self.unary(lambda x: tf.concat([tf.gather(tf.maximum(x, 0.5), [0, 0], axis=3), x], 3))

    def kept_across_the_cpu(self):
        """The second partition reads the first one's ReLU, which is an operand of neither."""
        return self.unary(lambda x: tf.nn.relu6(x) * tf.sin(x * 0.5 + 1))

    def reshaped_beside_the_cpu(self):
        return lambda x: (tf.reshape(x, (4, 1, 8)), tf.tanh(x[:, 1:-1:2])), [(4, 8)]

    def long_softmax(self):
        return lambda x: tf.nn.softmax(x), [(1, 1000)]

    def build(self, kind):
        if kind in BINARY:
            return self.binary(BINARY[kind])
        return self.unary(UNARY[kind]) if kind in UNARY else getattr(self, kind)()


BINARY = {"add": tf.add, "sub": tf.subtract, "mul": tf.multiply, "min": tf.minimum, "max": tf.maximum}
UNARY = {
    "abs": tf.abs,
    "leaky_relu": lambda x: tf.nn.leaky_relu(x, 0.2),
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
    "softmax": tf.nn.softmax,
    "scalar": lambda x: 1.5 - x,
    "mean": lambda x: tf.reduce_mean(x, [1, 2], keepdims=True),
    "transpose": lambda x: tf.transpose(x, [0, 3, 1, 2]),
    "strided_slice": lambda x: x[:, 1::2, :-1, 1:],
    "pad": lambda x: tf.pad(x, [[0, 0], [1, 2], [0, 1], [3, 0]]),
    "concat": lambda x: tf.concat([x, tf.nn.max_pool2d(x, 2, 1, "SAME")], 3),
    "slice_amax": lambda x: tf.reduce_max(x[:, 1:, :, :-1], -1, keepdims=True),
}


def convert(kind, activations, seed):
    rng = np.random.default_rng([seed, *kind.encode()])
    function, shapes = Graphs(rng).build(kind)
    traced = tf.function(function, autograph=False).get_concrete_function(*map(tf.TensorSpec, shapes))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    samples = [[rng.normal(0.3, 2 + i, shape).astype(np.float32) for i, shape in enumerate(shapes)] for _ in range(4)]
    converter.representative_dataset = lambda: samples
    if activations == "int16":
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    if activations != "float":
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(activations)
    return converter.convert()
