"""Recognising the operators that converters spell out, by what they compute and not by how it is written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from difftest.frontends.aten.call import on_last_axis
from difftest.ir import build, ops
from difftest.ir.evaluate import apply
from difftest.ir.graph import Graph, ancestors
from difftest.ir.node import Node
from difftest.quantise.given import is_rounding

_MOST_STEPS = 24
_SIZES = np.geomspace(1e-3, 1e3, 61, dtype=np.float32)
_POINTS = torch.from_numpy(np.concatenate([-_SIZES[::-1], _SIZES]))
_ROOTS = ops.Sqrt | ops.Rsqrt | ops.Pow
_ALGEBRA = ops.Add | ops.Sub | ops.Mul | ops.Div | ops.Neg | ops.Reciprocal | _ROOTS
_IN_A_NORM = _ALGEBRA | ops.Summation | ops.Reshape | ops.Permute | ops.Tile


def recognised(graph: Graph) -> Graph:
    """A quantised graph keeps the roundings inside its norms and functions, since those are all it has for ranges."""
    if not graph.came_quantised:
        graph = graph.substitute(dict(_layer_norms(graph)))
    found: dict[Node, Node] = {}
    inside: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in inside or not isinstance(node, ops.Binary | ops.Clamp | ops.Where) or is_rounding(node):
            continue
        for source, steps in _spellings(node, graph):
            if (made := _as_one(source, steps, graph.came_quantised)) is not None:
                found[node] = made
                inside.update(steps)
                break
    return graph.substitute(found)


def _spellings(node: Node, graph: Graph) -> list[tuple[Node, list[Node]]]:
    """Each tensor of which `node` is a function value by value, with the steps between. The shortest comes first."""
    found, inside, edge = [], set[Node](), {node}

    def joins(step: Node) -> bool:
        is_private = step is node or (step not in graph.outputs and inside.issuperset(graph.users[step]))
        is_whole = all(isinstance(x, ops.Const) or x.shape == node.shape for x in step.inputs)
        return isinstance(step, ops.Elementwise) and is_private and is_whole

    while len(inside) < _MOST_STEPS and (step := next(filter(joins, edge), None)) is not None:
        inside.add(step)
        edge = edge - {step} | {x for x in step.inputs if not isinstance(x, ops.Const)}
        if len(edge) == 1 and len(inside) > 1 and (source := next(iter(edge))).dtype == "float32":
            found.append((source, ancestors([node], stop=lambda each, source=source: each is source)))  # type: ignore[misc]
    return found


def _computed(steps: Sequence[Node], given: Mapping[Node, Tensor]) -> dict[Node, Tensor]:
    values = dict(given)
    for step in steps:
        values[step] = apply(_unranged(step), [values[x] for x in step.inputs])
    return values


def _unranged(step: Node) -> Node:
    """The end of an encoding's range is no part of the function, unless it is zero and so stands for a ReLU."""
    if not isinstance(step, ops.Clamp) or (encoding := step.request.encoding) is None:
        return step
    low, high = encoding.span
    return replace(
        step, low=-np.inf if 0 > low >= step.low else step.low, high=np.inf if 0 < high <= step.high else step.high
    )


def _as_one(x: Node, steps: list[Node], came_quantised: bool) -> Node | None:
    constants = [step.shape for step in steps if isinstance(step, ops.Const)]
    axes = [axis for axis in range(x.rank) if any(shape[axis] > 1 for shape in constants)]
    if len(axes) > 1 or not x.rank or (came_quantised and not x.request.encoding):
        return None
    points = _POINTS.reshape(-1, *[1] * x.rank)
    values = _computed(steps, {x: points})[steps[-1]].reshape(len(points), -1)

    def fits(expected: Tensor) -> bool:
        return torch.allclose(values, expected.expand_as(values), rtol=1e-4, atol=1e-6)

    line = _POINTS[:, None]
    below, above = values[0] / line[0], values[-1] / line[-1]
    if fits(torch.where(line < 0, line * below, line * above)) and not torch.allclose(below, above):
        return _bent(x, axes[0] if axes else x.rank - 1, below.numpy(), above.numpy())
    functions: list[Node] = [kind((x,)) for kind in (ops.Silu, ops.Hardswish, ops.Hardsigmoid, ops.Mish)]
    functions += [ops.Gelu((x,), approximate=each) for each in (False, True)]
    return None if axes or came_quantised else next((each for each in functions if fits(apply(each, [line]))), None)


def _bent(x: Node, axis: int, below: np.ndarray, above: np.ndarray) -> Node | None:
    """Two lines through zero, with these slopes for each channel."""
    if np.allclose(above, 1, 1e-5):
        if len(below) == 1:
            return ops.LeakyRelu((x,), slope=float(below[0])) if below[0] else None
        return on_last_axis(x, axis, lambda last: ops.Prelu((last,), slope=below))
    is_own = np.isclose(above, 1, 1e-5)
    if not (below <= above + 1e-5).all() or not (is_own | np.isclose(below, 1, 1e-5)).all():
        return None
    slope = np.where(is_own, below, above)  # max(x, a x) with an a over 1, which is no PReLU
    return on_last_axis(x, axis, lambda last: build.binary(ops.Maximum, last, build.affine(last, slope)))


def _layer_norms(graph: Graph) -> Iterator[tuple[Node, Node]]:
    for mean in graph.nodes:
        if not isinstance(mean, ops.Mean) or mean.axes[-1] != mean.rank - 1:
            continue
        x = mean.inputs[0]
        while isinstance(x, ops.Reshape | ops.Permute) and graph.only_user(x.inputs[0]):
            x = x.inputs[0]
        for source in dict.fromkeys([x, mean.inputs[0]]):
            if found := _layer_norm(source, mean.inputs[0].size // mean.size, graph):
                yield found
                break


def _may_be_in_a_norm(step: Node, x: Node) -> bool:
    """Probes would miss a clamp that only rare values reach. So only the statistics may go through such a step."""
    return isinstance(step, _IN_A_NORM) or (isinstance(step, ops.Elementwise) and step.size < x.size)


def _layer_norm(x: Node, features: int, graph: Graph) -> tuple[Node, Node] | None:
    """The last tensor that is a layer norm of `x` over so many features, and that norm."""
    counts = [count for count in range(1, x.rank + 1) if np.prod(x.shape[-count:]) == features]
    region = [x]
    for known in region:
        for user in graph.users[known]:
            is_closed = all(isinstance(each, ops.Const) or each in region for each in user.inputs)
            if _may_be_in_a_norm(user, x) and is_closed and user not in region and len(region) < _MOST_STEPS:
                region.append(user)
    roots = [step for step in region[1:] if isinstance(step, _ROOTS)]
    offsets = [c for root in roots for c in root.inputs[0].inputs if isinstance(c, ops.Const) and c.size == 1]
    if not counts or not offsets:
        return None
    eps, shape = float(offsets[0].value.item()), x.shape[-counts[0] :]
    steps, generator = ancestors(region[1:], stop=lambda each: each is x), torch.Generator().manual_seed(0)
    probes = [torch.randn(x.shape, generator=generator) * gain + gain / 2 for gain in (1, -2, 30, abs(eps) ** 0.5)]
    results = [_computed(steps, {x: probe}) for probe in probes]
    plain = torch.stack([torch.layer_norm(probe, shape, eps=eps) for probe in probes]).reshape(-1, features).double()
    centred = plain - plain.mean(0)
    for y in reversed([step for step in region[1:] if step.shape == x.shape and step.dtype == "float32"]):
        seen = torch.stack([each[y] for each in results]).reshape(-1, features).double()
        weight = (seen * centred).sum(0) / centred.square().sum(0)
        bias = (seen - weight * plain).mean(0)
        if (seen - weight * plain - bias).abs().max() < 1e-4 * seen.abs().max():
            scale, shift = (each.reshape(shape).float().numpy() for each in (weight, bias))
            return y, ops.LayerNorm((x,), axes=counts[0], eps=eps, weight=scale, bias=shift)
    return None
