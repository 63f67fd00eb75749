"""Computing only a box of a tensor, and of each one before it what that box depends on."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from difftest.ir import build, ops
from difftest.ir.node import Node
from difftest.passes._parts import like, rows_of

Box = tuple[range, ...]
# The box that a node will compute, the box that it needs of each operand, and how to make it from those.
Plan = tuple[Box, list[Box | None], Callable[..., Node]]


def plans_for(nodes: Sequence[Node], boxes: Mapping[Node, Box]) -> dict[Node, Plan]:
    """`nodes` may be cropped, and have their producers first. The plans are in the opposite order."""
    wanted, plans = dict(boxes), {}
    for node in reversed(nodes):
        if node in wanted and node.inputs:
            plans[node] = _plan(node, wanted[node])
            for operand, box in zip(node.inputs, plans[node][1], strict=True):
                if box is not None:
                    wanted[operand] = _hull(box, wanted.get(operand, box))
    return plans


def cropped(
    plans: Mapping[Node, Plan], boxes: Mapping[Node, Box], finish: Callable[[Node, Node], Node] = lambda _, made: made
) -> dict[Node, Node]:
    """Each of `boxes`. `finish` gets every node, and the new one that computes a part of it."""
    built: dict[Node, tuple[Node, Box]] = {}

    def part(node: Node, box: Box) -> Node:
        return _cut(*built.get(node, (node, whole(node))), box)

    for node, (box, needs, make) in reversed(list(plans.items())):
        parts = [part(operand, need) for operand, need in zip(node.inputs, needs, strict=True) if need is not None]
        made = make(*parts)
        if made not in parts:
            made.origin = node.origin
            made = finish(node, made)
        built[node] = made, box
    return {node: part(node, box) for node, box in boxes.items()}


def whole(node: Node) -> Box:
    return tuple(map(range, node.shape))


def _hull(a: Box, b: Box) -> Box:
    return tuple(range(min(x.start, y.start), max(x.stop, y.stop)) for x, y in zip(a, b, strict=True))


def _cut(node: Node, held: Box, box: Box) -> Node:
    return build.window(node, [part.start - span.start for part, span in zip(box, held, strict=True)], _shape(box))


def _shape(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def _broadcast(operand: Node, box: Box) -> Box:
    return tuple(range(1) if size == 1 else span for size, span in zip(operand.shape, box, strict=False))


def _plan(node: Node, box: Box) -> Plan:
    x = node.inputs[0]

    def resized(*parts: Node) -> Node:
        return node.resized(_shape(box), *parts)

    def with_channels(**arrays: np.ndarray | None) -> Callable[..., Node]:
        return lambda part: resized(part).having(**rows_of(slice(box[-1].start, box[-1].stop), **arrays))

    if isinstance(node, ops.Elementwise):
        return box, [_broadcast(operand, box) for operand in node.inputs], resized
    if isinstance(node, ops.Reduction):
        return box, [tuple(range(x.shape[a]) if a in node.axes else span for a, span in enumerate(box))], resized
    match node:
        case ops.Affine():
            return box, [box], with_channels(scale=node.scale, shift=node.shift)
        case ops.Prelu():
            return box, [box], with_channels(slope=node.slope)
        case ops.Linear():
            return box, [(*box[:-1], range(x.shape[-1]))], with_channels(weight=node.weight, bias=node.bias)
        case ops.Softmax() | ops.LogSoftmax() | ops.LayerNorm():
            count = node.axes if isinstance(node, ops.LayerNorm) else 1
            box = (*box[:-count], *whole(node)[-count:])
            return box, [box], resized
        case ops.Matmul():
            inner, other = range(x.shape[-1]), node.inputs[1]
            return (
                box,
                [(*_broadcast(x, box[:-2]), box[-2], inner), (*_broadcast(other, box[:-2]), inner, box[-1])],
                resized,
            )
        case ops.Permute():
            return box, [tuple(box[axis] for axis in build.inverse(node.order))], resized
        case ops.Slice():
            picks = zip(node.starts, node.steps, box, strict=True)
            need = tuple(range(start + span.start * step, start + span[-1] * step + 1) for start, step, span in picks)
            return box, [need], lambda part: build.window(part, [0] * node.rank, _shape(box), node.steps)
        case ops.Reshape():
            return _plan_reshape(node, box)
        case ops.Concat():
            return _plan_concat(node, box)
        case ops.Pad():
            return _plan_pad(node, box)
        case ops.Resize() if node.mode == "nearest" and not any(map(int.__mod__, node.shape, x.shape)):
            return _plan_resize(node, box)
        case ops.Conv() | ops.Pool():
            return _plan_window(node, box)
    return whole(node), [whole(operand) for operand in node.inputs], node.on


def _plan_reshape(node: Node, box: Box) -> Plan:
    """Of each run of axes that the reshape merges or splits, only the first can be cropped."""
    x = node.inputs[0]
    need, made = list(whole(x)), list(whole(node))
    sources, axes = _axes_by_count(x), _axes_by_count(node)
    for before, after in itertools.pairwise(sorted({*sources.keys() & axes.keys(), node.size})):
        source, axis = sources[before], axes[before]
        theirs, ours = after // before // x.shape[source], after // before // node.shape[axis]
        span = _outwards(range(box[axis].start * ours, box[axis].stop * ours), math.lcm(theirs, ours))
        need[source], made[axis] = _divided(span, theirs), _divided(span, ours)
    return tuple(made), [tuple(need)], lambda part: build.reshape(part, _shape(tuple(made)))


def _axes_by_count(node: Node) -> dict[int, int]:
    """Each axis of more than one place, by the product of those before it."""
    return {math.prod(node.shape[:axis]): axis for axis, size in enumerate(node.shape) if size > 1}


def _outwards(span: range, step: int) -> range:
    return range(span.start - span.start % step, span.stop + -span.stop % step)


def _divided(span: range, step: int) -> range:
    return range(span.start // step, span.stop // step)


def _plan_resize(node: Node, box: Box) -> Plan:
    """Of a nearest one, by whole factors."""
    factors = [after // before for after, before in zip(node.shape, node.inputs[0].shape, strict=True)]
    made = tuple(map(_outwards, box, factors))
    return made, [tuple(map(_divided, made, factors))], lambda part: node.resized(_shape(made), part)


def _plan_pad(node: ops.Pad, box: Box) -> Plan:
    """An axis stays whole where the box holds only padding, or padding that is a mirror image."""
    made, need, pads = [], [], []
    for span, size, (before, after) in zip(box, node.inputs[0].shape, node.pads, strict=True):
        is_inside = span.start >= before and span.stop <= before + size
        if span.stop <= before or span.start >= before + size or not (is_inside or node.mode != "reflect"):
            span = range(before + size + after)
        made.append(span)
        need.append(range(max(span.start - before, 0), min(span.stop - before, size)))
        pads.append((max(before - span.start, 0), max(span.stop - before - size, 0)))

    def padded(part: Node) -> Node:
        return node.resized(_shape(tuple(made)), part).having(pads=tuple(pads)) if any(map(any, pads)) else part

    return tuple(made), [tuple(need)], padded


def _plan_concat(node: ops.Concat, box: Box) -> Plan:
    axis, offset = node.axis, 0
    needs: list[Box | None] = []
    for part in node.inputs:
        span = range(max(box[axis].start - offset, 0), min(box[axis].stop - offset, part.shape[axis]))
        needs.append((*box[:axis], span, *box[axis + 1 :]) if span else None)
        offset += part.shape[axis]
    return box, needs, lambda *parts: like(node, build.concat(parts, axis)) if len(parts) > 1 else parts[0]


def _plan_window(node: ops.Windowed, box: Box) -> Plan:
    x, spans, padding = node.inputs[0], [], []
    for axis, reach in enumerate(node.reach):
        start = box[1 + axis].start * node.stride[axis] - node.padding[2 * axis]
        stop = start + (len(box[1 + axis]) - 1) * node.stride[axis] + reach
        spans.append(range(max(start, 0), min(stop, x.shape[1 + axis])))
        padding += [max(-start, 0), max(stop - x.shape[1 + axis], 0)]
    if not all(spans):
        return whole(node), [whole(x)], node.on
    if not isinstance(node, ops.Conv):
        return (
            box,
            [(box[0], *spans, box[3])],
            lambda part: node.resized(_shape(box), part).having(padding=tuple(padding)),
        )
    one_to_one = node.is_depthwise and node.shape[3] == x.shape[3]
    channels = box[3] if one_to_one or node.groups == 1 else range(node.shape[3])
    rows = slice(channels.start, channels.stop)
    changes = rows_of(rows, weight=node.weight, bias=node.bias) if len(channels) < node.shape[3] else {}
    changes |= {"padding": padding, "groups": len(channels) if one_to_one else node.groups}
    need = (box[0], *spans, channels if one_to_one else range(x.shape[3]))
    return (*box[:3], channels), [need], lambda part: build.reconv(node, part, **changes)
