"""The base of the operations that sum products of an input and weights, add a bias and activate."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from nnapy.graph import Array, BadData, Operand, Shape
from nnapy.ops.attributes import Activation, activate, check_activation
from nnapy.ops.base.checks import Kind, check_channel_axis, check_equal
from nnapy.ops.base.function import Function
from nnapy.ops.base.rounding import are_bytes, quantization_of, scale32, stored

# Keeps the scale of a row of zeros finite.
LEAST_DYNAMIC_RANGE = 2.0**-112


class Weighted(Function):
    """`compute` receives the input and the weights, and gives the sums with the channels last."""

    compiled = True
    takes = {"input": Kind.REAL, "weights": Kind.WEIGHTS, "bias": Kind.BIAS}
    activation: Activation = "none"
    # The axis of the weights that counts the output channels.
    channel_axis: ClassVar[int] = 0

    @classmethod
    def multiply_adds(cls, inputs: Sequence[Shape], output_size: int) -> float:
        channels = math.prod(inputs[1][cls.channel_axis :][:1])
        return output_size * math.prod(inputs[1]) / max(channels, 1)

    def passes(self, inputs: Sequence[Shape]) -> int:
        return math.prod(inputs[1][1:-1])

    def check_channels(self, x: Operand, weights: Operand, bias: Operand | None) -> int:
        """The number of output channels."""
        check_activation(self.activation)
        check_channel_axis("weights", weights, self.channel_axis)
        channels = weights.dims[self.channel_axis]
        if bias is not None:
            check_equal("the length of the bias", bias.size, channels)
            if bias.dtype.kind != "f" and not (x.quantization and weights.quantization):
                raise BadData(f"an integer bias, {bias}, needs a quantized input and quantized weights")
        return channels

    def dynamic_row(self, x: Operand, weights: Operand) -> int:
        """How many elements of `x` are quantized together as they arrive, or 0 if it is used as it is."""
        return 0

    def result(self, output: Operand, x: Operand, weights: Operand, bias: Operand | None) -> Array:
        if x.quantization and weights.quantization:
            sums = self.compute(exact_steps(x), exact_steps(weights))
            if bias is not None and bias.dtype.kind != "f":
                sums, bias = sums + bias.data.ravel(), None
            if bias is None and (ratios := product_ratios(output, x, weights)) is not None:
                return stored(sums.astype(np.float32) * ratios, output, self.activation)
            sums = sums * (x.quantization.scale * np.array(weights.quantization.scales))
        else:
            reals = rounded_by_row(x.real(), self.dynamic_row(x, weights))
            sums = self.compute(reals, weights.real().astype(reals.dtype, copy=False))
        return output.store(activate(self.activation, sums if bias is None else sums + bias.real().ravel()))


def product_ratios(out: Operand, x: Operand, weights: Operand) -> Array | None:
    """If all are 8-bit: for each channel, the output's steps in one unit of a sum, as XNNPACK has them."""
    if not (are_bytes(out, x) and weights.quantization and weights.dtype.itemsize == 1):
        return None
    with np.errstate(over="ignore"):
        return np.asarray(scale32(x) * np.array(weights.quantization.scales, np.float32) / scale32(out))


def is_dynamic_range(x: Operand, weights: Operand, axis: int) -> bool:
    """Symmetric int8 weights, too few to overflow in each channel of `axis`, ask for `x` to be quantized."""
    is_symmetric = weights.quantization is not None and not any(weights.quantization.zero_points)
    is_short = 0 < weights.size < 2**16 * weights.dims[axis]
    return x.dtype.kind == "f" and weights.dtype == np.int8 and is_symmetric and is_short


def rounded_by_row(x: Array, depth: int) -> Array:
    """`x` with each run of `depth` elements rounded to 256 levels over its range and zero, as XNNPACK does.

    A row whose range is not finite becomes NaN. If `depth` is 0, `x` is left as it is.
    """
    if not depth:
        return x
    rows = x.reshape(-1, depth).astype(np.float32)
    low, high = rows.min(1, keepdims=True, initial=0), rows.max(1, keepdims=True, initial=0)
    scale = 255 / np.maximum(high - low, LEAST_DYNAMIC_RANGE)
    zero = np.rint(np.where((low + high) * scale > 1, -128 - low * scale, 127 - high * scale))
    steps = np.clip(np.rint(rows * scale) + zero, -128, 127) - zero
    return np.where(scale > 0, steps * (1 / scale), np.nan).reshape(x.shape)


def exact_steps(operand: Operand) -> Array:
    """Distances from the zero points, as float64: sums of their products are exact, and BLAS makes them."""
    _, zero_points = quantization_of(operand).broadcast(operand.rank)
    return np.asarray(np.subtract(operand.data, zero_points, dtype=np.float64))
