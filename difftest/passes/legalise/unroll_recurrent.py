"""Unroll a GRU, LSTM or RNN, in either direction, with the input's part computed once for all steps if it fits.

Identity: the cell's equations. A step from a zero state has no product with the hidden weights, and a reversed layer
only reads its steps in the other order.

Cause: ExecuTorch reads the input weights from flash again on every step, and TFLite reverses a sequence on the CPU.
"""

import zlib
from typing import Any

import numpy as np

from difftest.ir import build, ops
from difftest.ir.build import binary, unary
from difftest.ir.graph import Graph
from difftest.ir.node import Node, Request
from difftest.passes.base import Kind, rewrite
from difftest.quantise.given import rounded
from difftest.quantise.widths import wide

_GATE_PART = (-32.0, 32.0)  # TFLite's own saturate at 8.
_TANH_IS_FLAT = 6.0
_FEW_STEPS = 4


@rewrite(Kind.LEGALISES, "unrolls a recurrent layer for the NPU")
def PASS(node: Node, graph: Graph) -> list[dict[Node, Node]]:
    if not isinstance(node, ops.Recurrent):
        return []
    steps = node.inputs[0].shape[1]
    if isinstance(node, ops.Lstm) and node.hidden:
        ways = [*((count, False) for count in sorted({steps, min(steps, _FEW_STEPS), 1}, reverse=True)), (1, True)]
        return [_unrolled(node, graph, _QuantisedLstm(node, *way)) for way in ways]
    return [_unrolled(node, graph, _Cell(node, at_once)) for at_once in (steps, 0)]


def _unrolled(node: ops.Recurrent, graph: Graph, cell: "_Cell") -> dict[Node, Node]:
    x, *states = node.inputs
    state: list[Any] = [
        None if isinstance(s, ops.Const) and not s.value.any() else build.reshape(s, (1, 1, *s.shape)) for s in states
    ]
    results = {}
    for step in sorted(range(x.shape[1]), reverse=node.reverse):
        state = getattr(cell, node.op)(step, *state)
        results[step] = state[0]
    steps = [results[step] for step in sorted(results)]
    sequence = build.transpose(build.concat(steps, 1), (0, 2, 1, 3)) if x.shape[0] > 1 else build.concat(steps, 2)
    # An LSTM's sequence and its last cell state are two nodes of one layer.
    layer = [
        other
        for other in graph.users[x]
        if isinstance(other, type(node)) and other.w_hh is node.w_hh and other.inputs[1:] == node.inputs[1:]
    ]
    return {each: build.reshape(sequence if each.result == "sequence" else state[-1], each.shape) for each in layer}


class _Cell:
    """Each gate has a tensor, and so a scale, of its own; gates with the same function share theirs."""

    def __init__(self, node: ops.Recurrent, at_once: int) -> None:
        """The input's part is quicker for many steps `at_once`, and takes less memory step by step, which is 0."""
        self.node, self.at_once = node, at_once
        self.layer = zlib.crc32(node.w_hh.tobytes())
        self.size = node.w_hh.shape[1]
        x = node.inputs[0]
        self.batch = x.shape[0]
        steps_first = build.transpose(x, (1, 0, 2))
        self.x = build.reshape(steps_first, (1, *steps_first.shape) if self.batch > 1 else (1, *x.shape))
        self.projected: dict[tuple[int, tuple[int, ...]], Node] = {}

    def _rows(self, array: np.ndarray, gates: tuple[int, ...]) -> np.ndarray:
        return np.concatenate([array[gate * self.size : (gate + 1) * self.size] for gate in gates])

    def _projected(self, x: Node, gates: tuple[int, ...], both_biases: bool) -> Node:
        bias = self._rows(self.node.b_ih, gates) + both_biases * self._rows(self.node.b_hh, gates)
        return build.linear(x, self._rows(self.node.w_ih, gates), bias)

    def _recalled(self, hidden: Node, gates: tuple[int, ...]) -> Node:
        return self._shared(f"recalled {gates}", build.linear(hidden, self._rows(self.node.w_hh, gates)))

    def _of_input(self, step: int, gates: tuple[int, ...], both_biases: bool = True) -> Node:
        axis = 1 if self.batch > 1 else 2
        if not self.at_once:
            x = build.narrow(self.x, axis, step, 1)
            return self._shared(f"input {gates}", self._projected(x, gates, both_biases))
        first = step - step % self.at_once
        if (first, gates) not in self.projected:
            x = build.narrow(self.x, axis, first, min(self.at_once, self.x.shape[axis] - first))
            self.projected[first, gates] = self._projected(x, gates, both_biases)
        return build.narrow(self.projected[first, gates], axis, step - first, 1)

    def _shared(self, role: str, node: Node) -> Node:
        """One step gives few values to calibrate on, so the steps pool theirs."""
        return node.asking(Request(scale=(self.layer, role)))

    def _step(self, role: str, kind: type[ops.Binary], a: Node, b: Node) -> Node:
        return self._shared(role, binary(kind, a, b))

    def _summed(self, step: int, gates: tuple[int, ...], hidden: Node | None) -> Node:
        own = self._of_input(step, gates)
        if hidden is None:
            return own
        return self._step(f"summed {gates}", ops.Add, own, self._recalled(hidden, gates))

    def _gates(self, step: int, gates: tuple[int, ...], hidden: Node | None) -> list[Node]:
        opened = self._shared("gates", unary(ops.Sigmoid, self._summed(step, gates, hidden)))
        return [build.narrow(opened, 3, start, self.size) for start in range(0, opened.shape[3], self.size)]

    def _tanh(self, role: str, x: Node) -> Node:
        return self._shared(role, unary(ops.Tanh, x))

    def rnn(self, step: int, hidden: Node | None) -> list[Node]:
        summed = self._summed(step, (0,), hidden)
        return [self._tanh("hidden", summed) if self.node.activation == "tanh" else build.clamp(summed, 0)]

    def gru(self, step: int, hidden: Node | None) -> list[Node]:
        reset, update = self._gates(step, (0, 1), hidden)
        bias = self._rows(self.node.b_hh, (2,))
        recalled: Node = build.const(bias)
        if hidden is not None:
            recalled = self._shared("recalled", build.linear(hidden, self._rows(self.node.w_hh, (2,)), bias))
        own = self._of_input(step, (2,), both_biases=False)
        new = self._tanh("new", self._step("summed", ops.Add, own, self._step("reset", ops.Mul, reset, recalled)))
        if hidden is None:
            return [self._step("hidden", ops.Sub, new, self._step("kept", ops.Mul, update, new))]
        if not isinstance(self.node.inputs[1], ops.Const):
            # The shorter form below rounds the state twice in double its range, and a carried state adds that up.
            rest = self._step("rest", ops.Sub, build.const(np.ones((1, 1, 1, 1), np.float32)), update)
            parts = self._step("kept", ops.Mul, update, hidden), self._step("admitted", ops.Mul, rest, new)
            return [self._step("hidden", ops.Add, *parts)]
        kept = self._step("kept", ops.Mul, update, self._step("change", ops.Sub, hidden, new))
        return [self._step("hidden", ops.Add, new, kept)]

    def lstm(self, step: int, hidden: Node | None, cell: Node | None) -> list[Node]:
        admit, forget, show = self._gates(step, (0, 1, 3), hidden)
        new = self._step("admitted", ops.Mul, admit, self._tanh("new", self._summed(step, (2,), hidden)))
        cell = new if cell is None else self._step("cell", ops.Add, self._step("kept", ops.Mul, forget, cell), new)
        if isinstance(self.node, ops.Lstm) and (limit := self.node.cell_limit) is not None:
            cell = build.clamp(cell, -limit, limit)
        return [self._step("hidden", ops.Mul, show, self._tanh("squashed", cell)), cell]


class _QuantisedLstm(_Cell):
    """As TFLite's own: all is in 16 bits but the input and the result, so that no range needs a sample.

    The NPU holds one 16-bit table at a time. So sigmoid(x) = (tanh(x / 2) + 1) / 2, and one table serves every step.
    """

    def __init__(self, node: ops.Recurrent, at_once: int, gates_apart: bool) -> None:
        self.gates_apart = gates_apart  # which takes less memory
        halves = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), node.w_hh.shape[1])
        weights = {name: getattr(node, name) * halves[:, None] for name in ("w_ih", "w_hh")}
        super().__init__(node.having(**weights, b_ih=node.b_ih * halves, b_hh=node.b_hh * halves), at_once)

    def _shared(self, role: str, node: Node) -> Node:
        node = super()._shared(role, node)
        return node if role == "hidden" or isinstance(node, ops.Lookup) else wide(node)

    def _projected(self, x: Node, gates: tuple[int, ...], both_biases: bool) -> Node:
        return wide(super()._projected(x, gates, both_biases)).asking(Request(bounds=_GATE_PART))

    def _recalled(self, hidden: Node, gates: tuple[int, ...]) -> Node:
        return super()._recalled(hidden, gates).asking(Request(bounds=_GATE_PART))

    def lstm(self, step: int, hidden: Node | None, cell: Node | None) -> list[Node]:
        assert isinstance(self.node, ops.Lstm)
        size, limit, encoding = self.size, self.node.cell_limit, self.node.hidden
        assert limit is not None
        assert encoding is not None

        def squashed(gates: tuple[int, ...]) -> Node:
            summed = self._summed(step, gates, hidden)
            has_room = hidden is not None and limit >= _TANH_IS_FLAT
            return self._tanh("squashed", self._shared("cell", summed) if has_room else summed)

        def opened(x: Node) -> Node:
            return self._shared("gates", build.affine(x, 0.5, 0.5))

        if self.gates_apart:
            admit, forget, show, new = *(opened(squashed((gate,))) for gate in (0, 1, 3)), squashed((2,))
        else:
            gates = opened(build.narrow(together := squashed((0, 1, 3, 2)), 3, 0, 3 * size))
            admit, forget, show = (build.narrow(gates, 3, at * size, size) for at in range(3))
            new = build.narrow(together, 3, 3 * size, size)
        new = self._step("admitted", ops.Mul, admit, new)
        cell = new if cell is None else self._step("cell", ops.Add, self._step("kept", ops.Mul, forget, cell), new)
        cell = build.clamp(cell, -limit, limit)
        return [rounded(self._step("hidden", ops.Mul, show, self._tanh("squashed", cell)), encoding), cell]
