"""The base of the operations that sum products of an input and weights, add a bias and activate."""

import numpy as np

from nnapy.graph import Array, BadData, Operand
from nnapy.ops.attributes import Activation, activate, check_activation
from nnapy.ops.base.checks import Kind, check_channel_axis, check_equal
from nnapy.ops.base.function import Function


class Weighted(Function):
    """`compute` receives the input and the weights, and gives the sums with the channels last."""

    compiled = True
    takes = {"input": Kind.REAL, "weights": Kind.WEIGHTS, "bias": Kind.BIAS}
    activation: Activation = "none"

    def check_channels(self, x: Operand, weights: Operand, bias: Operand | None, axis: int) -> int:
        """The number of output channels, which lie along `axis` of the weights."""
        check_activation(self.activation)
        check_channel_axis("weights", weights, axis)
        channels = weights.dims[axis]
        if bias is not None:
            check_equal("the length of the bias", bias.size, channels)
            if bias.dtype.kind != "f" and not (x.quantization and weights.quantization):
                raise BadData(f"an integer bias, {bias}, needs a quantized input and quantized weights")
        return channels

    def activated(self, x: Operand, weights: Operand, bias: Operand | None) -> Array:
        """The real output, with the channels last."""
        if x.quantization and weights.quantization:
            scales = x.quantization.scale * np.array(weights.quantization.scales)
            # Sums of these integers are exact in float64, whose products BLAS computes.
            sums = self.compute(_steps(x), _steps(weights))
            if bias is not None and bias.dtype.kind != "f":
                sums, bias = sums + bias.data.ravel(), None
            sums = sums * scales
        else:
            reals = x.real()
            sums = self.compute(reals, weights.real().astype(reals.dtype, copy=False))
        return activate(self.activation, sums if bias is None else sums + bias.real().ravel())

    def result(self, output: Operand, x: Operand, weights: Operand, bias: Operand | None) -> Array:
        return output.store(self.activated(x, weights, bias))


def _steps(operand: Operand) -> Array:
    """How far each stored value is from its zero point."""
    assert operand.quantization is not None
    _, zero_points = operand.quantization.broadcast(operand.rank)
    return np.asarray(np.subtract(operand.data, zero_points, dtype=np.float64))
