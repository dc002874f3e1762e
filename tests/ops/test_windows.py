"""Convolutions and pools against their definitions, written as loops over pixels."""

import numpy as np
import pytest
from support.single_op import ints, per_channel, run, tensor

from nnapy.ops.attributes import window_geometry
from nnapy.ops.convolution import Conv2D, Conv3D, DepthwiseConv2D, TransposeConv2D
from nnapy.ops.linear import FullyConnected
from nnapy.ops.pooling import AveragePool2D, L2Pool2D, MaxPool2D

SEEDS = range(20)


def draw(rng, low, high, count=2):
    return tuple(rng.integers(low, high + 1, count).tolist())


def whole_numbers(rng, *shape):
    return rng.integers(-4, 5, shape).astype(np.float32)


def draw_padding(rng, window):
    return ["same", "valid", tuple(draw(rng, 0, taps - 1) for taps in window)][rng.integers(3)]


def overlaps(size, window, stride, dilation, padding):
    """The output size, and each (output position, tap, pixel) that lies inside the image."""
    output, margins = window_geometry(size, window, stride, dilation, padding)
    triples = []
    for position in np.ndindex(output):
        for tap in np.ndindex(window):
            pixel = np.multiply(position, stride) + np.multiply(tap, dilation) - np.array(margins)[:, 0]
            if ((pixel >= 0) & (pixel < size)).all():
                triples.append((position, tap, tuple(pixel)))
    return output, triples


def looped(x, dense, stride, dilation, padding):
    """`dense` is [output channels, *window, all input channels]."""
    output, triples = overlaps(x.shape[1:-1], dense.shape[1:-1], stride, dilation, padding)
    sums = np.zeros((len(x), *output, len(dense)), np.float32)
    for position, tap, pixel in triples:
        sums[:, *position] += x[:, *pixel] @ dense[:, *tap].T
    return sums


def ungrouped(weights, groups):
    channels, *window, depth = weights.shape
    dense = np.zeros((channels, *window, groups, depth), np.float32)
    for channel in range(channels):
        dense[channel, ..., channel * groups // channels, :] = weights[channel]
    return dense.reshape(channels, *window, -1)


def in_layout(op, x, *others):
    """The NHWC result of `op` for an NHWC image."""
    if op.layout == "NHWC":
        return run(op, tensor(x), *others)
    return run(op, tensor(x.transpose(0, 3, 1, 2)), *others).transpose(0, 2, 3, 1)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("record", [Conv2D, DepthwiseConv2D])
def test_convolution(record, seed):
    rng = np.random.default_rng(seed)
    window, (groups, width, depth) = draw(rng, 1, 3), draw(rng, 1, 3, 3)
    depth = 1 if record is DepthwiseConv2D else depth
    geometry = {"stride": draw(rng, 1, 3), "dilation": draw(rng, 1, 2), "padding": draw_padding(rng, window)}
    x = whole_numbers(rng, 2, *draw(rng, 5, 7), groups * depth)
    weights, bias = whole_numbers(rng, groups * width, *window, depth), whole_numbers(rng, groups * width)
    op = record(**geometry, activation="relu", layout=["NHWC", "NCHW"][seed % 2])
    stored = weights.swapaxes(0, 3) if record is DepthwiseConv2D else weights
    expected = np.maximum(looped(x, ungrouped(weights, groups), **geometry) + bias, 0)
    np.testing.assert_array_equal(in_layout(op, x, tensor(stored), tensor(bias)), expected, strict=True)


@pytest.mark.parametrize("seed", range(5))
def test_convolution_in_three_dimensions(seed):
    rng = np.random.default_rng(seed)
    geometry = {
        "stride": draw(rng, 1, 2, 3),
        "dilation": draw(rng, 1, 2, 3),
        "padding": ["same", "valid"][seed % 2],
    }
    x, weights = whole_numbers(rng, 1, 3, 4, 5, 2), whole_numbers(rng, *draw(rng, 1, 2, 3), 2, 3)
    actual = run(Conv3D(**geometry), tensor(x), tensor(weights))
    np.testing.assert_array_equal(actual, looped(x, np.moveaxis(weights, 4, 0), **geometry), strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_transposed_convolution_is_the_adjoint(seed):
    rng = np.random.default_rng(seed)
    size, window, stride = draw(rng, 4, 8), draw(rng, 1, 4), draw(rng, 1, 3)
    padding, layout = ["same", "valid"][seed % 2], ["NHWC", "NCHW"][seed // 2 % 2]
    source, triples = overlaps(size, window, stride, (1, 1), padding)
    x, weights = whole_numbers(rng, 1, *source, 2), whole_numbers(rng, 3, *window, 2)
    expected = np.zeros((1, *size, 3), np.float32)
    for position, tap, pixel in triples:
        expected[:, *pixel] += x[:, *position] @ weights[:, *tap].T
    shape = (1, *size, 3) if layout == "NHWC" else (1, 3, *size)
    op = TransposeConv2D(stride=stride, padding=padding, output_shape=shape, layout=layout)
    np.testing.assert_array_equal(in_layout(op, x, tensor(weights)), expected, strict=True)


POOLS = {
    AveragePool2D: lambda pixels: pixels.mean(0),
    MaxPool2D: lambda pixels: pixels.max(0),
    L2Pool2D: lambda pixels: np.sqrt(np.square(pixels).mean(0)),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("record", POOLS)
def test_pool_leaves_padding_out(record, seed):
    rng = np.random.default_rng(seed)
    x, window, stride = whole_numbers(rng, 2, *draw(rng, 4, 6), 3), draw(rng, 1, 4), draw(rng, 1, 3)
    op = record(
        window=window, stride=stride, padding=draw_padding(rng, window), layout=["NHWC", "NCHW"][seed % 2]
    )
    output, triples = overlaps(x.shape[1:3], window, stride, (1, 1), op.padding)
    expected = np.zeros((2, *output, 3), np.float32)
    for position in np.ndindex(output):
        expected[:, *position] = POOLS[record](
            np.array([x[:, *pixel] for at, _, pixel in triples if at == position])
        )
    np.testing.assert_allclose(in_layout(op, x), expected, rtol=1e-6, strict=True)


def test_quantized_sums_are_exact_past_the_precision_of_float32():
    depth = 100_001
    x = tensor(np.full((1, depth), 255), "uint8", 1, 128)
    weights = per_channel(np.full((2, depth), 127), [1, 2], axis=0)
    bias = ints([3 - 127 * 127 * depth] * 2)
    assert run(FullyConnected(), x, weights, bias).tolist() == [[131, 134]]
