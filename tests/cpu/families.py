"""For each family of kernels, a function that draws a random case on a Sketch."""

import math

import numpy as np
from cpu.sketch import FORMS

from nnapy.ops import (
    activation,
    arithmetic,
    conversion,
    convolution,
    indexing,
    joining,
    linear,
    logic,
    normalization,
    pooling,
    reduction,
    resize,
    shaping,
    slicing,
)
from nnapy.ops.padding import MirrorPad, Pad

UNWEIGHTED = tuple(form for form in FORMS if form != "dynamic")
FLOATS = ("float32", "float16")
# By name: the function, and the forms that it takes.
FAMILIES = {}


def family(forms=UNWEIGHTED):
    def register(draw):
        FAMILIES[draw.__name__] = draw, forms
        return draw

    return register


def fused(s):
    return s.pick("none", "none", "relu", "relu1", "relu6")


def image(s, channels, least=(1, 1)):
    """An input, and its layout."""
    batch, layout = s.pick(1, 1, 1, 2, 3), s.pick("NHWC", "NHWC", "NHWC", "NCHW")
    size = [length + s.pick(0, s.between(0, 4), s.between(0, 20)) for length in least]
    return s.tensor((batch, *size, channels) if layout == "NHWC" else (batch, channels, *size)), layout


def windowed(s, channels, dilates=True):
    """An input, a window that fits it, and the attributes of the operation."""
    window = s.pick((1, 1), (3, 3), (3, 3), (5, 5), s.pair(1, 4), s.pair(1, 9))
    dilation = s.pick((1, 1), (1, 1), s.pair(1, 3)) if dilates else (1, 1)
    reach = [(length - 1) * step + 1 for length, step in zip(window, dilation, strict=True)]
    explicit = tuple(s.pair(0, length - 1 + 2 * dilates) for length in reach)
    padding = s.pick("same", "same", "valid", explicit)
    x, layout = image(s, channels, (1, 1) if padding == "same" else reach)
    stride = s.pick((1, 1), (1, 1), (2, 2), s.pair(1, 4))
    attributes = {"stride": stride, "padding": padding, "activation": fused(s), "layout": layout}
    return x, window, attributes | ({"dilation": dilation} if dilates else {})


def weighted(s, op, x, shape, axis=0, run_time=0.2):
    weights = s.weights(shape, axis, is_input=s.chance(run_time))
    return s.apply(op, x, weights, s.bias(x, weights, shape[axis], is_input=s.chance(run_time)))


@family(FORMS)
def conv(s):
    s.expect_same_bytes()
    depth = s.channels()
    x, window, attributes = windowed(s, depth)
    weighted(s, convolution.Conv2D(**attributes), x, (s.channels(), *window, depth))


@family(("float32", "float16", "int16"))
def winograd(s):
    """Large enough that Winograd's way is mostly chosen, for floats."""
    depth, s.tolerance = s.pick(31, 32, 48, 65), max(s.tolerance, 5e-5)
    x, layout = image(s, depth, least=s.pair(5, 16))
    padding = s.pick("same", "valid", (s.pair(0, 3), s.pair(0, 3)))
    op = convolution.Conv2D(padding=padding, activation=fused(s), layout=layout)
    weighted(s, op, x, (s.pick(17, 32, 48, 65), 3, 3, depth), run_time=0)


@family(FLOATS)
def conv_3d(s):
    depth, channels, window = s.pick(1, 3, 8, 17), s.channels(), (s.between(1, 3), *s.pair(1, 3))
    x = s.tensor((s.pick(1, 2), s.between(3, 6), *s.pair(3, 9), depth))
    op = convolution.Conv3D(stride=(s.between(1, 2), *s.pair(1, 2)), padding=s.pick("same", "valid"))
    weighted(s, op, x, (*window, depth, channels), axis=4)


@family(FORMS)
def grouped_conv(s):
    s.expect_same_bytes()
    groups, depth, each = s.between(2, 5), s.pick(1, 2, 3, 4, 8, 17), s.pick(1, 2, 3, 8, 16, 17)
    x, window, attributes = windowed(s, groups * depth)
    weighted(s, convolution.Conv2D(**attributes), x, (groups * each, *window, depth))


@family(FORMS)
def depthwise(s):
    s.expect_same_bytes()
    depth = s.pick(s.channels(), s.channels(), 96, 130)
    x, window, attributes = windowed(s, depth)
    shape = (1, *window, depth * s.pick(1, 1, 1, 2, 3))
    weighted(s, convolution.DepthwiseConv2D(**attributes), x, shape, axis=3, run_time=0.1)


@family(FORMS)
def transposed_conv(s):
    s.expect_same_bytes()
    depth = s.channels()
    x, layout = image(s, depth)
    op = convolution.TransposeConv2D(
        stride=s.pair(1, 3), padding=s.pick("same", "valid"), activation=fused(s), layout=layout
    )
    weighted(s, op, x, (s.channels(), *s.pair(1, 5), depth))


@family(FORMS)
def fully_connected(s):
    s.expect_same_bytes()
    depth = s.pick(s.channels(), s.between(1, 300), 1024)
    x = s.tensor((s.pick(1, 1, 2, 3, 7, 13, 64), depth))
    weighted(
        s, linear.FullyConnected(activation=fused(s)), x, (s.pick(s.channels(), s.between(1, 300)), depth)
    )


@family(FORMS)
def batch_matmul(s):
    s.expect_same_bytes()
    rows, depth, columns, adj_x, adj_y = (
        s.channels(),
        s.channels(),
        s.channels(),
        s.chance(0.3),
        s.chance(0.5),
    )
    batch = [s.between(1, 3) for _ in range(s.between(0, 2))]
    left, right = ([s.pick(length, length, 1) for length in batch[s.pick(0, 0, 1) :]] for _ in range(2))
    x = s.tensor((*left, *((depth, rows) if adj_x else (rows, depth))))
    shape = (*right, *((columns, depth) if adj_y else (depth, columns)))
    if s.chance(0.5):
        y = s.tensor(shape, -(depth**-0.5), depth**-0.5)
    else:
        y = s.weights(shape, len(shape) - 1 - adj_y)
    s.apply(linear.BatchMatMul(adj_x=adj_x, adj_y=adj_y), x, y)


@family()
def pool(s):
    x, window, attributes = windowed(s, s.channels(), dilates=False)
    record = s.pick(pooling.AveragePool2D, pooling.MaxPool2D, *[pooling.L2Pool2D] * s.is_float)
    like = s.pick(x, None)
    if like is not None:
        s.expect_same_bytes()
    s.apply(record(window=window, **attributes), x, like=like)


@family()
def pool_of_large_image(s):
    """Its edges get steps of their own."""
    s.expect_same_bytes()
    x = s.tensor((1, s.between(44, 50), s.between(44, 50), s.pick(35, 48)))
    record = s.pick(pooling.MaxPool2D, pooling.MaxPool2D, pooling.AveragePool2D)
    s.apply(record(window=s.pair(2, 3), stride=s.pair(1, 2), padding="same"), x, like=x)


@family(("int8", "uint8"))
def sum_of_many_bytes(s):
    """Around the most that 16 bits can hold."""
    s.expect_same_bytes()
    long, other = s.pick(8, 256, 257, 258), s.pick(17, 33, 64, 65)
    shape, axis = s.pick(((2, long, other), 1), ((3, 16 * long + s.between(0, 1)), 1), ((2, 64 * long), 1))
    s.apply(reduction.Mean(axes=(axis,)), s.tensor(shape, low=s.pick(-2, 1.9)))


@family(("float32",))
def arg_max_of_enlarged_image(s):
    x = s.tensor((s.between(1, 2), *s.pair(2, 5), s.between(2, 21)))
    enlarged = s.apply(resize.ResizeBilinear(size=(s.between(20, 30), s.between(5, 70))), x, like=x)
    s.apply(reduction.ArgMax(axis=-1), enlarged, dtype="int64")


@family()
def reduce(s):
    shape = s.pick(s.shape(), s.shape(), s.shape(), (s.between(150, 200), 257))
    axes = tuple(s.rng.permutation(len(shape))[: s.between(1, len(shape))].tolist())
    record = s.pick(reduction.Mean, reduction.ReduceSum, reduction.ReduceMax, reduction.ReduceMin)
    if record is reduction.ReduceSum:
        s.tolerance += 2e-7 * math.prod(shape[axis] for axis in axes) ** 0.75
    s.apply(record(axes=axes, keep_dims=s.chance(0.5)), s.tensor(shape))


@family()
def arg_extreme(s):
    shape = s.shape()
    op = s.pick(reduction.ArgMax, reduction.ArgMin)(axis=s.between(-len(shape), len(shape) - 1))
    s.apply(op, s.tensor(shape), dtype=s.pick("int32", "int64"))


@family()
def normalize(s):
    shape = s.shape()
    axis, beta = s.pick(-1, s.between(0, len(shape) - 1)), s.pick(1.0, 0.3, 5.0)
    ops = [
        normalization.Softmax(beta=beta, axis=axis),
        normalization.LogSoftmax(beta=beta, axis=axis),
        normalization.L2Normalization(axis=axis),
    ]
    if s.is_float:
        radius = s.between(0, 5)
        ops += [
            normalization.LocalResponseNormalization(radius=radius, bias=1.5, alpha=0.3, beta=0.6, axis=axis)
        ]
        ops += [normalization.InstanceNormalization(gamma=1.5, beta=0.2, epsilon=0.01)] * (len(shape) == 4)
    s.apply(s.pick(*ops), s.tensor(shape))


def broadcastable(s, shape):
    return tuple(s.pick(length, length, 1) for length in shape[s.pick(0, s.between(0, len(shape))) :])


@family()
def binary(s):
    shape = s.shape()
    ops = [record(activation=fused(s)) for record in (arithmetic.Add, arithmetic.Sub, arithmetic.Mul)]
    op = s.pick(
        *ops, arithmetic.Maximum(), arithmetic.Minimum(), arithmetic.SquaredDifference(), arithmetic.Prelu()
    )
    if op.name not in ("MAXIMUM", "MINIMUM"):
        s.expect_same_bytes()
    operands = [s.tensor(shape), s.tensor(broadcastable(s, shape) or (1,), is_input=s.chance(0.6))]
    s.apply(op, *operands[:: s.pick(1, -1)])


@family()
def unary(s):
    s.expect_same_bytes()
    anywhere = [
        *(record() for record in (activation.Relu, activation.Relu6, activation.Logistic, activation.Tanh)),
        *(record() for record in (activation.HardSwish, arithmetic.Abs, arithmetic.Neg, arithmetic.Exp)),
        *(record() for record in (arithmetic.Square, arithmetic.Sin, arithmetic.Cos)),
        activation.Elu(alpha=0.7),
        activation.LeakyRelu(alpha=0.2),
        activation.Gelu(approximate=s.chance(0.5)),
    ]
    if s.is_float:
        anywhere += [arithmetic.Floor(), arithmetic.Ceil(), arithmetic.Round(), arithmetic.Sign()]
    positive = [arithmetic.Log(), arithmetic.Sqrt(), arithmetic.Rsqrt()]
    op = s.pick(*anywhere, *positive)
    s.apply(op, s.tensor(s.shape(), 0.2 if op in positive else -4, 4))


@family()
def compare_and_select(s):
    shape = s.shape()
    x, y = s.tensor(shape), s.tensor(broadcastable(s, shape) or (1,))
    record = s.pick(
        logic.Less, logic.LessEqual, logic.Greater, logic.GreaterEqual, logic.Equal, logic.NotEqual
    )
    s.outputs.append(condition := s.apply(record(), x, y, dtype="bool"))
    s.outputs.append(s.apply(reduction.ReduceAny(axes=(-1,), keep_dims=True), condition, dtype="bool"))
    s.apply(logic.Select(), condition, x, y)


@family(("int8", "uint8", "int16", "float16"))
def convert(s):
    real = s.apply(conversion.Dequantize(), s.tensor(s.shape()), dtype="float32")
    s.outputs.append(real)
    fresh = s.plain(s.rng.uniform(-3, 3, s.shape()).astype(np.float32))
    s.apply(conversion.Cast() if s.is_float else conversion.QuantizeOp(), fresh)


@family(("int8",))
def integers(s):
    shape, dtype = s.shape(), s.pick("int8", "uint8", "int16", "int32", "int64")
    limits = np.iinfo(dtype)
    x = s.plain(s.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    y = s.plain(s.rng.integers(max(limits.min, -3), 8, broadcastable(s, shape), dtype), s.chance(0.7))
    records = (arithmetic.Add, arithmetic.Mul, arithmetic.FloorDiv, arithmetic.FloorMod, arithmetic.Maximum)
    s.outputs.append(s.apply(s.pick(*records, arithmetic.BitwiseXor)(), x, y, dtype=dtype))
    s.apply(
        conversion.Cast(saturate=s.chance(0.5)), x, dtype=s.pick("uint8", "int16", "int32", "float32", "bool")
    )


@family()
def resizing(s):
    s.expect_same_bytes()
    x, layout = image(s, s.channels())
    record = s.pick(resize.ResizeBilinear, resize.ResizeNearestNeighbor)
    flags = s.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    height, width = s.dims(x)[1:3] if layout == "NHWC" else s.dims(x)[2:]
    s.apply(record(size=s.pick(s.pair(1, 30), (2 * height, 2 * width)), layout=layout, **flags), x, like=x)


def moved(s, x):
    """One random operation that only moves the elements of `x`."""
    shape = s.dims(x)
    rank, axis = len(shape), s.between(0, len(shape) - 1)
    begin = [s.between(0, length // 2) for length in shape]
    size = [s.between(1, length - first) for first, length in zip(begin, shape, strict=True)]
    strides = tuple(s.pick(1, 1, 2, 3, -1, -2) for _ in shape)
    whole = 2**rank - 1
    match s.between(0, 8):
        case 0 | 1:
            op = shaping.Transpose(permutation=tuple(s.rng.permutation(rank).tolist()))
        case 2:
            op = slicing.Slice(begin=tuple(begin), size=tuple(size))
        case 3:
            ends = (0,) * rank
            op = slicing.StridedSlice(begin=ends, end=ends, strides=strides, begin_mask=whole, end_mask=whole)
        case 4:
            op = Pad(paddings=tuple(s.pair(0, 2) for _ in shape))
        case 5:
            widths = tuple(s.pair(0, min(length - 1, 2)) for length in shape)
            op = MirrorPad(paddings=widths, mode=s.pick("reflect", "symmetric"))
        case 6:
            op = shaping.TileOp(multiples=tuple(s.between(2, 3) if at == axis else 1 for at in range(rank)))
        case 7:
            op = shaping.Reshape(shape=tuple(s.rng.permutation(shape).tolist()))
        case _:
            other = s.tensor((*shape[:axis], s.between(1, 5), *shape[axis + 1 :]), like=x)
            return s.apply(joining.Concatenation(axis=axis), *[x, other, x][s.pick(0, 1) :], like=x)
    return s.apply(op, x, like=x)


@family()
def movement(s):
    s.tolerance = s.steps = 0
    x = s.tensor(s.shape())
    for _ in range(s.between(1, 3)):
        x = moved(s, x)


@family()
def gather(s):
    s.tolerance = s.steps = 0
    shape = s.shape()
    axis, x = s.between(0, len(shape) - 1), s.tensor(shape, is_input=s.chance(0.7))
    places = s.rng.integers(shape[axis], size=s.pick((), (s.channels(),), s.pair(1, 5)))
    s.apply(indexing.Gather(axis=axis), x, s.plain(np.asarray(places, s.pick("int32", "int64"))), like=x)
