"""The rarer layers of decoders: unpooling, the pooling that guides it, and transposed 3-D convolution."""

from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, BadData, Inputs, Op, Operand, Shape
from nnapy.graph.size import larger
from nnapy.ops.attributes import Activation, Padding, Pair, activate, check_activation, window_geometry
from nnapy.ops.base.checks import Kind, check_at_least, check_equal, check_rank, given, sole_input
from nnapy.ops.base.function import Function, stored_in
from nnapy.ops.base.taps import scatter, sliding
from nnapy.ops.base.weighted import Weighted

# MediaPipe holds positions in floats, and adds this so that truncation gives them back.
POSITION_MARGIN = 0.1


class MaxPoolWithArgmax2D(Op):
    """image -> the maxima, and the position of each in its window, counted row by row."""

    name = "MAX_POOL_WITH_ARGMAX_2D"
    compiled = True
    window: Pair
    stride: Pair
    padding: Padding
    activation: Activation = "none"

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        check_activation(self.activation)
        batch, *size, channels = check_rank("input", sole_input(inputs, Kind.FLOAT), 4)
        output, _ = window_geometry(size, self.window, self.stride, (1, 1), self.padding)
        if any(taps > 2 * larger(length, 8) for taps, length in zip(self.window, size, strict=True)):
            raise BadData(f"the window {list(self.window)} is far larger than the image, {size}")
        return [(batch, *output, channels)] * 2

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        x = given(inputs)[0].real()
        _, taps = sliding(x, self.window, self.stride, (1, 1), self.padding)
        best, positions = np.full(outputs[0].dims, -np.inf, x.dtype), np.zeros(outputs[0].dims)
        for (row, column), targets, sources in taps:
            better = x[:, *sources] > best[:, *targets]
            np.copyto(best[:, *targets], x[:, *sources], where=better)
            np.copyto(positions[:, *targets], row * self.window[1] + column, where=better)
        return stored_in(outputs, activate(self.activation, best), positions + POSITION_MARGIN)


class MaxUnpool2D(Function):
    """Puts each value at its position in a window of zeros."""

    name = "MAX_UNPOOL_2D"
    compiled = True
    takes = {"input": Kind.FLOAT, "positions": Kind.FLOAT}
    window: Pair
    stride: Pair

    def output_dims(self, x: Operand, positions: Operand) -> Shape:
        batch, height, width, channels = check_rank("input", x, 4)
        check_at_least("the window", self.window, 1, count=2)
        check_equal("the stride", self.stride, self.window)
        check_equal("the shape of the positions", positions.dims, x.dims)
        return (batch, height * self.window[0], width * self.window[1], channels)

    def compute(self, x: Array, positions: Array) -> Array:
        taps = np.arange(self.window[0] * self.window[1]).reshape(self.window[0], 1, self.window[1], 1)
        chosen = np.trunc(positions[:, :, None, :, None]) == taps
        return np.where(chosen, x[:, :, None, :, None], 0)


class TransposeConv3D(Weighted):
    """The input is NDHWC, and the weights [depth, height, width, output channels, input channels]."""

    name = "CONV_3D_TRANSPOSE"
    channel_axis = 3
    output_shape: Shape
    stride: tuple[int, int, int] = (1, 1, 1)
    dilation: tuple[int, int, int] = (1, 1, 1)
    padding: Padding = "valid"

    def output_dims(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        batch, *size, depth = check_rank("input", x, 5)
        *window, _, weights_depth = check_rank("weights", weights, 5)
        check_equal("the depth of the weights", weights_depth, depth)
        check_at_least("the output shape", self.output_shape, 0, count=5)
        forward, _ = window_geometry(self.output_shape[1:4], window, self.stride, self.dilation, self.padding)
        check_equal("the size of the input", tuple(size), forward)
        return (batch, *self.output_shape[1:4], self.check_channels(x, weights, bias))

    def geometry(self, x_shape: Shape, weights_shape: Shape) -> tuple[Shape, Shape]:
        """The output's size, and how much of the full result is cut from the start of each axis."""
        size = self.output_shape[1:4]
        _, margins = window_geometry(size, weights_shape[:3], self.stride, self.dilation, self.padding)
        return size, tuple(before for before, _ in margins)

    def compute(self, x: Array, weights: Array) -> Array:
        size, cut = self.geometry(x.shape, weights.shape)
        return scatter(x, weights.mT, size, self.stride, self.dilation, cut)
