"""From a plain graph to a Keras model with the same weights. Never import this beside PyTorch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from difftest.backends.twin import NoReference, dense, tensors, windows
from difftest.backends.twin.idioms import respell
from difftest.backends.twin.kit import Kit, Step
from difftest.backends.twin.names import scope
from difftest.ir.graph import BINARY, Graph, Node

_TRANSLATIONS = windows.TRANSLATIONS | dense.TRANSLATIONS


def to_keras(graph: Graph) -> keras.Model:
    """The twin takes a list of the graph's inputs and gives a list of its outputs. It may raise `NoReference`."""
    graph, kit = respell(graph), Kit()
    steps = {node: _step(node, kit) for node in graph.nodes if node.op not in ("input", "const")}

    def run(inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip(graph.inputs, inputs, strict=True))

        def value(node: Node, user: Node | None = None) -> Any:
            return _constant(node, user) if node.op == "const" else values[node]

        for index, node in enumerate(graph.nodes):
            if node in steps:
                with tf.name_scope(scope(index)):
                    values[node] = steps[node](*(value(operand, node) for operand in node.inputs))
        return [value(node) for node in graph.outputs]

    return _Twin(run, kit.layers, [tf.TensorSpec(node.shape, tensors.tf_dtype(node.dtype)) for node in graph.inputs])


class _Twin(keras.Model):
    def __init__(self, run: Step, parts: list[keras.Layer], signature: list[tf.TensorSpec]) -> None:
        super().__init__(name="twin")
        self.run, self.parts, self.signature = run, parts, signature
        self.built = True

    def call(self, inputs: Sequence[Any]) -> list[Any]:
        return self.run(inputs)


def _step(node: Node, kit: Kit) -> Step:
    if node.op in _TRANSLATIONS:
        return _TRANSLATIONS[node.op](node, kit)
    if node.op in tensors.WITH_ATTRIBUTES:
        return partial(tensors.WITH_ATTRIBUTES[node.op], node)
    if node.op in tensors.PLAIN:
        return tensors.PLAIN[node.op]
    raise NoReference(node["name"] if node.op == "opaque" else node.op, node.origin.module)


def _constant(node: Node, user: Node | None) -> Any:
    value = np.asarray(node["value"], tensors.tf_dtype(node.dtype))
    if user is not None and user.op in BINARY and any(operand.op != "const" for operand in user.inputs):
        # The converter's fusions look for scalars and vectors.
        while value.ndim and len(value) == 1:
            value = value[0]
    return tf.constant(value)
