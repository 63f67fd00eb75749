"""What each plain operator computes, in PyTorch. The same functions run a graph and trace it."""

import math
import operator
import pickle
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils import _pytree as pytree

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.ir.windows import even_padding, pool_padding, real_share

Constant = Callable[[np.ndarray], Tensor]
Step = Callable[[Node, Sequence[Tensor]], Tensor]
aten = torch.ops.aten
_ChannelsFirst = ops.Convolution | ops.Pool | ops.Resize | ops.GroupNorm | ops.Prelu | ops.Shuffle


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
            operands = (
                [given.pop(node)] if isinstance(node, ops.Input) else [values[operand] for operand in node.inputs]
            )
            values[node] = (step or apply_to_each)(node, operands)
            for operand in set(node.inputs):
                readers[operand] -= 1
                if not readers[operand]:
                    del values[operand]
    return [values[node].expand(count, *node.shape).numpy() for node in graph.outputs]


def apply_to_each(node: Node, operands: Sequence[Tensor]) -> Tensor:
    """Operands and result have a first axis of samples, which has size 1 for a constant."""
    if isinstance(node, ops.Input | ops.Const):
        return operands[0] if operands else apply(node, [])[None]
    count = max(map(len, operands))
    if isinstance(node, ops.Unary | ops.Binary | ops.Table):
        return apply(node, operands)
    operands = [x if len(x) == count else x.expand(count, *x.shape[1:]) for x in operands]
    match node:  # These are most of a graph, and vmap takes longer than they do.
        case ops.Reshape():
            return operands[0].reshape(count, *node.shape)
        case ops.Permute():
            return operands[0].permute(0, *(axis + 1 for axis in node.order))
        case ops.Concat():
            return torch.cat(operands, node.axis + 1)
        case ops.Slice():
            spans = zip(node.starts, node.shape, node.steps, strict=True)
            return operands[0][:, *(slice(at, at + (size - 1) * step + 1, step) for at, size, step in spans)]
    if isinstance(node, _ChannelsFirst):
        return apply(node, [operands[0].flatten(0, 1)]).reshape(count, *node.shape)
    if count == 1 or isinstance(node, ops.Recurrent | ops.Opaque):
        return torch.stack([apply(node, sample) for sample in zip(*operands, strict=True)])
    return torch.vmap(lambda *sample: apply(node, sample))(*operands)


def apply(node: Node, operands: Sequence[Tensor], constant: Constant = _tensor) -> Tensor:
    """An operator with no attributes is the ATen operator of its name."""
    match node:
        case ops.Const():
            return constant(node.value)
        case ops.Binary() | ops.Comparison() | ops.Where() | ops.Matmul():
            return getattr(torch, node.op)(*operands)
        case ops.Lstm() if node.cell_limit is not None:
            return _clipped_lstm(node, operands, _given(constant, node.w_ih, node.w_hh, node.b_ih + node.b_hh))
        case ops.Unsigned() | ops.FloatEnd():
            return operands[0]
        case ops.Recurrent():
            return _recurrent(node, operands, _given(constant, node.w_ih, node.w_hh, node.b_ih, node.b_hh))
        case ops.Opaque():
            return _opaque(node, operands)
        case ops.Concat():
            return torch.cat(list(operands), node.axis)
        case ops.Gather():
            return torch.index_select(operands[0], node.axis, operands[1].reshape(-1)).reshape(node.shape)
    if isinstance(node, _ChannelsFirst):
        first = operands[0].permute(0, node.rank - 1, *range(1, node.rank - 1))
        return _channels_first(node, first, constant).permute(0, *range(2, node.rank), 1)
    return _of_one_tensor(node, operands[0], constant)


def _given(constant: Constant, *arrays: np.ndarray | None) -> list[Any]:
    return [None if array is None else constant(array) for array in arrays]


def _of_one_tensor(node: Node, x: Tensor, constant: Constant) -> Tensor:
    match node:
        case ops.Reduction():
            return getattr(torch, node.op)(x, node.axes[0] if isinstance(node, ops.ExtremeIndex) else node.axes, True)
        case ops.Linear():
            return F.linear(x, *_given(constant, node.weight, node.bias))
        case ops.Affine():
            return x * constant(node.scale) + constant(node.shift)
        case ops.Standardise():
            return (x - constant(node.offset)) * constant(node.gain)
        case ops.LayerNorm():
            return F.layer_norm(x, node.shape[-node.axes :], *_given(constant, node.weight, node.bias), node.eps)
        case ops.Table():
            values = {node.steps[0]: x}
            for step in node.steps[1:]:
                values[step] = apply(step, [values[operand] for operand in step.inputs], constant)
            return values[step]
        case ops.Clamp():
            return _clamp(node, x)
        case ops.Slice():
            return _slice(node, x)
        case ops.Pad():
            return _pad(node, x)
        case ops.LeakyRelu():
            return F.leaky_relu(x, node.slope)
        case ops.Elu():
            return F.elu(x, node.alpha)
        case ops.Gelu():
            return F.gelu(x, approximate="tanh" if node.approximate else "none")
        case ops.Pow():
            return x**node.exponent
        case ops.Softmax() | ops.LogSoftmax():
            return getattr(x, node.op)(-1)
        case ops.Reshape():
            return x.reshape(node.shape)
        case ops.Permute():
            return x.permute(node.order)
        case ops.Flip():
            return x.flip(node.axes)
        case ops.Spread():
            blocks = F.pad(x[:, :, None, :, None], [0, 0, 0, 1, 0, 0, 0, 1])
            return blocks.flatten(3, 4).flatten(1, 2)[:, :-1, :-1]
        case ops.Tile():
            return x.repeat(node.repeats)
        case ops.Cast():
            return x.to(getattr(torch, node.dtype))
    return getattr(aten, node.op)(x)


def _channels_first(node: _ChannelsFirst, x: Tensor, constant: Constant) -> Tensor:
    match node:
        case ops.Deconv():
            return _deconv(node, x, constant)
        case ops.Convolution():
            return _conv(node, x, constant)
        case ops.Pool():
            return _pool(node, x, constant)
        case ops.Resize():
            corners = node.align_corners if node.mode == "bilinear" else None
            return F.interpolate(x, node.shape[1:3], mode=node.mode, align_corners=corners)
        case ops.GroupNorm():
            return F.group_norm(x, node.groups, *_given(constant, node.weight, node.bias), node.eps)
        case ops.Prelu():
            return F.prelu(x, constant(node.slope))
        case ops.Shuffle():
            return (F.pixel_shuffle if isinstance(node, ops.DepthToSpace) else F.pixel_unshuffle)(x, node.block)


def _flat_pads(padding: Sequence[int]) -> list[int]:
    pairs = list(zip(padding[::2], padding[1::2], strict=True))
    return [side for pair in reversed(pairs) for side in pair]


def _conv(node: ops.Convolution, x: Tensor, constant: Constant) -> Tensor:
    weight, bias = np.moveaxis(node.weight, -1, 1), node.bias
    even, rest = even_padding(node)
    x = F.pad(x, _flat_pads(rest)) if any(rest) else x
    run = F.conv2d if isinstance(node, ops.Conv) else F.conv3d
    offsets = None if bias is None else constant(bias)
    # With AVX-512, oneDNN can return noise where a strided window fits only once along the last axis.
    is_safe = node.shape[-2] > 1 or node.stride[-1] == 1
    with nullcontext() if is_safe else torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        return run(x, constant(weight), offsets, node.stride, even, node.dilation, node.groups)


def _deconv(node: ops.Deconv, x: Tensor, constant: Constant) -> Tensor:
    weight, groups, (top, bottom, left, right) = node.weight, node.groups, node.padding
    grouped = weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, 4, 1, 2, 3)
    filters = constant(grouped.reshape(-1, *grouped.shape[2:]))
    bias = None if node.bias is None else constant(node.bias)
    extra = (top - bottom, left - right)
    if min(top, left, *extra) < 0 or any(more >= step for more, step in zip(extra, node.stride, strict=True)):
        whole = F.conv_transpose2d(x, filters, None, node.stride, 0, 0, groups, node.dilation)
        cropped = F.pad(whole, [-left, -right, -top, -bottom])
        return cropped if bias is None else cropped + bias[:, None, None]
    return F.conv_transpose2d(x, filters, bias, node.stride, (top, left), extra, groups, node.dilation)


def _pool(node: ops.Pool, x: Tensor, constant: Constant) -> Tensor:
    kernel, stride = node.kernel, node.stride
    if (form := pool_padding(node)) is not None:
        margins, ceil = form
        if isinstance(node, ops.MaxPool):
            return F.max_pool2d(x, kernel, stride, margins, ceil_mode=ceil)
        return F.avg_pool2d(x, kernel, stride, margins, ceil, count_include_pad=False)
    pads = _flat_pads(node.padding)
    if isinstance(node, ops.MaxPool):
        return F.max_pool2d(F.pad(x, pads, "replicate"), kernel, stride)
    return F.avg_pool2d(F.pad(x, pads), kernel, stride) * constant(1 / real_share(node))


def _clamp(node: ops.Clamp, x: Tensor) -> Tensor:
    x = x.round() if node.rounds else x
    if math.isinf(node.low) and math.isinf(node.high):
        return x
    if node.low == 0 and not node.explicit:
        # ExecuTorch's quantiser fuses these two with the layer before them.
        return F.relu(x) if math.isinf(node.high) else F.hardtanh(x, 0.0, node.high)
    return torch.clamp(x, *(None if math.isinf(bound) else bound for bound in (node.low, node.high)))


def _slice(node: ops.Slice, x: Tensor) -> Tensor:
    for axis, (start, step, size) in enumerate(zip(node.starts, node.steps, node.shape, strict=True)):
        if size != node.inputs[0].shape[axis]:
            x = aten.slice(x, axis, start, start + (size - 1) * step + 1, step)
    return x


def _pad(node: ops.Pad, x: Tensor) -> Tensor:
    if node.mode == "constant":
        return F.pad(x, [side for pair in reversed(node.pads) for side in pair], value=node.value)
    for axis, pair in enumerate(node.pads):
        if any(pair):
            others = (*node.shape[:axis], *node.inputs[0].shape[axis + 1 :])
            rows = x.movedim(axis, -1).reshape(1, math.prod(others), -1)
            x = F.pad(rows, pair, node.mode).reshape(*others, -1).movedim(-1, axis)
    return x


def _recurrent(node: ops.Recurrent, operands: Sequence[Tensor], weights: list[Tensor]) -> Tensor:
    x, *states = operands
    states = [state.unsqueeze(0) for state in states]
    run = getattr(aten, f"rnn_{node.activation}" if isinstance(node, ops.Rnn) else node.op).input
    x = x.flip(1) if node.reverse else x
    sequence, *last = run(
        x, states if isinstance(node, ops.Lstm) else states[0], weights, True, 1, 0.0, False, False, True
    )
    if node.result == "cell":
        return last[1].squeeze(0)
    return sequence.flip(1) if node.reverse else sequence


def _clipped_lstm(node: ops.Lstm, operands: Sequence[Tensor], weights: list[Tensor]) -> Tensor:
    assert node.cell_limit is not None
    (x, hidden, cell), (w_ih, w_hh, bias) = operands, weights
    steps = list(F.linear(x, w_ih, bias).unbind(1))
    for at in sorted(range(len(steps)), reverse=node.reverse):
        admit, forget, new, show = (steps[at] + F.linear(hidden, w_hh)).chunk(4, 1)
        cell = (forget.sigmoid() * cell + admit.sigmoid() * new.tanh()).clamp(-node.cell_limit, node.cell_limit)
        hidden = show.sigmoid() * cell.tanh()
        steps[at] = hidden = hidden if node.hidden is None else hidden.clamp(*node.hidden.span)
    return cell if node.result == "cell" else torch.stack(steps, 1)


def _opaque(node: ops.Opaque, operands: Sequence[Tensor]) -> Tensor:
    template, index = pickle.loads(node.call)
    args, kwargs = pytree.tree_map_only(ops.Operand, lambda place: operands[place.index], template)
    result = operator.attrgetter(node.name)(torch.ops)(*args, **kwargs)
    return result if index is None else result[index]
