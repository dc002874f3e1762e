"""Matrix products."""

import math
from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, Inputs, Op, Operand, Shape
from nnapy.ops.base.checks import (
    Kind,
    broadcast_shape,
    check_alike,
    check_channel_axis,
    check_divisible,
    check_equal,
    check_rank,
)
from nnapy.ops.base.function import Function
from nnapy.ops.base.rounding import are_bytes, precise_ratio, quantization_of, rescaled, stored
from nnapy.ops.base.weighted import Weighted, exact_steps, is_dynamic_range, product_ratios, rounded_by_row
from nnapy.ops.nnapi import signature as sig
from nnapy.ops.nnapi.rules import exact_rank, rank_between, small_output_scale_needs_level_3
from nnapy.ops.nnapi.signature import Attribute, Data, Signature, X, Y, since


def _shapes_agree(inputs: Inputs, outputs: Sequence[Operand]) -> None:
    x, weights, bias = (operand and operand.shape for operand in inputs[:3])
    if x is None or weights is None or bias is None:
        return
    for rule in rank_between(2, 4, 0), exact_rank(2, 1), exact_rank(1, 2):
        rule(inputs, outputs)
    units, depth = weights
    if depth:
        check_divisible("the size of the input", math.prod(n or 0 for n in x), "depth of the weights", depth)
    if units and bias[0]:
        check_equal("the length of the bias", bias[0], units)


def _same_batch(op: Op, inputs: Inputs, outputs: Sequence[Operand]) -> None:
    rank_between(2, 4, 0, 1)(inputs, outputs)
    x, y = inputs
    if x and y and x.is_static and y.is_static:
        check_equal("the batch of the second input", list(y.dims[:-2]), list(x.dims[:-2]))


class FullyConnected(Weighted):
    """Weights are [units, depth]. The input is cut into rows of that depth, whatever its shape."""

    name = "FULLY_CONNECTED"
    keep_dims: bool = False
    nnapi = Signature(
        9,
        [X, Data("weights"), Data("bias", sig.BIAS_OF_T, optional=True), sig.ACTIVATION],
        since(1, *sig.REAL),
        rules=[_shapes_agree, small_output_scale_needs_level_3],
    )

    def output_dims(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        _, depth = check_rank("weights", weights, 2)
        units = self.check_channels(x, weights, bias)
        rows = check_divisible("the size of the input", x.size, "depth of the weights", depth)
        if not self.keep_dims:
            return (rows, units)
        *leading, last = check_rank("input", x, 1, or_more=True)
        check_equal("the last dimension of the input", last, depth)
        return (*leading, units)

    def dynamic_row(self, x: Operand, weights: Operand) -> int:
        return weights.dims[1] if is_dynamic_range(x, weights, axis=0) else 0

    def compute(self, x: Array, weights: Array) -> Array:
        return np.asarray(x.reshape(-1, weights.shape[1]) @ weights.T)


class BatchMatMul(Function):
    """Multiplies the matrices in the last two axes, transposed first if adjoint. The others broadcast."""

    name = "BATCH_MATMUL"
    compiled = True
    takes = {"first input": Kind.NUMBER, "second input": Kind.NUMBER | Kind.PER_CHANNEL}
    adj_x: bool = False
    adj_y: bool = False
    nnapi = Signature(
        102,
        [X, Y, Attribute("adj_x", sig.BOOL), Attribute("adj_y", sig.BOOL)],
        since(6, *sig.FLOATS, sig.I32, sig.Q8_SIGNED),
        scope=[_same_batch],
    )

    @classmethod
    def multiply_adds(cls, inputs: Sequence[Shape], output_size: int) -> float:
        # (m × k) (k × n) (m × n) is the square of m × k × n, whichever side is transposed.
        return math.sqrt(math.prod(map(math.prod, inputs)) * output_size)

    def output_dims(self, x: Operand, y: Operand) -> Shape:
        rows, depth = check_rank("first input", x, 2, or_more=True)[-2:][:: -1 if self.adj_x else 1]
        y_depth, columns = check_rank("second input", y, 2, or_more=True)[-2:][:: -1 if self.adj_y else 1]
        check_equal("the inner dimension of the second input", y_depth, depth)
        check_channel_axis("second input", y, y.rank - 1 - self.adj_y)
        check_alike(x, y)
        return (*broadcast_shape(x.dims[:-2], y.dims[:-2]), rows, columns)

    def fixed_point_ratio(self, out: Operand, x: Operand, y: Operand) -> float | None:
        """What 8-bit sums are `rescaled` by, if a zero point in `y` keeps XNNPACK from taking them."""
        if not are_bytes(out, x, y) or y.dtype != np.int8 or not quantization_of(y).zero_point:
            return None
        factor = precise_ratio(out, x, y)
        return factor if factor < 1 and x.dims[-1 - self.adj_x] < 2**14 else None  # or it could overflow

    def result(self, output: Operand, x: Operand, y: Operand) -> Array:
        if (ratios := product_ratios(output, x, y)) is not None:
            sums, factor = self.compute(exact_steps(x), exact_steps(y)), self.fixed_point_ratio(output, x, y)
            if factor is None:
                return stored(sums.astype(np.float32) * ratios, output)
            return stored(rescaled(sums.astype(np.int32), factor), output)
        is_layer = y.rank == 2 and not self.adj_x and is_dynamic_range(x, y, axis=1 - self.adj_y)
        return output.store(self.compute(rounded_by_row(x.real(), x.dims[-1] if is_layer else 0), y.real()))

    def compute(self, x: Array, y: Array) -> Array:
        # Plain 8-bit integers are summed in a wider output.
        wide = np.int64 if x.dtype.kind in "iu" else x.dtype
        x, y = x.astype(wide, copy=False), y.astype(wide, copy=False)
        return np.asarray((x.mT if self.adj_x else x) @ (y.mT if self.adj_y else y))
