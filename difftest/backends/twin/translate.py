"""From a plain graph to a Keras model with the same weights. Never import this beside PyTorch."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from difftest.backends.twin import NoReference, dense, opaque, tensors, windows
from difftest.backends.twin.idioms import respell
from difftest.backends.twin.kit import Kit, Step
from difftest.backends.twin.names import scope
from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node

_TRANSLATIONS = windows.TRANSLATIONS | dense.TRANSLATIONS


def to_keras(graph: Graph) -> keras.Model:
    """The twin takes a list of the graph's inputs and gives a list of its outputs. It may raise `NoReference`."""
    graph, kit = respell(graph), Kit()
    steps = {node: _step(node, kit) for node in graph.nodes if not isinstance(node, ops.Input | ops.Const)}

    def run(inputs: Sequence[Any]) -> list[Any]:
        values = {
            node: x if node.request.encoding is None else tensors.rounded(x, node.request.encoding)
            for node, x in zip(graph.inputs, inputs, strict=True)
        }

        def value(node: Node, user: Node | None = None) -> Any:
            return _constant(node, user) if isinstance(node, ops.Const) else values[node]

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
    if type(node) in _TRANSLATIONS:
        return _TRANSLATIONS[type(node)](node, kit)
    if step := tensors.PLAIN.get(type(node)) or tensors.with_attributes(node):
        return step
    if isinstance(node, ops.Opaque):
        return opaque.translation(node)
    raise NoReference(node.op, node.origin.module)


def _constant(node: ops.Const, user: Node | None) -> Any:
    value = np.asarray(node.value, tensors.tf_dtype(node.dtype))
    if (
        user is not None
        and isinstance(user, ops.Binary)
        and any(not isinstance(operand, ops.Const) for operand in user.inputs)
    ):
        # The converter's fusions look for scalars and vectors.
        while value.ndim and len(value) == 1:
            value = value[0]
    return tf.constant(value)
