"""Convolutions. Each reference is one matrix product, or one multiplication, for each tap."""

from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, BadData, Inputs, Op, Operand, Shape
from nnapy.graph.size import is_open
from nnapy.ops import attributes
from nnapy.ops.attributes import from_nhwc, image_dims, layout_shape, nhwc_shape, to_nhwc, window_geometry
from nnapy.ops.base.checks import check_at_least, check_choice, check_divisible, check_equal, check_rank
from nnapy.ops.base.taps import convolve, scatter, sliding
from nnapy.ops.base.weighted import Weighted, is_dynamic_range
from nnapy.ops.nnapi import signature as sig
from nnapy.ops.nnapi.rules import channel_axis, exact_rank, small_output_scale_needs_level_3
from nnapy.ops.nnapi.signature import Attribute, Data, Signature, X, since

_TENSORS = (X, Data("weights", sig.FILTER_OF_T), Data("bias", sig.BIAS_OF_T, optional=True))
_LAYOUT_AND_DILATION = ((3, sig.LAYOUT), (3, sig.DILATION))


def _one_group(op: Op, inputs: Inputs, outputs: Sequence[Operand]) -> None:
    x, weights = inputs[:2]
    if x and weights and x.is_static and weights.is_static:
        depth = image_dims(x, op.attributes["layout"])[3]
        check_equal("the input's channels", depth, weights.dims[3])


class ImageConvolution(Weighted):
    """`compute` sees the input as NHWC, whatever the layout."""

    stride: attributes.Pair = (1, 1)
    padding: attributes.Padding = "valid"
    layout: attributes.Layout = "NHWC"

    def result(self, output: Operand, x: Operand, weights: Operand, bias: Operand | None) -> Array:
        image = x.holding(to_nhwc(x.data, self.layout))
        return from_nhwc(super().result(output, image, weights, bias), self.layout)


class Conv2D(ImageConvolution):
    """Weights are [output channels, height, width, input channels of a group]."""

    name = "CONV_2D"
    dilation: attributes.Pair = (1, 1)
    # The group count follows from the shapes. If it is also given, it is checked.
    groups: int | None = None
    nnapi = [
        Signature(
            3,
            [*_TENSORS, padding, sig.STRIDE, sig.ACTIVATION],
            since(1, *sig.REAL),
            tails=_LAYOUT_AND_DILATION,
            rules=[exact_rank(4, 0, 1), channel_axis(1, 0), small_output_scale_needs_level_3],
            scope=[_one_group],
            fixed={"groups": 1},
            free=["groups"],
        )
        for padding in sig.PADDINGS
    ]

    def output_dims(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        batch, *size, depth = image_dims(x, self.layout)
        _, *window, group_depth = check_rank("weights", weights, 4)
        channels = self.check_channels(x, weights, bias)
        if is_open(depth):
            # Code for any size takes there to be one group. Other code takes over if there are more.
            check_equal("the input's channels", depth, group_depth)
        groups = check_divisible("the input's channels", depth, "depth of the weights", group_depth)
        check_divisible("the output's channels", channels, "group count", groups)
        if self.groups is not None:
            check_equal("the input's channels", depth, self.groups * group_depth)
        output, _ = window_geometry(size, window, self.stride, self.dilation, self.padding)
        return layout_shape((batch, *output, channels), self.layout)

    def dynamic_row(self, x: Operand, weights: Operand) -> int:
        is_depthwise = weights.dims[3] == 1 < x.dims[3]
        return x.size // x.dims[0] if is_dynamic_range(x, weights, axis=0) and not is_depthwise else 0

    def compute(self, x: Array, weights: Array) -> Array:
        return convolve(x, weights, self.stride, self.dilation, self.padding)


class GroupedConv2D(Conv2D):
    name = "GROUPED_CONV_2D"
    groups: int
    nnapi = [
        Signature(
            55,
            [*_TENSORS, padding, sig.STRIDE, Attribute("groups"), sig.ACTIVATION, sig.LAYOUT],
            since(3, *sig.REAL),
            rules=[channel_axis(1, 0)],
        )
        for padding in sig.PADDINGS
    ]


class DepthwiseConv2D(ImageConvolution):
    """Weights are [1, height, width, output channels]. An input channel feeds consecutive outputs."""

    name = "DEPTHWISE_CONV_2D"
    channel_axis = 3
    dilation: attributes.Pair = (1, 1)
    # The outputs of each input channel follow from the shapes. If they are also given, they are checked.
    multiplier: int | None = None
    nnapi = [
        Signature(
            4,
            [*_TENSORS, padding, sig.STRIDE, Attribute("multiplier", optional=True), sig.ACTIVATION],
            since(1, *sig.REAL),
            tails=_LAYOUT_AND_DILATION,
            rules=[channel_axis(1, 3), small_output_scale_needs_level_3],
        )
        for padding in sig.PADDINGS
    ]

    def output_dims(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        batch, *size, depth = image_dims(x, self.layout)
        leading, *window, _ = check_rank("weights", weights, 4)
        check_equal("the first dimension of the weights", leading, 1)
        channels = self.check_channels(x, weights, bias)
        check_divisible("the output's channels", channels, "number of input channels", depth)
        if self.multiplier is not None:
            check_equal("the depth multiplier", self.multiplier, channels // depth)
        output, _ = window_geometry(size, window, self.stride, self.dilation, self.padding)
        return layout_shape((batch, *output, channels), self.layout)

    def compute(self, x: Array, weights: Array) -> Array:
        size, overlaps = sliding(x, weights.shape[1:3], self.stride, self.dilation, self.padding)
        by_input = weights.reshape(*weights.shape[1:3], x.shape[3], -1)
        sums = np.zeros((len(x), *size, *by_input.shape[2:]), x.dtype)
        for tap, targets, sources in overlaps:
            sums[:, *targets] += x[:, *sources, :, None] * by_input[tap]
        return sums.reshape(len(x), *size, -1)


class TransposeConv2D(ImageConvolution):
    """Weights are [output channels, height, width, input channels].

    With implicit padding, `output_shape`, given in the layout, sets the height and width. Explicit
    padding crops the result, and may be negative at the bottom and right to extend it.
    """

    name = "TRANSPOSE_CONV_2D"
    output_shape: tuple[int, ...] | None = None
    nnapi = [
        Signature(
            91,
            [*_TENSORS, *padding, sig.STRIDE, sig.ACTIVATION, sig.LAYOUT],
            since(3, *sig.REAL),
            rules=[channel_axis(1, 0)],
        )
        for padding in (
            [Attribute("output_shape", sig.I32, optional=True), sig.IMPLICIT_PADDING],
            [sig.EXPLICIT_PADDING],
        )
    ]

    def geometry(self, x_shape: Shape, weights_shape: Shape) -> tuple[Shape, Shape]:
        """The output's size, and how much of the full result is cut from the top and the left."""
        size, window = nhwc_shape(x_shape, self.layout)[1:3], weights_shape[1:3]
        check_at_least("the stride", self.stride, 1, count=2)
        check_at_least("the window", window, 1)
        full = tuple((n - 1) * step + span for n, step, span in zip(size, self.stride, window, strict=True))
        if not isinstance(self.padding, str):
            cut = tuple(before for before, _ in self.padding)
            check_at_least("the top and left padding", cut, 0, count=2)
            output = tuple(n - sum(margins) for n, margins in zip(full, self.padding, strict=True))
            if any(length < 0 for length in output):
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
        channels = self.check_channels(x, weights, bias)
        output, _ = self.geometry(x.dims, weights.dims)
        return layout_shape((batch, *output, channels), self.layout)

    def compute(self, x: Array, weights: Array) -> Array:
        size, cut = self.geometry(layout_shape(x.shape, self.layout), weights.shape)
        return scatter(x, np.moveaxis(weights, 0, -1), size, self.stride, (1, 1), cut)


class Conv3D(Weighted):
    """The input is NDHWC, and the weights [depth, height, width, input channels, output channels]."""

    name = "CONV_3D"
    channel_axis = 4
    stride: tuple[int, int, int] = (1, 1, 1)
    dilation: tuple[int, int, int] = (1, 1, 1)
    padding: attributes.Padding = "valid"

    def output_dims(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        batch, *size, depth = check_rank("input", x, 5)
        *window, weights_depth, _ = check_rank("weights", weights, 5)
        check_equal("the depth of the weights", weights_depth, depth)
        check_at_least("the input's channels", [depth], 1)
        output, _ = window_geometry(size, window, self.stride, self.dilation, self.padding)
        return (batch, *output, self.check_channels(x, weights, bias))

    def compute(self, x: Array, weights: Array) -> Array:
        return convolve(x, np.moveaxis(weights, 4, 0), self.stride, self.dilation, self.padding)
