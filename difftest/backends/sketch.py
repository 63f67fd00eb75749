"""The TOSA of a quantised graph, for pricing. Its scales and tables are made up, since they cost nothing.

Vela prices a sketch in milliseconds, where ExecuTorch takes seconds to lower the same graph. A sketch only ranks
alternatives: it is never executed, and no leg's figure comes from it. An operator for the CPU is a gap in it.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from difftest.backends.sums import with_sums_expanded
from difftest.backends.tosa_writer import TosaWriter
from difftest.ir import ops
from difftest.ir.node import Node
from difftest.quantise.calibrate import Quantised
from difftest.quantise.groups import groups_of
from difftest.targets.legality import is_primitive, selects

_SCALE, _ZERO_POINT = 0.003, -5


def sketch(model: Quantised) -> bytes | None:
    """None if nothing in the graph is for the NPU."""
    writer = _Sketch(with_sums_expanded(model))
    graph = writer.model.graph
    on_npu = dict.fromkeys(node for node in graph.nodes if node.inputs and is_primitive(node))
    if all(isinstance(node, ops.Reshape) for node in on_npu):
        return None
    for node in on_npu:
        writer.add(node)
    for node in on_npu:
        if node in graph.outputs or any(user not in on_npu for user in graph.users[node]):
            writer.add_output(node)
    return writer.serialised()


class _Sketch(TosaWriter):
    def _zero_point(self, node: Node) -> int:
        return _ZERO_POINT if self._bits(node) == 8 else 0

    def _code(self, like: Node, value: float) -> int:
        return self._zero_point(like)

    def _constant(self, node: ops.Const) -> str:
        made_up, least = np.arange(node.size).reshape(node.shape) % 100, -(1 << self._bits(node) - 1)
        return self._const(np.where(node.value == -np.inf, least, made_up), self._bits(node))  # A copy stays one.

    def _table(self, node: Node) -> str:
        return self._const(np.arange(256 if self._bits(node) == 8 else 513) % 100, self._bits(node))

    def _filter(self, node: ops.Conv, weight: np.ndarray, total: int) -> list[str]:
        """Layers with equal weights are taken to have equal biases, and no others."""
        if (key := (weights := self._weights(node, weight), total)) not in self._shared:
            self._shared[key] = self._const(np.arange(node.shape[3]), total)
        return [weights, self._shared[key]]

    def _channel_scales(self, node: ops.Conv | ops.Standardise) -> Sequence[float]:
        return [_SCALE] * node.shape[-1]

    def _offsets(self, node: ops.Standardise) -> np.ndarray:
        return np.arange(node.shape[-1])

    def _scales_around(self, node: Node) -> tuple[Sequence[float], float]:
        if not isinstance(node, ops.Add | ops.Sub):
            return [1.0] * len(node.inputs), 1.0 if isinstance(node, ops.Extremum) else _SCALE
        scales = (2.0**19, 0.7 * 2**19) if self._bits(node.inputs[0]) == 8 else (2.0**11, 2.0**11)
        return scales, 0.6 / scales[0]

    def _clamp_codes(self, node: ops.Clamp) -> tuple[int, int] | None:
        if (given := node.request.encoding) and not isinstance(node.inputs[0], ops.Input | ops.Reshape):
            low, high = given.span
            if node.low <= low and node.high >= high:  # It only brings its encoding.
                return None
        # Vela fuses a clamp only on one image, where it is then free either way.
        return None if math.prod(node.shape[:-3]) > 1 and node in self._saturating else (_ZERO_POINT, 127)

    @cached_property
    def _saturating(self) -> set[Node]:
        """The clamps that alone set their layer's range, so that saturation does their work and none is written."""
        graph, found = self.model.graph, set[Node]()
        for group in groups_of(graph):
            sources = [node for node in group.members if not selects(node) and not isinstance(node, ops.Const)]
            user = graph.only_user(sources[0]) if len(sources) == 1 and sources[0].inputs else None
            if user is not None and isinstance(user, ops.Clamp) and user.low <= 0 <= user.high:
                found.add(user)
        return found
