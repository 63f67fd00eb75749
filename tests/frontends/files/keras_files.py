"""Small .tflite files as TensorFlow's converter writes them. This runs in the TensorFlow child."""

import contextlib
import functools
import tempfile

import keras
import numpy as np
import tensorflow as tf
from keras import layers

IMAGE, SEQUENCE = (1, 12, 12, 4), (1, 12, 6)


def blocks(x):
    x = layers.PReLU(keras.initializers.RandomUniform(-0.2, 0.6), shared_axes=[1, 2])(layers.Conv2D(8, 3, 2, "same")(x))
    y = layers.Conv2D(8, 1)(layers.DepthwiseConv2D(3, padding="same", activation="relu6")(x))
    return layers.Dense(5)(layers.GlobalAveragePooling2D()(x + y))


def swishes(x):
    x = layers.Conv2D(8, 3, activation="silu")(x)
    return layers.Conv2D(4, 1)(layers.Conv2D(8, 1, activation="hard_silu")(x))


def decoder(x):
    low = layers.Conv2D(6, 3, padding="same", dilation_rate=2, activation="relu")(
        layers.AveragePooling2D(3, 2, "same")(x)
    )
    ups = [layers.Conv2DTranspose(4, 3, 2, "same")(low), layers.UpSampling2D(interpolation="bilinear")(low)]
    return layers.Conv2D(3, 1, activation="sigmoid")(layers.Concatenate()([*ups, layers.UpSampling2D()(low)]))


def attention(x):
    gains = {"gamma_initializer": keras.initializers.RandomUniform(0.5, 1.5), "beta_initializer": "random_normal"}
    y = layers.LayerNormalization(**gains)(x)
    x = x + layers.MultiHeadAttention(2, 4)(y, y)
    return layers.Dense(4)(layers.Dense(8, activation="gelu")(x))


def causal(x):
    x = layers.Conv1D(8, 3, padding="causal", dilation_rate=2, activation="tanh")(x)
    return layers.Dense(3, activation="softmax")(layers.GlobalMaxPooling1D()(layers.MaxPooling1D()(x)))


def moves(x):
    """Each operator that only moves values."""
    a, b = tf.split(tf.pad(x, [[0, 0], [2, 2], [0, 4], [0, 0]], "SYMMETRIC"), [1, -1], 3)
    deep = tf.nn.depth_to_space(tf.nn.space_to_depth(b, 2)[..., ::-1], 2)
    rows = tf.stack(tf.unstack(tf.tile(a, [1, 1, 1, 2]), axis=3)[::-1], 1)
    legacy = tf.compat.v1.image.resize_bilinear(x, (24, 24)) + tf.image.resize(x, (24, 24), "nearest")
    return deep[0, None, 1:-1:3, ..., 1], tf.gather(tf.transpose(rows, (0, 3, 1, 2)), [3, 0, 0], axis=1), legacy


KERAS = {each.__name__: (each, IMAGE) for each in (blocks, swishes, decoder)}
KERAS |= {each.__name__: (each, SEQUENCE) for each in (attention, causal)}
KERAS["unrolled_gru"] = lambda x: layers.GRU(4, unroll=True)(x), (1, 3, 6)
KERAS["odd_upsampling"] = lambda x: layers.Conv2DTranspose(16, 3, 2)(x), (1, 17, 17, 4)
KERAS["clipped_norm"] = lambda x: keras.ops.clip(layers.LayerNormalization()(x), -5, 5), (1, 2, 64)
KERAS["looped_gru"] = lambda x: layers.GRU(4)(x), SEQUENCE


class Streaming(tf.Module):
    """It keeps its last frames in a variable."""

    def __init__(self):
        self.frames = tf.Variable(tf.fill((1, 3, 6), 0.25))
        self.kernel = tf.random.normal((24, 4)) / 4

    def __call__(self, x):
        window = tf.concat([self.frames, x], 1)
        self.frames.assign(window[:, 1:])
        return tf.reshape(window, (1, 24)) @ self.kernel


def _stateful(state, x):
    """The state comes first on both sides, as a converter may leave it."""
    state = tf.tanh(
        tf.concat([state, x], 1) @ tf.constant(np.random.default_rng(0).normal(0, 0.3, (14, 8)), tf.float32)
    )
    return state, state[:, :3] * 2


def _converter(name, batch, folder):
    keras.utils.set_random_seed(0)
    if name in KERAS:
        body, shape = KERAS[name]
        model = keras.Model(x := keras.Input(shape[1:], batch), body(x))
        function, shapes = lambda x: model(x), [(batch, *shape[1:])]
    elif name == "variable":
        module, shapes = Streaming(), [(1, 1, 6)]
        traced = tf.function(module.__call__).get_concrete_function(tf.TensorSpec(shapes[0]))
        tf.saved_model.save(module, folder, traced)
        return tf.lite.TFLiteConverter.from_saved_model(folder), shapes
    else:
        function, shapes = {
            "moves": (moves, [IMAGE]),
            "explicit_state": (_stateful, [(1, 8), (1, 6)]),
            "custom": (lambda x: tf.raw_ops.Atanh(x=x), [(1, 4)]),
            "any_size": (lambda x: tf.nn.conv2d(x, tf.ones((3, 3, 4, 2)) / 9, 1, "SAME"), [(None, None, None, 4)]),
        }[name]
    traced = tf.function(function, autograph=False).get_concrete_function(*map(tf.TensorSpec, shapes))
    return tf.lite.TFLiteConverter.from_concrete_functions([traced]), shapes


@functools.cache
def converted(name, form="float", batch=1):
    """`form` is float, float16, dynamic, int8, uint8, per_tensor, float_ends or 16x8."""
    with tempfile.TemporaryDirectory() as folder:
        converter, shapes = _converter(name, batch, folder)
        converter.allow_custom_ops = name == "custom"
        if form != "float":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if form == "float16":
            converter.target_spec.supported_types = [tf.float16]
        elif form not in ("float", "dynamic"):
            rng, sets = np.random.default_rng(0), tf.lite.OpsSet
            samples = [
                [rng.normal(size=[size or 1 for size in shape]).astype("f4") for shape in shapes] for _ in range(64)
            ]
            converter.representative_dataset = lambda: iter(samples)
            wide = sets.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
            converter.target_spec.supported_ops = [wide if form == "16x8" else sets.TFLITE_BUILTINS_INT8]
            end = {"uint8": tf.uint8, "16x8": tf.int16, "float_ends": tf.float32}.get(form, tf.int8)
            converter.inference_input_type = converter.inference_output_type = end
            converter._experimental_disable_per_channel = form == "per_tensor"
            converter._experimental_variable_quantization = True
        return converter.convert()


def save(path):
    keras.Model(x := keras.Input(IMAGE[1:], 1), swishes(x)).save(path)


def execute(lines, folder):
    with contextlib.chdir(folder):
        exec(lines)
