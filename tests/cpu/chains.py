"""Random networks of the blocks that real models are made of."""

import math

from cpu.families import broadcastable, fused, moved, weighted

from nnapy.ops import (
    activation,
    arithmetic,
    convolution,
    indexing,
    joining,
    linear,
    normalization,
    padding,
    pooling,
    reduction,
    resize,
    shaping,
    slicing,
)

WIDTHS = (3, 8, 16, 17, 24, 32)
LARGEST_SIDE = 48


def _conv(s, x, channels, window=(1, 1), **attributes):
    op = convolution.Conv2D(**{"padding": "same", "activation": fused(s)} | attributes)
    return weighted(s, op, x, (channels, *window, s.dims(x)[3]), run_time=0.03)


def _depthwise(s, x, window, **attributes):
    op = convolution.DepthwiseConv2D(**{"padding": "same", "activation": fused(s)} | attributes)
    return weighted(s, op, x, (1, *window, s.dims(x)[3]), axis=3, run_time=0)


def plain(s, x):
    return _conv(
        s, x, s.pick(*WIDTHS), s.pick((1, 1), (3, 3), s.pair(1, 4)), stride=s.pick((1, 1), s.pair(1, 2))
    )


def inverted_residual(s, x):
    wide = _conv(s, x, s.pick(32, 48, 65, 96))
    filtered = _depthwise(s, wide, s.pick((3, 3), (5, 5)), dilation=s.pick((1, 1), (1, 1), (2, 2)))
    return s.apply(arithmetic.Add(), x, _conv(s, filtered, s.dims(x)[3], activation="none"))


def padded_downsample(s, x):
    padded = s.apply(padding.Pad(paddings=((0, 0), s.pair(1, 2), s.pair(1, 2), (0, 0))), x, like=x)
    return _conv(s, _depthwise(s, padded, (3, 3), stride=(2, 2), padding="valid"), s.pick(*WIDTHS))


def padded_channels(s, x):
    wider = s.apply(padding.Pad(paddings=((0, 0), (0, 0), (0, 0), (0, s.between(1, 9)))), x, like=x)
    return s.apply(arithmetic.Add(activation="relu"), wider, _conv(s, x, s.dims(wider)[3], (3, 3)))


def concatenation(s, x):
    channels, axis = s.dims(x)[3], s.pick(3, 3, 3, 1, 2)
    parts = [x, _conv(s, x, channels), _depthwise(s, x, (3, 3))][s.pick(0, 1) :]
    return _conv(s, s.apply(joining.Concatenation(axis=axis), *parts), s.pick(*WIDTHS))


def squeeze_excite(s, x):
    mean = s.apply(reduction.Mean(axes=(1, 2), keep_dims=True), x)
    gate = s.apply(activation.Logistic(), _conv(s, _conv(s, mean, 4), s.dims(x)[3], activation="none"))
    return s.apply(arithmetic.Mul(), x, gate)


def upsample(s, x):
    size = tuple(min(s.pick(2 * length, length + 3), LARGEST_SIDE) for length in s.dims(x)[1:3])
    record = s.pick(resize.ResizeBilinear, resize.ResizeNearestNeighbor)
    return s.apply(record(size=size, half_pixel_centers=s.chance(0.5)), x, like=x)


def transposed(s, x):
    stride = tuple(1 + (2 * length <= LARGEST_SIDE) for length in s.dims(x)[1:3])
    op = convolution.TransposeConv2D(stride=stride, padding="same")
    return weighted(s, op, x, (s.pick(*WIDTHS), *s.pair(2, 3), s.dims(x)[3]), run_time=0)


def pool(s, x):
    record = s.pick(pooling.MaxPool2D, pooling.AveragePool2D)
    return s.apply(record(window=s.pair(2, 3), stride=s.pair(1, 2), padding="same"), x, like=x)


def crop(s, x):
    begin = (0, *(s.between(0, length // 3) for length in s.dims(x)[1:]))
    size = tuple(
        s.between(-(-length // 2), length - first) for first, length in zip(begin, s.dims(x), strict=True)
    )
    return s.apply(slicing.Slice(begin=begin, size=size), x, like=x)


def pointwise(s, x):
    return s.apply(s.pick(activation.HardSwish(), activation.Tanh(), normalization.Softmax()), x)


BLOCKS = (
    *(plain, inverted_residual, inverted_residual, padded_downsample, padded_channels, concatenation),
    *(squeeze_excite, upsample, transposed, pool, crop, pointwise),
)


def chain(s):
    s.expect_same_bytes()
    x = s.tensor((s.pick(1, 1, 1, 2), *s.pair(6, LARGEST_SIDE), s.pick(*WIDTHS)))
    for _ in range(s.between(2, 4)):
        x = s.pick(*BLOCKS)(s, x)
        s.outputs += [x] * s.chance(0.15)


def _grown(s, x, others):
    """One random operation of `x`, whatever its shape."""
    shape = s.dims(x)
    axis = s.between(0, len(shape) - 1)
    match s.between(0, 9):
        case 0 | 1:
            peer = s.pick(*(other for other in others if s.dims(other) == shape))
            peer = s.pick(peer, s.tensor(broadcastable(s, shape) or (1,), -1, 1, s.chance(0.5)))
            return s.apply(s.pick(arithmetic.Add, arithmetic.Sub, arithmetic.Maximum)(), x, peer)
        case 2:
            record = s.pick(reduction.Mean, reduction.ReduceMax)
            statistic = s.apply(record(axes=(axis, s.pick(axis, -1)), keep_dims=True), x)
            return s.apply(arithmetic.Sub(), x, statistic) if s.chance(0.7) else statistic
        case 3:
            ops = activation.Tanh(), activation.Relu(), normalization.Softmax(axis=axis)
            return s.apply(s.pick(*ops, shaping.Reverse(axes=(axis,))), x)
        case 4:
            return weighted(s, linear.FullyConnected(keep_dims=True), x, (s.channels(), shape[-1]))
        case 5:
            return s.apply(
                indexing.Gather(axis=axis), x, s.plain(s.rng.integers(shape[axis], size=5)), like=x
            )
        case 6 | 7 if len(shape) == 4:
            return s.pick(plain, pool, lambda s, x: _depthwise(s, x, (3, 3), stride=s.pair(1, 2)))(s, x)
    return moved(s, x)


def tangle(s):
    """Operations in no sensible order, so that kernels and fusion meet every kind of view."""
    tensors = [s.tensor(s.shape(least_rank=s.pick(1, 4)))]
    for _ in range(s.between(3, 10)):
        small = [x for x in tensors if math.prod(s.dims(x)) < 100_000] or tensors[:1]
        tensors.append(_grown(s, s.pick(*small[-1:] * 4, *small[-3:]), tensors))
        s.outputs += tensors[-1:] * s.chance(0.2)
