"""Reductions over a sliding window. Padding takes no part in them."""

from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, Operand, OperandType, Shape
from nnapy.ops import attributes
from nnapy.ops.attributes import from_nhwc, image_dims, layout_shape, to_nhwc, window_geometry
from nnapy.ops.base.function import Function
from nnapy.ops.base.rounding import are_alike_bytes, half_away, quantization_of, steps_of, stored
from nnapy.ops.nnapi import signature as sig
from nnapy.ops.nnapi.rules import keeps_quantization
from nnapy.ops.nnapi.signature import Signature, X, since, width_then_height


def _signatures(code: int, *types: OperandType) -> list[Signature]:
    return [
        Signature(
            code,
            [X, padding, sig.STRIDE, width_then_height("window"), sig.ACTIVATION],
            since(1, *types),
            tails=[(3, sig.LAYOUT)],
            scope=[keeps_quantization],
        )
        for padding in sig.PADDINGS
    ]


class Pool2D(Function):
    """`compute` sees the input as NHWC, whatever the layout."""

    compiled = True
    window: attributes.Pair
    stride: attributes.Pair = (1, 1)
    padding: attributes.Padding = "valid"
    activation: attributes.Activation = "none"
    layout: attributes.Layout = "NHWC"

    def output_dims(self, x: Operand) -> Shape:
        attributes.check_activation(self.activation)
        batch, *size, channels = image_dims(x, self.layout)
        output, _ = window_geometry(size, self.window, self.stride, (1, 1), self.padding)
        return layout_shape((batch, *output, channels), self.layout)

    def passes(self, inputs: Sequence[Shape]) -> int:
        return sum(self.window)

    def result(self, output: Operand, x: Operand) -> Array:
        pooled = self.compute(to_nhwc(x.real(), self.layout))
        return output.store(from_nhwc(attributes.activate(self.activation, pooled), self.layout))

    def reduced(self, x: Array, combine: np.ufunc, identity: float) -> Array:
        """Combines each window, first down its columns and then along the row."""
        output, margins = window_geometry(x.shape[1:3], self.window, self.stride, (1, 1), self.padding)
        for axis, (before, _) in enumerate(margins):
            rows = np.moveaxis(x, axis + 1, 0)
            starts = np.arange(output[axis]) * self.stride[axis] - before
            stops = np.minimum(starts + self.window[axis], len(rows))
            starts = np.maximum(starts, 0)
            totals = np.full((output[axis], *rows.shape[1:]), identity, x.dtype)
            for tap in range(min(self.window[axis], len(rows))):
                inside = starts + tap < stops
                totals[inside] = combine(totals[inside], rows[starts[inside] + tap])
            x = np.moveaxis(totals, 0, axis + 1)
        return x

    def averaged(self, x: Array) -> Array:
        counts = self.reduced(np.ones((1, *x.shape[1:3], 1)), np.add, 0)
        return np.asarray(self.reduced(x.astype(np.float64), np.add, 0) / np.maximum(counts, 1))


class AveragePool2D(Pool2D):
    name = "AVERAGE_POOL_2D"
    nnapi = _signatures(1, *sig.REAL)

    def compute(self, x: Array) -> Array:
        return self.averaged(x)

    def result(self, output: Operand, x: Operand) -> Array:
        if not are_alike_bytes(output, x):
            return super().result(output, x)
        # A quarter of the means of 2×2 windows are ties. TFLite rounds them away from the stored zero.
        image, zero = to_nhwc(steps_of(x), self.layout), quantization_of(x).zero_point
        steps = half_away(self.averaged(image) + zero) - zero
        return from_nhwc(stored(steps, output, self.activation, by_tflite=True), self.layout)


class MaxPool2D(Pool2D):
    name = "MAX_POOL_2D"
    nnapi = _signatures(17, *sig.REAL)

    def compute(self, x: Array) -> Array:
        return self.reduced(x, np.maximum, -np.inf)

    def result(self, output: Operand, x: Operand) -> Array:
        if not are_alike_bytes(output, x):
            return super().result(output, x)
        steps = self.compute(to_nhwc(steps_of(x), self.layout).astype(np.float32))
        return from_nhwc(stored(steps, output, self.activation), self.layout)


class L2Pool2D(Pool2D):
    name = "L2_POOL_2D"
    nnapi = _signatures(12, *sig.FLOATS)

    def compute(self, x: Array) -> Array:
        return np.asarray(np.sqrt(self.averaged(x * x)))
