"""For each pass, a strategy for graphs on which it matches. A site takes `draw` and returns the graph's outputs."""

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from difftest.frontends.files.reading import aten
from difftest.ir import build, ops
from difftest.ir.build import binary, unary

SITES = {}


def site(function):
    SITES[function.__name__] = function
    return function


def between(draw, low, high):
    return draw(st.integers(low, high))


def one_of(draw, *choices):
    return draw(st.sampled_from(choices))


def values(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def tensor(*shape):
    return ops.Input((), shape)


def image(draw, channels=None, least=1, most=12):
    height, width = between(draw, least, most), between(draw, least, most)
    return tensor(one_of(draw, 1, 1, 2), height, width, channels or between(draw, 1, 10))


def any_tensor(draw, most=7):
    return tensor(*draw(st.lists(st.integers(1, most), min_size=1, max_size=5)))


def pair(draw, low, high):
    return between(draw, low, high), between(draw, low, high)


def conv(draw, x, stride=3, dilation=2, kernel=4, groups=None, outputs=None):
    groups = groups or one_of(draw, 1, 1, *(g for g in range(2, x.shape[3] + 1) if x.shape[3] % g == 0))
    weight = values(outputs or groups * between(draw, 1, 3), *pair(draw, 1, kernel), x.shape[3] // groups)
    bias = one_of(draw, None, "bias") and values(len(weight))
    padding = (*pair(draw, 0, 3), *pair(draw, 0, 3))
    made = build.conv(x, weight, bias, pair(draw, 1, stride), padding, pair(draw, 1, dilation), groups)
    assume(min(made.shape) > 0)
    return made


def pool(draw, x, op=None):
    kernel = pair(draw, 1, 9)
    padding = [one_of(draw, 0, between(draw, 0, size // 2)) for size in kernel for _ in range(2)]
    made = build.pool(
        op or one_of(draw, ops.MaxPool, ops.AvgPool), x, kernel, one_of(draw, kernel, pair(draw, 1, 6)), padding
    )
    assume(made is not x and min(made.shape) > 0)
    return made


def cropped(draw, x, step=1):
    starts = [between(draw, 0, size - 1) for size in x.shape]
    steps = [between(draw, 1, step) for _ in x.shape]
    sizes = [
        between(draw, 1, (size - start - 1) // gap + 1) for size, start, gap in zip(x.shape, starts, steps, strict=True)
    ]
    return build.window(x, starts, sizes, steps)


def scaled(draw, x):
    channels = x.shape[-1]
    constant = one_of(draw, np.float32(1.5), 1 + values(channels) / 8)
    op = one_of(draw, ops.Affine, ops.Neg, ops.Add, ops.Sub, ops.Mul, ops.Div)
    if op in (ops.Affine, ops.Neg):
        return unary(ops.Neg, x) if op is ops.Neg else build.affine(x, constant, values(channels))
    return binary(op, constant, x) if op is not ops.Div and draw(st.booleans()) else binary(op, x, constant)


@site
def channels_last_io(draw):
    x = tensor(1, *(between(draw, 2, 6) for _ in range(3)))
    return build.permute(conv(draw, build.permute(x, (0, 2, 3, 1))), (0, 3, 1, 2))


@site
def keep_activations(draw):
    y = conv(draw, image(draw))
    return build.concat([y, build.clamp(y, 0, one_of(draw, 6, np.inf))], between(draw, 0, 3))


@site
def fuse_activations(draw):
    x = image(draw)
    joined = conv(draw, x)
    moved = build.reshape(
        build.concat([joined, binary(ops.Add, tensor(*joined.shape), 1.0)], between(draw, 0, 3)), [-1]
    )
    return one_of(draw, build.clamp(moved, -1, 1), unary(ops.Tanh, moved))


@site
def fold_scales(draw):
    if draw(st.booleans()):
        return conv(draw, scaled(draw, image(draw)))
    y = conv(draw, image(draw))
    y = one_of(draw, lambda: y, lambda: pool(draw, y), lambda: build.clamp(y, 0), lambda: cropped(draw, y))()
    return scaled(draw, scaled(draw, y))


@site
def fold_pads(draw):
    x, sides = image(draw), [between(draw, 0, 1) for _ in range(4)]
    filled = build.pad(x, [(0, 0), sides[:2], sides[2:], (0, 0)], value=one_of(draw, 0.0, -1.5))
    reduced = build.reduce(one_of(draw, ops.Mean, ops.Sum), filled, [1, 2])
    return one_of(draw, reduced, conv(draw, build.pad_image(x, sides), kernel=6))


@site
def crop_unread(draw):
    y = conv(draw, image(draw, least=6))
    y = one_of(
        draw,
        lambda: pool(draw, y),
        lambda: build.concat([y, unary(ops.Softmax, y)], between(draw, 0, 3)),
        lambda: binary(ops.Mul, y, build.reduce(ops.Mean, y, [1])),
        lambda: build.reshape(build.permute(y, (0, 2, 1, 3)), (-1, y.shape[3])),
        lambda: build.matmul(y, build.permute(y, (0, 1, 3, 2))),
        lambda: build.linear(build.affine(y, values(y.shape[3])), values(5, y.shape[3]), values(5)),
    )()
    return cropped(draw, y, step=2)


@site
def rank_four(draw):
    x = tensor(*draw(st.lists(st.integers(2, 6), min_size=1, max_size=3)))
    y = build.concat([build.linear(x, values(x.shape[-1], x.shape[-1])), x], between(draw, 0, x.rank - 1))
    return build.reduce(ops.Mean, cropped(draw, unary(ops.Softmax, y)), [0])


@site
def join_convolutions(draw):
    x, stride = image(draw, least=3), pair(draw, 1, 2)
    sizes = draw(st.lists(st.sampled_from([1, 3, 5]), min_size=2, max_size=3))
    convs = [
        build.conv(x, values(n + 1, k, k, x.shape[3]), values(n + 1), stride, [k // 2] * 4) for n, k in enumerate(sizes)
    ]
    return one_of(draw, convs, build.concat(convs, 3), build.concat([build.clamp(each, 0) for each in convs], 3))


@site
def unroll_recurrent(draw):
    op, batch, steps, inputs, hidden = one_of(draw, "gru", "lstm", "rnn"), *(between(draw, 1, 4) for _ in range(4))
    rows = {"gru": 3, "lstm": 4, "rnn": 1}[op] * hidden
    states = [
        one_of(draw, tensor(batch, hidden), build.const(np.zeros((batch, hidden)))) for _ in range(1 + (op == "lstm"))
    ]
    attrs = {
        "w_ih": values(rows, inputs),
        "w_hh": values(rows, hidden) / 2,
        "b_ih": values(rows),
        "b_hh": values(1, rows)[0],
    }
    attrs |= {"reverse": draw(st.booleans()), "activation": one_of(draw, "tanh", "relu")}
    operands = (tensor(batch, steps, inputs), *states)
    sequence = ops.BY_NAME[op](operands, **attrs, result="sequence")
    return [sequence, ops.BY_NAME[op](operands, **attrs, result="cell")][: len(states)]


@site
def wide_softmax(draw):
    x = one_of(draw, any_tensor(draw), tensor(3, between(draw, 60, 300)))
    kept = values(*x.shape[-2:]) > 0
    kept[..., 0] = True
    masked = [build.where(build.const(kept), x, build.const(-np.inf)), binary(ops.Add, x, np.where(kept, 0.5, -1e9))]
    return one_of(draw, unary(ops.LogSoftmax, x), *(unary(ops.Softmax, each) for each in (x, *masked)))


@site
def wide_norms(draw):
    groups, members = pair(draw, 1, 3)
    x = image(draw, groups * members, least=2)
    if draw(st.booleans()):
        bias = one_of(draw, None, "bias") and values(x.shape[3])
        return ops.GroupNorm((x,), groups=groups, eps=1e-5, weight=values(1, x.shape[3])[0], bias=bias)
    axes = between(draw, 1, 3)
    assume(np.prod(x.shape[-axes:]) > 2)
    weight = one_of(draw, None, "weight") and values(*x.shape[-axes:])
    return ops.LayerNorm((x,), axes=axes, eps=1e-3, weight=weight, bias=weight)


@site
def one_table(draw):
    x = any_tensor(draw)
    functions = [unary(kind, x) for kind in (ops.Abs, ops.Mish, ops.Sign)]
    spelled = binary(ops.Div, binary(ops.Mul, x, build.clamp(binary(ops.Add, x, 3.0), 0, 6)), 6.0)
    leaky = build.where(binary(ops.Gt, x, 0.0), x, binary(ops.Mul, x, 0.1))
    return one_of(draw, *functions, spelled, leaky, unary(ops.Sqrt, unary(ops.Exp, x)))


@site
def divide_by_table(draw):
    x = any_tensor(draw)
    return binary(ops.Div, x, one_of(draw, unary(ops.Exp, tensor(*x.shape[-1:])), 2 + values(*x.shape) ** 2))


@site
def arithmetic_select(draw):
    x = any_tensor(draw)
    other = one_of(draw, tensor(*x.shape), build.const(0.0), build.const(-2.0))
    compared = binary(
        one_of(draw, ops.Gt, ops.Lt, ops.Ge, ops.Le), build.clamp(x, 0), one_of(draw, 0.0, tensor(x.shape[-1]))
    )
    condition = one_of(draw, compared, build.const(values(*x.shape) > 0))
    return one_of(draw, build.where(condition, x, other), build.where(condition, other, x), ops.Cast((compared,)))


@site
def prelu_as_maximum(draw):
    x = image(draw)
    return ops.Prelu((x,), slope=values(x.shape[-1]) * one_of(draw, 0, 0.1, 2) + one_of(draw, 0.25, 2))


@site
def scales_as_depthwise(draw):
    return scaled(draw, any_tensor(draw))


@site
def products_as_convolutions(draw):
    rows, inner, columns = (between(draw, 1, 5) for _ in range(3))
    leads = [one_of(draw, (), (1,), (3,), (2, 1), (2, 3)) for _ in range(2)]
    a, b = tensor(*leads[0], rows, inner), tensor(*leads[1], inner, columns)
    constant = [build.const(values(*each.shape)) for each in (a, b)]
    products = [build.matmul(a, b), build.matmul(constant[0], b), build.matmul(a, constant[1])]
    return one_of(draw, *products, build.linear(a, values(columns, inner), values(columns)))


@site
def isolate_windows(draw):
    if draw(st.booleans()):
        x = build.narrow(image(draw, least=4), 1, 1, 3)
        return one_of(draw, lambda: conv(draw, x), lambda: pool(draw, x))()
    product = build.matmul(build.narrow(tensor(2, 5, 4), 1, 1, 3), tensor(2, 4, between(draw, 1, 5)))
    return one_of(
        draw, build.pad(product, [(0, 0), pair(draw, 0, 2), (1, 0)]), build.concat([product, tensor(*product.shape)], 2)
    )


@site
def staged_reductions(draw):
    x = one_of(
        draw, any_tensor(draw, 12), tensor(*pair(draw, 1, 300)), tensor(1, *pair(draw, 60, 80), 3), tensor(2, 4099, 16)
    )
    axes = draw(st.sets(st.integers(0, x.rank - 1), min_size=1))
    op, long_slice = one_of(draw, ops.Mean, ops.Sum, ops.Amax, ops.Amin), build.narrow(tensor(1, 4200, 2), 1, 3, 4161)
    row = build.reshape(tensor(1, 6, between(draw, 2, 5), 3), (1, 1, -1, 3))
    stretch = build.narrow(row, 2, between(draw, 0, 4), row.shape[2] - between(draw, 4, 7))
    stretch = one_of(draw, stretch, build.clamp(stretch, 0))
    sums = [build.reduce(op, long_slice, [1]), build.reduce(op, stretch, [2])]
    return [build.reduce(op, binary(ops.Add, x, 1.0), axes), *sums]


@site
def argmax_on_npu(draw):
    x = one_of(draw, any_tensor(draw), any_tensor(draw), tensor(3, 200, 2))
    indices = build.reshape(build.reduce(ops.Argmax, tensor(2, 12, 5), [2]), (2, 3, 4))
    reduced = build.reduce(one_of(draw, ops.Argmax, ops.Argmin), x, [between(draw, 0, x.rank - 1)])
    return one_of(draw, reduced, reduced, build.permute(indices, one_of(draw, (2, 0, 1), (0, 2, 1))))


@site
def split_pools(draw):
    far_apart = build.pool(
        one_of(draw, ops.MaxPool, ops.AvgPool),
        tensor(1, *pair(draw, 90, 100), one_of(draw, 2, 4)),
        pair(draw, 2, 7),
        pair(draw, 4, 5),
    )
    one_row = build.pool(ops.MaxPool, tensor(1, 3, 8, 2), pair(draw, 2, 3), (5, 1), (1, 0, 0, 0))
    few = build.pool(one_of(draw, ops.MaxPool, ops.AvgPool), tensor(2, 9, 7, 2), pair(draw, 1, 2), pair(draw, 4, 5))
    uneven = build.pool(ops.MaxPool, tensor(1, 5, 6, 2), pair(draw, 2, 4), (1, 1), (0, 1, *pair(draw, 0, 1)))
    return one_of(draw, far_apart, one_row, few, uneven, *[pool(draw, image(draw, most=24))] * 3)


@site
def polyphase_deconvolution(draw):
    groups, inputs, outputs = (between(draw, 1, 3) for _ in range(3))
    x, stride = image(draw, groups * inputs, most=6), pair(draw, 1, 4)
    top, left = pair(draw, 0, 3)
    padding = (top, top - between(draw, 0, stride[0] - 1), left, left - between(draw, 0, stride[1] - 1))
    weight = values(groups * outputs, *pair(draw, 1, 5), inputs)
    made = build.deconv(
        x, weight, one_of(draw, None, "bias") and values(len(weight)), stride, padding, pair(draw, 1, 2), groups
    )
    assume(min(made.shape) > 0)
    return made


@site
def resize_as_convolution(draw):
    x, mode = image(draw, one_of(draw, None, None, 16), most=9), one_of(draw, "nearest", "bilinear")
    size = [one_of(draw, n * between(draw, 1, 5), (n - 1) * 2 + 1, between(draw, 1, 20)) for n in x.shape[1:3]]
    return build.resize(x, size, mode, mode == "bilinear" and draw(st.booleans()))


@site
def native_operators(draw):
    if draw(st.booleans()):
        return resize_as_convolution(draw)
    x = tensor(*draw(st.lists(st.integers(2, 5), min_size=1, max_size=4)))
    indices = build.reshape(ops.Input((), (1, 6), dtype="int32"), one_of(draw, (1, 6), (6,), (2, 3)))
    return ops.Gather((x, indices), axis=between(draw, 0, x.rank - 1))


@site
def sum_phases(draw):
    x, factors = tensor(1, *pair(draw, 1, 6), between(draw, 1, 9)), one_of(draw, (2, 2), (1, 2), (3, 1), (2, 3))
    size = [length * factor for length, factor in zip(x.shape[1:3], factors, strict=True)]
    lateral = build.conv(tensor(1, *size, 5), values(x.shape[3], 1, 1, 5), one_of(draw, None, values(x.shape[3])))
    terms = build.resize(x, size, one_of(draw, "nearest", "bilinear")), lateral
    return binary(ops.Add, *draw(st.permutations([one_of(draw, each, build.clamp(each, 0)) for each in terms])))


@site
def borders_at_source(draw):
    layer = conv(draw, image(draw))
    layer = one_of(draw, layer, build.conv(build.clamp(layer, 0), values(3, 1, 1, layer.shape[3]), values(3)))
    borders = [(0, 0), (between(draw, 1, 2), between(draw, 0, 2)), pair(draw, 0, 3), (0, 0)]
    return build.pad(one_of(draw, layer, build.clamp(layer, 0)), borders, "replicate")


@site
def shuffle_as_convolution(draw):
    block, height, width, channels = (between(draw, low, 3) for low in (2, 1, 1, 1))
    small, large = (2, height, width, channels * block**2), (2, height * block, width * block, channels)
    made = build.conv(tensor(2, height, width, 3), values(small[3], 1, 1, 3), values(small[3]))
    shuffles = [ops.DepthToSpace((x,), block=block) for x in (tensor(*small), made, unary(ops.Tanh, made))]
    return one_of(draw, *shuffles, ops.SpaceToDepth((tensor(*large),), block=block))


@site
def slices_and_joins(draw):
    x = any_tensor(draw)
    axis = between(draw, 0, x.rank - 1)
    picks = np.array(draw(st.lists(st.integers(0, x.shape[axis] - 1), min_size=1, max_size=30)))
    return one_of(
        draw,
        lambda: build.pad(
            x, [pair(draw, 0, size - 1) for size in x.shape], one_of(draw, "reflect", "replicate", "constant"), 2
        ),
        lambda: cropped(draw, x),
        lambda: build.permute(tensor(2, 65537), (1, 0)),
        lambda: build.pad_image(
            image(draw, least=3), (*pair(draw, 0, 2), *pair(draw, 0, 2)), one_of(draw, "reflect", "replicate")
        ),
        lambda: build.flip(x, draw(st.sets(st.integers(0, x.rank - 1), min_size=1))),
        lambda: build.tile(x, [between(draw, 1, 6 if a == axis else 2) for a in range(x.rank)]),
        lambda: binary(ops.Add, tensor(*x.shape[:-1], 1), tensor(3)),
        lambda: ops.Gather((x, build.const(picks)), axis=axis),
    )()


@site
def strided_slices(draw):
    return cropped(draw, any_tensor(draw, 12), step=5)


@site
def legal_convolutions(draw):
    volume = build.conv3d(
        tensor(2, 5, 4, 4, 4), values(6, 2, 3, 1, 2), values(6), (2, 1, 1), (1, 1, 0, 0, 0, 0), (2, 1, 1), groups=2
    )
    tall = build.conv(tensor(1, 80, 3, 2), values(2, between(draw, 65, 80), 2, 2), values(2), padding=(3, 0, 0, 0))
    far_apart = build.conv(tensor(1, 70, 75, 2), values(3, 5, 5, 2), values(3), pair(draw, 4, 5), (2, 2, 2, 2))
    return one_of(
        draw, volume, tall, far_apart, *[conv(draw, image(draw, one_of(draw, 1, 4, 16, 24), most=16), stride=7)] * 6
    )


@site
def fold_dilation(draw):
    row = tensor(1, 1, between(draw, 20, 40), 4)
    along_row = build.conv(row, values(4, 1, 3, 4), None, (1, 1), (0, 0, *pair(draw, 0, 9)), (1, between(draw, 3, 8)))
    return one_of(draw, along_row, *[conv(draw, image(draw, least=8, most=20), step, 8, 3) for step in (1, 3)])


def folded_row(draw, x, width):
    """As `fold_dilation` leaves a layer."""
    (batch, _, length, channels), top = x.shape, one_of(draw, 0, 0, 1)
    rows = build.reshape(build.pad_image(x, (0, 0, 0, -length % width)), (batch, -1, width, channels))
    y = build.conv(rows, values(channels, 2, 1, channels), values(channels), padding=(top, 0, 0, 0))
    kept = length + (top - 1) * width + one_of(draw, 0, 0, -1, -length % width)
    return build.narrow(build.reshape(y, (batch, 1, -1, channels)), 2, 0, kept)


@site
def chain_folds(draw):
    width = between(draw, 2, 4)
    first = folded_row(draw, tensor(one_of(draw, 1, 2), 1, between(draw, 30, 50), 3), width)
    return folded_row(draw, one_of(draw, first, build.clamp(first, 0), unary(ops.Tanh, first)), 2 * width)


@site
def pad_operands(draw):
    (height, width), channels = pair(draw, 3, 7), between(draw, 1, 3)
    column, row = tensor(1, channels, height, 1), tensor(1, one_of(draw, 1, channels), 1, width)
    product = one_of(draw, build.matmul(column, row), binary(ops.Mul, row, column), binary(ops.Sub, row, column))
    pads = [(0, 0), (0, 0), pair(draw, 0, 2), pair(draw, 1, 2)]
    return build.pad(product, pads, one_of(draw, "reflect", "replicate"))


@site
def fold_width(draw):
    return conv(draw, image(draw, between(draw, 1, 4), most=32), stride=6, kernel=7)


@site
def fold_rows(draw):
    return conv(draw, image(draw, least=8, most=24), stride=7, kernel=7)


@site
def gather_taps(draw):
    return conv(draw, image(draw, between(draw, 1, 3), least=5), dilation=1, kernel=5, groups=1, outputs=32)


@site
def fast_copies(draw):
    x = tensor(1, *pair(draw, 8, 12), 8)
    return one_of(
        draw,
        build.concat([x, unary(ops.Tanh, x), x], between(draw, 1, 3)),
        build.pad_image(x, (1, 0, 2, 0)),
        build.narrow(x, 1, 1, 6),
    )


@site
def pack_lanes(draw):
    x = tensor(*draw(st.lists(st.integers(2, 8), min_size=3, max_size=5)))
    other = tensor(*(one_of(draw, 1, size) for size in x.shape))
    return one_of(
        draw, unary(ops.Tanh, x), binary(ops.Sub, other, x), build.permute(x, draw(st.permutations(range(x.rank))))
    )


@site
def work_in_place(draw):
    x = tensor(*one_of(draw, (16, 32), (2, 4, 8, 8), (1, 2, 4, 8, 8)))
    y = one_of(
        draw, binary(ops.Mul, x, x), unary(ops.Tanh, binary(ops.Sub, 2.0, x)), binary(ops.Add, x, tensor(*x.shape[-1:]))
    )
    moved = build.reshape(y, one_of(draw, (1, 8, 4, 16), (1, 4, -1, x.shape[-1])))
    return one_of(draw, lambda: moved, lambda: conv(draw, moved), lambda: pool(draw, moved))()


@site
def unpadded_storage(draw):
    x = unary(ops.Tanh, tensor(between(draw, 1, 3), *pair(draw, 12, 20), between(draw, 1, 8)))
    return one_of(draw, lambda: conv(draw, x), lambda: pool(draw, x))()


@site
def share_repeats(draw):
    x = image(draw)
    y = conv(draw, x)
    other = y.having(weight=y.weight * one_of(draw, 1, 2))
    return [binary(ops.Add, y, other), unary(ops.Tanh, x), unary(ops.Tanh, x), build.clamp(x, 0), build.clamp(x, 1)]


@site
def share_views(draw):
    x = tensor(2, 4, 6, 8)
    other = tensor(*(one_of(draw, 1, size) for size in x.shape))
    view = build.reshape(x, one_of(draw, (8, 6, 8), (2, 24, 8), (1, 2, 4, 48), (384,)))
    return [unary(ops.Tanh, view), binary(ops.Maximum, x, binary(ops.Sub, other, x))]


@site
def merge_layers(draw):
    x = image(draw)
    y = one_of(draw, lambda: conv(draw, x), lambda: build.linear(x, values(6, x.shape[3]), values(6)))()
    y = one_of(draw, y, build.clamp(y))
    flat, mixing = build.reshape(y, (-1, y.shape[3])), values(2, y.shape[3])
    return one_of(
        draw,
        build.linear(flat, mixing, values(2)),
        build.conv(y, mixing[:, None, None]),
        build.reduce(one_of(draw, ops.Sum, ops.Mean), y, [3]),
    )


@site
def merge_skips(draw):
    x = tensor(1, between(draw, 8, 12), between(draw, 8, 12), between(draw, 4, 9))
    depth, added, gap = x.shape[3], pair(draw, 0, 3), between(draw, 1, 2)
    groups = one_of(draw, 1, depth)
    spatial = build.conv(x, values(depth, 3, 3, depth // groups), values(depth), (1, 1), [gap] * 4, (gap, gap), groups)
    source = one_of(draw, x, spatial, build.clamp(spatial), build.clamp(spatial, 0), tensor(*x.shape[:3], 5))
    layer = build.conv(source, values(depth + sum(added), 1, 1, source.shape[3]), values(depth + sum(added)))
    skip = one_of(draw, x, build.conv(x, values(depth, 1, 1, depth), values(depth)))
    terms = [one_of(draw, layer, build.clamp(layer)), build.pad(skip, [(0, 0)] * 3 + [added])]
    total = one_of(draw, lambda y: y, build.clamp)(binary(ops.Add, *draw(st.permutations(terms))))
    readers = [build.conv(total, values(count, 1, 1, total.shape[3])) for count in range(3, between(draw, 3, 5))]
    return readers or total


@site
def split_heavy_heads(draw):
    depth, side = between(draw, 30, 34), 3
    x = build.conv(tensor(1, 26, 26, depth), values(depth, 5, 5, depth) / 30, padding=(2, 2, 2, 2))
    outputs = between(draw, 490, 520)
    bias = one_of(draw, None, "bias") and values(outputs)
    return build.conv(build.window(x, [0] * 4, (1, side, side, depth)), values(outputs, side, side, depth), bias)


@site
def softmax_of_two(draw):
    x = image(draw)
    y = one_of(draw, lambda: conv(draw, x, groups=1, outputs=2), lambda: build.linear(x, values(2, x.shape[3])))()
    return unary(ops.Softmax, one_of(draw, y, build.clamp(y), build.reshape(y, (-1, 2))))


@site
def unfold_width(draw):
    x = image(draw, one_of(draw, 10, 16, 18, 24), least=3)
    weight = values(between(draw, 1, 9), one_of(draw, 1, 3), one_of(draw, 2, 3), x.shape[3])
    padding = (*pair(draw, 0, 1), *pair(draw, 0, 2))
    return build.conv(x, weight, values(len(weight)), (between(draw, 1, 2), 1), padding)


@site
def separate_scales(draw):
    x = any_tensor(draw)
    x = one_of(draw, x, build.reshape(binary(ops.Mul, x, x), (-1,)))
    return [one_of(draw, binary(ops.Maximum, x, tensor(*x.shape)), build.clamp(x, 0)), unary(ops.Tanh, x)]


@site
def wide_intermediates(draw):
    return conv(draw, build.clamp(conv(draw, image(draw, least=6)), 0))


@site
def unjoin(draw):
    x = image(draw)
    both = build.concat([x, unary(ops.Tanh, x), build.clamp(x, 0)], 3)
    start = between(draw, 0, 2 * x.shape[3])
    return [unary(ops.Sigmoid, build.narrow(both, 3, start, 1)), build.narrow(both, 1, 0, 1)]


@site
def shallow_masks(draw):
    scores = tensor(2, 3, between(draw, 2, 9))
    # The first position is never masked, since a row with none left has no meaning.
    later = np.minimum(np.arange(scores.shape[2]), 1)
    hidden = binary(ops.Gt, binary(ops.Mul, tensor(one_of(draw, 1, 2), 1, scores.shape[2]), later), 0.1)
    masked = one_of(
        draw,
        build.where(hidden, build.const(one_of(draw, -np.inf, -1e9)), scores),
        binary(ops.Add, scores, binary(ops.Mul, ops.Cast((hidden,)), -1e9)),
    )
    return unary(ops.Softmax, masked)


@site
def dead_channels(draw):
    x, alive = image(draw, least=4), np.arange(8) % between(draw, 2, 4) > 0
    y = build.clamp(build.conv(x, values(8, 1, 1, x.shape[3]) * alive.reshape(-1, 1, 1, 1), values(8)), 0)
    if draw(st.booleans()):
        y = build.clamp(build.conv(y, values(8, 3, 3, 1), values(8), padding=(1, 1, 1, 1), groups=8), 0)
    return conv(draw, y, stride=2, dilation=1, kernel=2, groups=1)


@site
def split_long_axes(draw):
    sizes = [between(draw, 65537, 66000), between(draw, 1, 2)]
    x = tensor(1, *one_of(draw, sizes, sizes[::-1]), between(draw, 1, 2))
    return one_of(draw, conv, pool)(draw, x)


@site
def swap_axes(draw):
    x = tensor(1, between(draw, 16, 20), between(draw, 7, 9), 3)
    y = conv(draw, build.clamp(conv(draw, x, stride=2, dilation=1, kernel=3), 0), stride=1, dilation=1, kernel=2)
    return one_of(draw, y, build.pool(ops.MaxPool, y, (2, 1), (2, 1)))


@site
def sums_by_convolution(draw):
    x = unary(ops.Tanh, tensor(1, 16, between(draw, 8, 10), 16))
    return binary(one_of(draw, ops.Add, ops.Sub), build.conv(x, values(16, 1, 1, 16)), x)


@site
def sampling_as_product(draw):
    x, size = tensor(1, between(draw, 1, 3), *pair(draw, 2, 9)), pair(draw, 1, 9)
    options = between(draw, 0, 1), between(draw, 0, 2), draw(st.booleans())  # the mode, the padding and the corners
    return aten("grid_sampler_2d", x, 0.7 * values(1, *size, 2), *options)


@site
def join_recurrent(draw):
    kind, gates, states = one_of(draw, (ops.Gru, 3, 1), (ops.Lstm, 4, 2))
    x, outputs = tensor(between(draw, 1, 2), between(draw, 1, 4), 3), []
    for units in range(2, between(draw, 4, 5)):
        sizes = {"w_ih": (3,), "w_hh": (units,), "b_ih": (), "b_hh": ()}
        weights = {name: 0.5 * values(gates * units, *rest) for name, rest in sizes.items()}
        first = [one_of(draw, tensor(x.shape[0], units), build.const(values(x.shape[0], units))) for _ in range(states)]
        form = {"reverse": draw(st.booleans()), "activation": "", **weights}
        outputs += [kind((x, *first), **form, result=result) for result in ("sequence", "cell")[:states]]
    return outputs
