"""Smaller examples for a reducer to try. Every one is valid, and taking them in turn always comes to an end."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

from .example import Example, Node, assemble, is_valid, nodes_of, values_of
from .kind import Value

_PLAIN_RANGE = {"low": -1.0, "high": 1.0}


def smaller(example: Example) -> Iterator[Example]:
    """Distinct candidates, the boldest first: fewer steps, then smaller tensors, then plainer parameters."""
    cuts = sorted(_cut(example), key=lambda each: (len(each["steps"]), len(each["outputs"])))
    seen = {json.dumps(example)}
    for candidate in chain(cuts, _narrowed(example), _simplified(example)):
        text = json.dumps(candidate)
        if text not in seen and is_valid(candidate):
            seen.add(text)
            yield json.loads(text)


def _with(example: Example, changes: dict[int, Node]) -> Example:
    return assemble([changes.get(i, node) for i, node in enumerate(nodes_of(example))], example["outputs"])


def _as_input(value: Value) -> Node:
    low, high = (float(f"{end:.2g}") for end in (value.sample.min(), value.sample.max()))
    return {"shape": list(value.shape), "low": low, "high": high}


def _cut(example: Example) -> Iterator[Example]:
    nodes, outputs, values = nodes_of(example), example["outputs"], values_of(example)
    inputs = list(map(_as_input, values))
    for i in range(len(example["inputs"]), len(nodes)):
        operands = nodes[i]["operands"]
        yield assemble([node if j >= i or "kind" not in node else inputs[j] for j, node in enumerate(nodes)], [i])
        yield assemble(nodes, [i])
        others = [output for output in outputs if output != i]
        yield assemble(nodes, others)
        yield assemble([*nodes[:i], inputs[i], *nodes[i + 1 :]], others)
        for operand in operands:
            yield _bypassed(nodes, outputs, i, operand)
            if "kind" not in nodes[operand]:  # The input can take the shape that the step gave it.
                resized = [
                    {**node, "shape": inputs[i]["shape"]} if j == operand else node for j, node in enumerate(nodes)
                ]
                yield _bypassed(resized, outputs, i, operand)
        for k in range(len(operands) if len(operands) > 2 else 0):
            yield _with(example, {i: {**nodes[i], "operands": operands[:k] + operands[k + 1 :]}})


def _bypassed(nodes: list[Node], outputs: list[int], step: int, operand: int) -> Example:
    def rerouted(indices: list[int]) -> list[int]:
        return [operand if i == step else i for i in indices]

    changed = [{**node, "operands": rerouted(node["operands"])} if "kind" in node else node for node in nodes]
    return assemble(changed, rerouted(outputs))


def _less(number: int) -> list[int]:
    """Numbers nearer to zero, the nearest first."""
    size = abs(number)
    return [n if number > 0 else -n for n in sorted({0, 1, 2, size // 2, size - 1}) if 0 <= n < size]


def _narrowed(example: Example) -> Iterator[Example]:
    inputs = dict(enumerate(example["inputs"]))
    steps = dict(enumerate(example["steps"], len(inputs)))
    # Operands must often agree, so a size first changes wherever it occurs.
    for size in sorted({size for each in inputs.values() for size in each["shape"]}, reverse=True):
        for less in _less(size):
            changes: dict[int, Node] = {
                i: {**each, "shape": [less if n == size else n for n in each["shape"]]} for i, each in inputs.items()
            }
            widths = [i for i, step in steps.items() if step["params"].get("channels") == size]
            yield _with(
                example, changes | {i: {**steps[i], "params": {**steps[i]["params"], "channels": less}} for i in widths}
            )
            yield _with(example, changes)
    for chosen in (inputs, *({i: each} for i, each in inputs.items())):
        yield _with(example, {i: {**each, "shape": each["shape"][1:]} for i, each in chosen.items()})
        for axis in range(-max(len(each["shape"]) for each in chosen.values()), 0):
            shapes = {i: each["shape"] for i, each in chosen.items() if len(each["shape"]) >= -axis}
            for less in _less(max(shape[axis] for shape in shapes.values())):
                cropped = {i: _replaced(shape, axis, min(less, shape[axis])) for i, shape in shapes.items()}
                yield _with(example, {i: {**inputs[i], "shape": shape} for i, shape in cropped.items()})


def _replaced(items: list[int], index: int, item: int) -> list[int]:
    changed = list(items)
    changed[index] = item
    return changed


def _simplified(example: Example) -> Iterator[Example]:
    for i, step in enumerate(example["steps"], len(example["inputs"])):
        for name, setting in step["params"].items():
            for plainer in _plainer(name, setting):
                yield _with(example, {i: {**step, "params": {**step["params"], name: plainer}}})
        yield _with(example, {i: {**step, "spelling": 0}})
    for i, each in enumerate(example["inputs"]):
        yield _with(example, {i: {**each, **_PLAIN_RANGE}})


def _plainer(name: str, setting: Any) -> Iterator[Any]:
    if isinstance(setting, bool):
        yield False
    elif isinstance(setting, int):
        yield from _less(setting)
    elif isinstance(setting, float):
        yield 0.0
    elif isinstance(setting, list) and name != "arguments":
        yield from ([min(n, least) for n in setting] for least in (0, 1))
        yield from (_replaced(setting, i, less) for i, n in enumerate(setting) for less in _less(n))
