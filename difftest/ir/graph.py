"""A graph of plain operators. Nodes have one result and are never edited; a rewrite builds new ones.

Windowed operators take NHWC, and a 1-D one has height 1. Their `padding` is (top, bottom, left, right).

| Operator | Inputs | Attributes |
| --- | --- | --- |
| input | | index |
| const | | value |
| conv | x | weight [O, kh, kw, I/groups], bias or None, stride, padding, dilation, groups |
| conv3d | x (NDHWC) | as conv, with three axes and six paddings |
| deconv | x | as conv; taps are in PyTorch's order, and `padding` crops the result (negative extends it) |
| linear | x | weight [O, I], bias or None; on the last axis |
| matmul | a, b | equal ranks of 2 or more; leading axes broadcast |
| max_pool, avg_pool | x | kernel, stride, padding (never counted in an average) |
| resize | x (NHWC) | mode "nearest" (floor) or "bilinear", align_corners; the size is the node's shape |
| depth_to_space, space_to_depth | x (NHWC) | block; channels are in PyTorch's order (c, row, column) |
| affine | x | scale, shift, one for each channel on the last axis: a batch norm |
| prelu | x | slope, one for each channel on the last axis |
| softmax, log_softmax | x | on the last axis |
| layer_norm | x | axes (how many, from the end), eps, weight and bias or None |
| group_norm | x (channels last) | groups, eps, weight and bias or None |
| gru, lstm, rnn | x [N, T, C], h0 [N, H], c0 for lstm | w_ih, w_hh, b_ih, b_hh with PyTorch's gate order, reverse, |
| | | activation for rnn, result: "sequence" [N, T, H] or an lstm's last "cell" [N, H] |
| REDUCTIONS | x | axes, which are kept with size 1; argmax and argmin have one axis |
| BINARY, COMPARISONS | a, b | equal ranks, broadcast |
| where | condition, a, b | equal ranks, broadcast |
| UNARY | x | clamp: low, high (may be infinite); leaky_relu: slope; elu: alpha; gelu: approximate; pow: exponent |
| table | x | steps: the scalar nodes of any function of one value, from its input to its result |
| reshape, cast | x | the node's shape or dtype |
| permute | x | order |
| slice | x | starts, steps, for every axis; the sizes are the node's shape |
| pad | x | pads, a (before, after) for every axis; mode "constant", "reflect" or "replicate"; value |
| concat | x... | axis |
| flip | x | axes |
| tile | x | repeats, for every axis |
| gather | x, indices | axis, as numpy.take |
| opaque | any | name, call: a PyTorch operator that has no plain form |

Any node may also carry `hints`, a dictionary of choices that leave its function alone:

| Hint | Meaning |
| --- | --- |
| bits | 16 for a wide result |
| narrow | an operator that takes only 8 bits |
| scale | nodes with the same value here share one scale |
| selects | a convolution that only moves values, and so keeps its input's scale |
| mirrors | a negation in the mirror image of its input's scale |
| bounds | what the result cannot exceed |
| explicit | a clamp that is never written as a ReLU |
| folded | a convolution whose width is already folded |
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

Shape = tuple[int, ...]

UNARY = frozenset(
    {"clamp", "leaky_relu", "elu", "gelu", "silu", "mish", "softplus", "sigmoid", "tanh", "hardswish", "hardsigmoid"}
    | {"abs", "neg", "sign", "exp", "log", "sqrt", "rsqrt", "reciprocal", "pow", "erf", "sin", "cos", "floor", "ceil"}
)
BINARY = frozenset({"add", "sub", "mul", "div", "maximum", "minimum"})
COMPARISONS = frozenset({"gt", "ge", "lt", "le", "eq", "ne"})
REDUCTIONS = frozenset({"mean", "sum", "amax", "amin", "argmax", "argmin"})
RECURRENT = frozenset({"gru", "lstm", "rnn"})
MOVEMENT = frozenset({"reshape", "permute", "slice", "flip", "tile", "depth_to_space", "space_to_depth"})


@dataclass(frozen=True)
class Origin:
    """Where a node came from, in the user's terms."""

    module: str = ""
    source: str = ""
    op: str = ""


@dataclass(frozen=True)
class Operand:
    """The place of an input among an opaque operator's arguments."""

    index: int


@dataclass(eq=False, repr=False)
class Node:
    op: str
    inputs: tuple[Node, ...]
    shape: Shape
    attrs: Mapping[str, Any] = field(default_factory=dict)
    dtype: str = "float32"
    origin: Origin = Origin()
    # Stays the same when a substitution upstream makes a copy of the node.
    identity: object = field(default_factory=object)

    def __post_init__(self) -> None:
        # Sizes are often worked out with NumPy, whose integers PyTorch cannot trace.
        self.shape = tuple(map(int, self.shape))

    def __getitem__(self, name: str) -> Any:
        return self.attrs[name]

    def __repr__(self) -> str:
        return f"{self.op}{list(self.shape)}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def hints(self) -> Mapping[str, Any]:
        return self.attrs.get("hints", {})

    def on(self, *inputs: Node) -> Node:
        """The same operator on other inputs of the same shapes."""
        return replace(self, inputs=inputs, identity=object())

    def resized(self, shape: Sequence[int], *inputs: Node) -> Node:
        """The same operator on inputs that give it another shape."""
        return replace(self, inputs=inputs, shape=tuple(shape), identity=object())

    def having(self, **attrs: Any) -> Node:
        """The same operator with attributes changed in a way that keeps its shape."""
        return replace(self, attrs={**self.attrs, **attrs}, identity=object())

    def hinted(self, **hints: Any) -> Node:
        return self.having(hints={**self.hints, **hints})


def ancestors(outputs: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The nodes that `outputs` need, producers first, without those at which `stop` holds."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            ordered.append(node)
        elif node not in seen and not stop(node):
            seen.add(node)
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(node.inputs))
    return ordered


@dataclass(frozen=True, eq=False)
class Graph:
    """Each input and output is the PyTorch model's tensor, transposed by the matching permutation."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    input_permutations: tuple[Shape, ...]
    output_permutations: tuple[Shape, ...]

    @staticmethod
    def of(inputs: Sequence[Node], outputs: Sequence[Node]) -> Graph:
        def unchanged(nodes: Sequence[Node]) -> tuple[Shape, ...]:
            return tuple(tuple(range(node.rank)) for node in nodes)

        return Graph(tuple(inputs), tuple(outputs), unchanged(inputs), unchanged(outputs))

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node, producers first; the inputs lead."""
        return ancestors((*self.inputs, *self.outputs))

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for operand in dict.fromkeys(node.inputs):
                users[operand].append(node)
        return users

    def only_user(self, node: Node) -> Node | None:
        """The one reader of `node`, if nothing else needs its value."""
        users = self.users[node]
        return users[0] if len(users) == 1 and node not in self.outputs else None

    def substitute(self, replacements: Mapping[Node, Node]) -> Graph:
        """Swap nodes for others of the same shape. A replacement may read the node that it replaces.

        Reshapes that come to follow each other are joined."""
        built: dict[Node, Node] = {}

        def relink(node: Node, origin: Origin) -> None:
            inputs = tuple(built[operand] for operand in node.inputs)
            if node.op == "reshape" and inputs[0].op == "reshape":
                inputs = inputs[0].inputs
            if node.op == "reshape" and inputs[0].shape == node.shape:
                built[node] = inputs[0]
            elif inputs == node.inputs and (node.origin != Origin() or node.op == "input"):
                built[node] = node
            else:
                built[node] = replace(node, inputs=inputs, origin=origin if node.origin == Origin() else node.origin)

        for node in self.nodes:
            if node not in built:
                relink(node, node.origin)
            if node in replacements:
                new = replacements[node]
                if new.shape != node.shape:
                    raise ValueError(f"cannot replace {node} with {new}")
                for fresh in ancestors([new], stop=built.__contains__):
                    relink(fresh, node.origin)
                built[node] = built[new]
        return replace(self, outputs=tuple(built[node] for node in self.outputs))

    def __reduce__(self) -> tuple[Any, ...]:
        # Producers first, so that pickle never recurses down a deep network.
        fields = (self.inputs, self.outputs, self.input_permutations, self.output_permutations)
        return _unpickle, (self.nodes, fields)


def _unpickle(_nodes: list[Node], fields: tuple[Any, ...]) -> Graph:
    return Graph(*fields)
