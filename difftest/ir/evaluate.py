"""What each plain operator computes, in PyTorch. The same functions run a graph and trace it."""

import math
import operator
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils import _pytree as pytree

from difftest.ir.graph import BINARY, COMPARISONS, RECURRENT, REDUCTIONS, UNARY, Graph, Node, Operand
from difftest.ir.windows import even_padding, pool_padding, real_share

Constant = Callable[[np.ndarray], Tensor]
Step = Callable[[Node, Sequence[Tensor]], Tensor]
aten = torch.ops.aten


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, order="C"))


def evaluate(graph: Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Run the float graph on one sample that is already in its layout."""
    return [array[0] for array in run(graph, [np.asarray(array)[None] for array in inputs])]


def run(graph: Graph, inputs: Sequence[np.ndarray], step: Step | None = None) -> list[np.ndarray]:
    """Run the samples along the first axis of `inputs`. `step` computes each node in place of `apply_to_each`."""
    count = len(inputs[0])
    given = {node: _tensor(array) for node, array in zip(graph.inputs, inputs, strict=True)}
    readers = {node: len(users) + (node in graph.outputs) for node, users in graph.users.items()}
    values: dict[Node, Tensor] = {}
    with torch.no_grad():
        for node in graph.nodes:
            operands = [given.pop(node)] if node.op == "input" else [values[operand] for operand in node.inputs]
            values[node] = (step or apply_to_each)(node, operands)
            for operand in set(node.inputs):
                readers[operand] -= 1
                if not readers[operand]:
                    del values[operand]
    return [values[node].expand(count, *node.shape).numpy() for node in graph.outputs]


def apply_to_each(node: Node, operands: Sequence[Tensor]) -> Tensor:
    """Operands and result have a first axis of samples, which has size 1 for a constant."""
    if node.op in ("input", "const"):
        return operands[0] if operands else apply(node, [])[None]
    count = max(map(len, operands))
    if node.op in UNARY | BINARY | {"table"}:
        return apply(node, operands)
    operands = [operand.expand(count, *operand.shape[1:]) for operand in operands]
    if node.op in _CHANNELS_FIRST:
        return apply(node, [operands[0].flatten(0, 1)]).reshape(count, *node.shape)
    if count == 1 or node.op in RECURRENT or node.op == "opaque":
        return torch.stack([apply(node, sample) for sample in zip(*operands, strict=True)])
    return torch.vmap(lambda *sample: apply(node, sample))(*operands)


def apply(node: Node, operands: Sequence[Tensor], constant: Constant = _tensor) -> Tensor:
    def weights(*names: str) -> list[Any]:
        return [None if node[name] is None else constant(node[name]) for name in names]

    if node.op == "const":
        return constant(node["value"])
    if node.op in BINARY | COMPARISONS or node.op in ("where", "matmul"):
        return getattr(torch, node.op)(*operands)
    if node.op in RECURRENT:
        return _recurrent(node, operands, weights("w_ih", "w_hh", "b_ih", "b_hh"))
    if node.op == "opaque":
        return _opaque(node, operands)
    x = operands[0]
    if node.op in REDUCTIONS:
        return getattr(torch, node.op)(x, node["axes"][0] if "arg" in node.op else node["axes"], keepdim=True)
    if node.op in _CHANNELS_FIRST:
        first = x.permute(0, node.rank - 1, *range(1, node.rank - 1))
        return _CHANNELS_FIRST[node.op](node, first, constant).permute(0, *range(2, node.rank), 1)
    match node.op:
        case "linear":
            return F.linear(x, *weights("weight", "bias"))
        case "affine":
            return x * constant(node["scale"]) + constant(node["shift"])
        case "layer_norm":
            return F.layer_norm(x, node.shape[-node["axes"] :], *weights("weight", "bias"), node["eps"])
        case "table":
            values = {node["steps"][0]: x}
            for step in node["steps"][1:]:
                values[step] = apply(step, [values[operand] for operand in step.inputs], constant)
            return values[step]
        case "concat":
            return torch.cat(list(operands), node["axis"])
        case "gather":
            return torch.index_select(x, node["axis"], operands[1].reshape(-1)).reshape(node.shape)
    return _WITH_ATTRIBUTES[node.op](node, x) if node.op in _WITH_ATTRIBUTES else getattr(aten, node.op)(x)


def _flat_pads(padding: Sequence[int]) -> list[int]:
    pairs = list(zip(padding[::2], padding[1::2], strict=True))
    return [side for pair in reversed(pairs) for side in pair]


def _conv(node: Node, x: Tensor, constant: Constant) -> Tensor:
    weight, bias = np.moveaxis(node["weight"], -1, 1), node["bias"]
    even, rest = even_padding(node)
    x = F.pad(x, _flat_pads(rest)) if any(rest) else x
    run = F.conv2d if node.op == "conv" else F.conv3d
    offsets = None if bias is None else constant(bias)
    return run(x, constant(weight), offsets, node["stride"], even, node["dilation"], node["groups"])


def _deconv(node: Node, x: Tensor, constant: Constant) -> Tensor:
    weight, groups, (top, bottom, left, right) = node["weight"], node["groups"], node["padding"]
    grouped = weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, 4, 1, 2, 3)
    filters = constant(grouped.reshape(-1, *grouped.shape[2:]))
    bias = None if node["bias"] is None else constant(node["bias"])
    extra = (top - bottom, left - right)
    return F.conv_transpose2d(x, filters, bias, node["stride"], (top, left), extra, groups, node["dilation"])


def _pool(node: Node, x: Tensor, constant: Constant) -> Tensor:
    kernel, stride = node["kernel"], node["stride"]
    if (form := pool_padding(node)) is not None:
        margins, ceil = form
        if node.op == "max_pool":
            return F.max_pool2d(x, kernel, stride, margins, ceil_mode=ceil)
        return F.avg_pool2d(x, kernel, stride, margins, ceil, count_include_pad=False)
    pads = _flat_pads(node["padding"])
    if node.op == "max_pool":
        return F.max_pool2d(F.pad(x, pads, "replicate"), kernel, stride)
    return F.avg_pool2d(F.pad(x, pads), kernel, stride) * constant(1 / real_share(node))


def _resize(node: Node, x: Tensor, _: Constant) -> Tensor:
    corners = node["align_corners"] if node["mode"] == "bilinear" else None
    return F.interpolate(x, node.shape[1:3], mode=node["mode"], align_corners=corners)


def _group_norm(node: Node, x: Tensor, constant: Constant) -> Tensor:
    weight, bias = (None if node[name] is None else constant(node[name]) for name in ("weight", "bias"))
    return F.group_norm(x, node["groups"], weight, bias, node["eps"])


_CHANNELS_FIRST: dict[str, Callable[[Node, Tensor, Constant], Tensor]] = {
    "conv": _conv,
    "conv3d": _conv,
    "deconv": _deconv,
    "max_pool": _pool,
    "avg_pool": _pool,
    "resize": _resize,
    "group_norm": _group_norm,
    "prelu": lambda node, x, constant: F.prelu(x, constant(node["slope"])),
    "depth_to_space": lambda node, x, _: F.pixel_shuffle(x, node["block"]),
    "space_to_depth": lambda node, x, _: F.pixel_unshuffle(x, node["block"]),
}


def _clamp(node: Node, x: Tensor) -> Tensor:
    if node["low"] == 0 and not node.hints.get("explicit"):
        # ExecuTorch's quantiser fuses these two with the layer before them.
        return F.relu(x) if math.isinf(node["high"]) else F.hardtanh(x, 0.0, node["high"])
    return torch.clamp(x, *(None if math.isinf(bound) else bound for bound in (node["low"], node["high"])))


def _slice(node: Node, x: Tensor) -> Tensor:
    for axis, (start, step, size) in enumerate(zip(node["starts"], node["steps"], node.shape, strict=True)):
        if size != node.inputs[0].shape[axis]:
            x = aten.slice(x, axis, start, start + (size - 1) * step + 1, step)
    return x


def _pad(node: Node, x: Tensor) -> Tensor:
    if node["mode"] == "constant":
        return F.pad(x, [side for pair in reversed(node["pads"]) for side in pair], value=node["value"])
    for axis, pair in enumerate(node["pads"]):
        if any(pair):
            others = (*node.shape[:axis], *node.inputs[0].shape[axis + 1 :])
            rows = x.movedim(axis, -1).reshape(1, math.prod(others), -1)
            x = F.pad(rows, pair, node["mode"]).reshape(*others, -1).movedim(-1, axis)
    return x


_WITH_ATTRIBUTES: dict[str, Callable[[Node, Tensor], Tensor]] = {
    "clamp": _clamp,
    "slice": _slice,
    "pad": _pad,
    "leaky_relu": lambda node, x: F.leaky_relu(x, node["slope"]),
    "elu": lambda node, x: F.elu(x, node["alpha"]),
    "gelu": lambda node, x: F.gelu(x, approximate="tanh" if node["approximate"] else "none"),
    "pow": lambda node, x: x ** node["exponent"],
    "softmax": lambda _, x: x.softmax(-1),
    "log_softmax": lambda _, x: x.log_softmax(-1),
    "reshape": lambda node, x: x.reshape(node.shape),
    "permute": lambda node, x: x.permute(node["order"]),
    "flip": lambda node, x: x.flip(node["axes"]),
    "tile": lambda node, x: x.repeat(node["repeats"]),
    "cast": lambda node, x: x.to(getattr(torch, node.dtype)),
}


def _recurrent(node: Node, operands: Sequence[Tensor], weights: list[Tensor]) -> Tensor:
    x, *states = operands
    states = [state.unsqueeze(0) for state in states]
    run = getattr(aten, f"rnn_{node['activation']}" if node.op == "rnn" else node.op).input
    x = x.flip(1) if node["reverse"] else x
    sequence, *last = run(x, states if node.op == "lstm" else states[0], weights, True, 1, 0.0, False, False, True)
    if node["result"] == "cell":
        return last[1].squeeze(0)
    return sequence.flip(1) if node["reverse"] else sequence


def _opaque(node: Node, operands: Sequence[Tensor]) -> Tensor:
    template, index = pickle.loads(node["call"])
    args, kwargs = pytree.tree_map_only(Operand, lambda place: operands[place.index], template)
    result = operator.attrgetter(node["name"])(torch.ops)(*args, **kwargs)
    return result if index is None else result[index]
