"""An example: a graph described in dictionaries and lists, so that it passes through JSON unchanged.

Tensors are numbered from 0: first the inputs, then each step's result.
"""

from collections.abc import Sequence
from functools import cache
from statistics import NormalDist
from typing import Any, NotRequired, TypedDict

import numpy as np

from . import deployed, elementwise, layers, movement, phones, reach, reported, windows
from .kind import Invalid, Params, Value, require

_FAMILIES = windows, layers, elementwise, movement, deployed, reported, reach, phones
KINDS = {kind.name: kind for family in _FAMILIES for kind in family.KINDS}
MOST_ELEMENTS = 600_000
_MOST_AXES = 5
_LARGEST_VALUE = 1e5
_SHARES = (np.arange(64) + 0.5) / 64
_NORMAL = np.array([NormalDist().inv_cdf(share) for share in _SHARES])


class Input(TypedDict):
    shape: list[int]
    low: float
    high: float
    dtype: NotRequired[str]  # if it holds whole numbers


class Step(TypedDict):
    kind: str
    params: Params
    operands: list[int]
    spelling: int  # which of the ways to write it, modulo their number


class Example(TypedDict):
    inputs: list[Input]
    steps: list[Step]
    outputs: list[int]


# An input or a step. While a graph is drawn or reduced, the two are mixed in one list.
Node = Any


def operators(example: Example) -> list[str]:
    """The kind of each step, in order."""
    return [step["kind"] for step in example["steps"]]


def nodes_of(example: Example) -> list[Node]:
    return [*example["inputs"], *example["steps"]]


def values_of(example: Example) -> list[Value]:
    """Every tensor's shape and rough range. Raises `Invalid` if the graph is."""
    values: list[Value] = []
    for node in nodes_of(example):
        values.append(value_of(node, values))
    indices = {
        i for i, step in enumerate(example["steps"], len(example["inputs"])) if KINDS[step["kind"]].gives_indices
    }
    require(*(indices.isdisjoint(step["operands"]) for step in example["steps"]))
    require(example["outputs"], *(output >= len(example["inputs"]) for output in example["outputs"]))
    return values


def is_valid(example: Example) -> bool:
    try:
        values_of(example)
    except Invalid:
        return False
    return True


def value_of(node: Node, earlier: Sequence[Value]) -> Value:
    order = _order(len(earlier))
    if "kind" not in node:
        require("dtype" not in node or node["low"] == 0)
        sample = node["low"] + np.ptp([node["low"], node["high"]]) * _SHARES[order]
        value = Value(tuple(node["shape"]), sample, node["low"] > 0, "dtype" in node)
    else:
        kind, operands = KINDS[node["kind"]], [earlier[i] for i in node["operands"]]
        require(operands[0].rank in kind.ranks, len(operands) in kind.arities)
        require(*(x.is_whole == (place == kind.whole_operand) for place, x in enumerate(operands)))
        shape = kind.shape(node["params"], *operands)
        require(shape and min(shape) >= 1)
        with np.errstate(all="ignore"):
            value = Value(shape, kind.sample(node["params"], _NORMAL[order], *operands))
    require(1 <= value.rank <= _MOST_AXES, 1 <= value.size <= MOST_ELEMENTS, _varies(value))
    return value


def _varies(value: Value) -> bool:
    sample = value.sample
    if not abs(sample).max() < _LARGEST_VALUE:
        return False
    # The fewer the elements, the likelier that all of them land on a flat part of an activation.
    flat = np.mean(abs(sample - np.median(sample)) <= 1e-4 * value.magnitude)
    return bool(flat < (0.7 if value.size >= 16 else 0.2) and sample.std() > max(1e-3 * value.magnitude, 1e-7))


@cache
def _order(position: int) -> np.ndarray:
    return np.random.default_rng(position).permutation(len(_SHARES))


def assemble(nodes: Sequence[Node], outputs: Sequence[int]) -> Example:
    """The example that holds just what `outputs` need."""
    needed = set(outputs)
    for i in reversed(range(len(nodes))):
        if i in needed:
            needed.update(nodes[i].get("operands", ()))
    inputs, steps = ([i for i in sorted(needed) if ("kind" in nodes[i]) == wanted] for wanted in (False, True))
    number = {old: new for new, old in enumerate(inputs + steps)}
    renumbered: list[Node] = [{**nodes[i], "operands": [number[each] for each in nodes[i]["operands"]]} for i in steps]
    return {
        "inputs": [nodes[i] for i in inputs],
        "steps": renumbered,
        "outputs": [number[i] for i in dict.fromkeys(outputs)],
    }
