"""The part of the twin's tests that needs TensorFlow. It runs in a child process: see `tests/conftest.py`."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from difftest.backends.tflite import converter
from difftest.backends.twin.translate import to_keras
from difftest.formats.tflite import TfliteFile


def run_twin(graph, sample):
    return converter.run_float(to_keras(graph), sample)


def run_pair(pair, sample):
    return converter.run_float(pair.keras_model(), sample)


def interpret(model, sample):
    """Quantise, run TFLite's kernels and dequantise, all by position and by what the file says."""
    interpreter = tf.lite.Interpreter(model_content=model)
    interpreter.allocate_tensors()
    inputs, outputs = TfliteFile(model).io()
    for detail, io, x in zip(interpreter.get_input_details(), inputs, sample, strict=True):
        levels = x if io.scale is None else np.clip(np.round(x / io.scale) + io.zero_point, -128, 127)
        interpreter.set_tensor(detail["index"], levels.astype(io.dtype))
    interpreter.invoke()
    results = [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
    return [
        y if io.scale is None else (y.astype(float) - io.zero_point) * io.scale
        for y, io in zip(results, outputs, strict=True)
    ]


def _kernel(weight):
    return np.moveaxis(weight, (0, 1), (-1, -2))


def _gates(weight):
    reset, update, new = np.split(weight, 3)
    return np.concatenate([update, reset, new]).T


def _resnet_block(x):
    y = layers.ReLU()(layers.BatchNormalization(epsilon=1e-5)(layers.Conv2D(16, 3, padding="same", use_bias=False)(x)))
    y = layers.BatchNormalization(epsilon=1e-5)(layers.Conv2D(16, 3, padding="same", use_bias=False)(y))
    return layers.ReLU()(layers.Add()([y, x]))


def _squeeze_excite(x):
    gate = layers.Conv2D(8, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(x))
    return x * layers.Conv2D(32, 1, activation="sigmoid")(gate)


def _convolutions(weights):
    return [_kernel(w) if w.ndim > 2 else w for w in weights]


def _flattened(weights):
    kernel, bias, matrix, offsets = weights
    return [_kernel(kernel), bias, matrix.reshape(32, 8, 6, 6).transpose(2, 3, 1, 0).reshape(-1, 32), offsets]


# Corpus cases written straight in Keras, with no use of the translator: (the model, PyTorch's weights to Keras's).
WRITTEN_IN_KERAS = {
    "conv_rgb": (lambda x: layers.Conv2D(16, 3, 2)(layers.ZeroPadding2D(((1, 0), (1, 0)))(x)), _convolutions),
    "conv_bn_relu6": (
        lambda x: layers.ReLU(6)(layers.BatchNormalization(epsilon=1e-5)(layers.Conv2D(16, 3, padding="same")(x))),
        _convolutions,
    ),
    "conv1d": (lambda x: layers.Conv1D(16, 5, padding="same", activation="relu")(x), _convolutions),
    "depthwise": (lambda x: layers.DepthwiseConv2D(3, padding="same")(x), lambda w: [w[0].transpose(2, 3, 0, 1), w[1]]),
    "deconv_k4s2": (lambda x: layers.Conv2DTranspose(8, 4, 2, padding="same")(x), _convolutions),
    "flatten_linear": (lambda x: layers.Dense(32)(layers.Flatten()(layers.Conv2D(8, 3)(x))), _flattened),
    "maxpool_5_s1": (lambda x: layers.MaxPooling2D(5, 1, "same")(x), list),
    "bilinear_2x": (lambda x: layers.UpSampling2D(interpolation="bilinear")(x), list),
    "prelu_trained": (lambda x: layers.PReLU(shared_axes=[1, 2])(x), lambda w: [w[0][None, None]]),
    "layer_norm": (lambda x: layers.LayerNormalization(epsilon=1e-5)(x), list),
    "residual": (_resnet_block, _convolutions),
    "squeeze_excite": (_squeeze_excite, _convolutions),
    "gru": (
        lambda x: layers.GRU(16, return_sequences=True, unroll=True)(x),
        lambda w: [_gates(w[0]), _gates(w[1]), np.stack([_gates(w[2]), _gates(w[3])])],
    ),
    "lstm": (lambda x: layers.LSTM(16, return_sequences=True, unroll=True)(x), lambda w: [w[0].T, w[1].T, w[2] + w[3]]),
}


def written_in_keras(name, weights, samples):
    """The .tflite of the model above, and its float output for the first sample."""
    body, arrange = WRITTEN_IN_KERAS[name]
    x = keras.Input(batch_shape=samples[0][0].shape)
    model = keras.Model([x], body(x))
    model.set_weights(arrange(weights))
    return converter.convert_keras(model, samples), converter.run_float(model, samples[0])
