"""Convolutions. Each reference is one matrix product, or one multiplication, for each tap."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from nnapy.graph import Array, BadData, Operand, Shape
from nnapy.ops.attributes import (
    Layout,
    Padding,
    Pair,
    from_nhwc,
    image_dims,
    layout_shape,
    nhwc_shape,
    to_nhwc,
    window_geometry,
)
from nnapy.ops.checks import check_at_least, check_choice, check_divisible, check_equal, check_rank
from nnapy.ops.weighted import Weighted

Region = tuple[slice, ...]


class ImageConvolution(Weighted):
    """`compute` sees the input as NHWC, whatever the layout."""

    stride: Pair = (1, 1)
    padding: Padding = "valid"
    layout: Layout = "NHWC"

    def result(self, output: Operand, x: Operand, weights: Operand, bias: Operand | None) -> Array:
        image = x.holding(to_nhwc(x.data, self.layout))
        return output.store(from_nhwc(self.activated(image, weights, bias), self.layout))


class Conv2D(ImageConvolution):
    """Weights are [output channels, height, width, input channels of a group]."""

    name = "CONV_2D"
    dilation: Pair = (1, 1)

    def output_dims(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        batch, *size, depth = image_dims(x, self.layout)
        _, *window, group_depth = check_rank("weights", weights, 4)
        channels = self.check_channels(x, weights, bias, axis=0)
        groups = check_divisible("the input's channels", depth, "depth of the weights", group_depth)
        check_divisible("the output's channels", channels, "group count", groups)
        output, _ = window_geometry(size, window, self.stride, self.dilation, self.padding)
        return layout_shape((batch, *output, channels), self.layout)

    def compute(self, x: Array, weights: Array) -> Array:
        return _convolve(x, weights, self.stride, self.dilation, self.padding)


class GroupedConv2D(Conv2D):
    name = "GROUPED_CONV_2D"
    groups: int

    def output_dims(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        shape = super().output_dims(x, weights, bias)
        check_equal("the group count", self.groups, image_dims(x, self.layout)[3] // weights.dims[3])
        return shape


class DepthwiseConv2D(ImageConvolution):
    """Weights are [1, height, width, output channels]. An input channel feeds consecutive outputs."""

    name = "DEPTHWISE_CONV_2D"
    dilation: Pair = (1, 1)

    def output_dims(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        batch, *size, depth = image_dims(x, self.layout)
        leading, *window, _ = check_rank("weights", weights, 4)
        check_equal("the first dimension of the weights", leading, 1)
        channels = self.check_channels(x, weights, bias, axis=3)
        check_divisible("the output's channels", channels, "number of input channels", depth)
        output, _ = window_geometry(size, window, self.stride, self.dilation, self.padding)
        return layout_shape((batch, *output, channels), self.layout)

    def compute(self, x: Array, weights: Array) -> Array:
        channels = weights.shape[3]
        x = np.repeat(x, channels // x.shape[3], axis=3)
        size, taps = _sliding(x, weights, self.stride, self.dilation, self.padding)
        sums = np.zeros((len(x), *size, channels), x.dtype)
        for tap, targets, sources in taps:
            sums[:, *targets] += x[:, *sources] * weights[0, *tap]
        return sums


class TransposeConv2D(ImageConvolution):
    """Weights are [output channels, height, width, input channels].

    With implicit padding, `output_shape`, given in the layout, sets the height and width. Explicit
    padding crops the result, and may be negative at the bottom and right to extend it.
    """

    name = "TRANSPOSE_CONV_2D"
    output_shape: tuple[int, ...] | None = None

    def geometry(self, x_shape: Shape, weights_shape: Shape) -> tuple[Shape, Shape]:
        """The output's size, and how much of the full result is cut from the top and the left."""
        size, window = nhwc_shape(x_shape, self.layout)[1:3], weights_shape[1:3]
        check_at_least("the stride", self.stride, 1, count=2)
        check_at_least("the window", window, 1)
        full = tuple((n - 1) * step + taps for n, step, taps in zip(size, self.stride, window, strict=True))
        if not isinstance(self.padding, str):
            cut = tuple(before for before, _ in self.padding)
            check_at_least("the top and left padding", cut, 0, count=2)
            output = tuple(n - sum(margins) for n, margins in zip(full, self.padding, strict=True))
            if min(output) < 0:
                raise BadData(f"the padding {self.padding} is larger than the result, {list(full)}")
            return output, cut
        check_choice("padding", self.padding, ("same", "valid"))
        if self.output_shape is not None:
            check_at_least("the output shape", self.output_shape, 0, count=4)
            output = nhwc_shape(self.output_shape, self.layout)[1:3]
        elif self.padding == "same":
            output = tuple(n * step for n, step in zip(size, self.stride, strict=True))
        else:
            output = full
        check_at_least("the output's size", output, 0)
        _, margins = window_geometry(output, window, self.stride, (1, 1), self.padding)
        return output, tuple(before for before, _ in margins)

    def output_dims(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        batch, *_, depth = image_dims(x, self.layout)
        check_equal("the depth of the weights", check_rank("weights", weights, 4)[3], depth)
        channels = self.check_channels(x, weights, bias, axis=0)
        output, _ = self.geometry(x.dims, weights.dims)
        return layout_shape((batch, *output, channels), self.layout)

    def compute(self, x: Array, weights: Array) -> Array:
        size, cut = self.geometry(layout_shape(x.shape, self.layout), weights.shape)
        sums = np.zeros((len(x), *size, len(weights)), x.dtype)
        for tap, sources, targets in _taps(x.shape[1:3], size, weights.shape[1:3], self.stride, (1, 1), cut):
            sums[:, *targets] += np.tensordot(x[:, *sources], weights[:, *tap], (3, 1))
        return sums


class Conv3D(Weighted):
    """The input is NDHWC, and the weights [depth, height, width, input channels, output channels]."""

    name = "CONV_3D"
    stride: tuple[int, int, int] = (1, 1, 1)
    dilation: tuple[int, int, int] = (1, 1, 1)
    padding: Padding = "valid"

    def output_dims(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        batch, *size, depth = check_rank("input", x, 5)
        *window, weights_depth, _ = check_rank("weights", weights, 5)
        check_equal("the depth of the weights", weights_depth, depth)
        check_at_least("the input's channels", [depth], 1)
        output, _ = window_geometry(size, window, self.stride, self.dilation, self.padding)
        return (batch, *output, self.check_channels(x, weights, bias, axis=4))

    def compute(self, x: Array, weights: Array) -> Array:
        return _convolve(x, np.moveaxis(weights, 4, 0), self.stride, self.dilation, self.padding)


def _convolve(x: Array, weights: Array, stride: Shape, dilation: Shape, padding: Padding) -> Array:
    """A grouped convolution over any number of axes, with the channels last."""
    channels, depth = len(weights), weights.shape[-1]
    groups = x.shape[-1] // depth
    size, taps = _sliding(x, weights, stride, dilation, padding)
    sums = np.zeros((len(x), *size, channels), x.dtype)
    for tap, targets, sources in taps:
        patch = x[:, *sources]
        rows = patch.reshape(-1, groups, depth).swapaxes(0, 1)
        columns = np.ascontiguousarray(weights[:, *tap]).reshape(groups, -1, depth).swapaxes(1, 2)
        sums[:, *targets] += (rows @ columns).swapaxes(0, 1).reshape(*patch.shape[:-1], channels)
    return sums


def _sliding(
    x: Array, weights: Array, stride: Shape, dilation: Shape, padding: Padding
) -> tuple[Shape, Iterator[tuple[Shape, Region, Region]]]:
    """The output size and the taps of a convolution of `x`."""
    size, window = x.shape[1:-1], weights.shape[1:-1]
    output, margins = window_geometry(size, window, stride, dilation, padding)
    return output, _taps(output, size, window, stride, dilation, [before for before, _ in margins])


def _taps(*per_axis: Sequence[int]) -> Iterator[tuple[Shape, Region, Region]]:
    """Each tap of a window, the positions at which it falls inside the image, and where it falls."""
    for combination in itertools.product(*map(_axis_taps, *per_axis)):
        tap, positions, pixels = zip(*combination, strict=True)
        yield tap, positions, pixels


def _axis_taps(
    positions: int, pixels: int, window: int, stride: int, dilation: int, before: int
) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(window):
        offset = tap * dilation - before
        first = max(0, -(offset // stride))
        last = min(positions - 1, (pixels - 1 - offset) // stride)
        if first <= last:
            yield (
                tap,
                slice(first, last + 1),
                slice(first * stride + offset, last * stride + offset + 1, stride),
            )
