"""Formulas between stored integers and the real numbers that they stand for."""

import math

import numpy as np

from nnapy.compiler.ir.expr import (
    FLOAT16,
    FLOAT32,
    INT32,
    Const,
    Expr,
    apply,
    const,
    constant_view,
    extremes,
    load,
    quantize,
    table,
)
from nnapy.compiler.ir.view import RawBuffer
from nnapy.graph import DType, Quantization, Shape
from nnapy.ops.base.rounding import as_float32, high_product

# Lifts a tie in float32 to the next number, so that it is rounded away from zero as the reference does.
_PAST_TIES = 1 + 2.0**-23

as_float32.register(Expr, lambda x: x.cast(FLOAT32))
high_product.register(Expr, lambda x, fraction: apply("high_product", x, fraction))


def to_real(stored: Expr, quantization: Quantization | None, shape: Shape) -> Expr:
    """As float32, unless `stored` is a plain integer, a boolean or a double."""
    if quantization is None:
        return stored.cast(FLOAT32) if stored.dtype == FLOAT16 else stored
    scales, zeros = quantization.broadcast(len(shape))
    exact = INT32 if stored.dtype.itemsize < 4 else FLOAT32
    steps = stored.cast(exact) - table(zeros.astype(exact), shape)
    return steps.cast(FLOAT32) * table(scales.astype(FLOAT32), shape)


def to_stored(real: Expr, dtype: DType, quantization: Quantization | None, shape: Shape) -> Expr:
    if quantization is None:
        return real.cast(dtype)
    real = real.cast(FLOAT32)
    low, high = extremes(dtype)
    if quantization.axis is not None:
        scales, zeros = (
            table(values.astype(FLOAT32), shape) for values in quantization.broadcast(len(shape))
        )
        return quantize(real / scales + zeros, dtype, low, high)
    scale, zero = quantization.scale, quantization.zero_point
    # An activation's bounds become those of the saturation, which is paid for anyway.
    while (
        real.op in ("min", "max") and isinstance(limit := real.args[1], Const) and math.isfinite(limit.value)
    ):
        steps = limit.value / scale
        bound = min(max(math.trunc(steps + math.copysign(0.5, steps)) + zero, low), high)
        low, high = (low, bound) if real.op == "min" else (bound, high)
        real = real.args[0]
    factor = (_PAST_TIES if dtype.itemsize < 4 else 1) / scale
    return quantize(_absorbed(real, factor) or real * factor, dtype, low, high, zero)


def _absorbed(real: Expr, factor: float) -> Expr | None:
    """`real` times `factor` at no cost, if each of its terms ends in a product with a constant."""
    if real.op in ("add", "sub"):
        left, right = (_absorbed(term, factor) for term in real.args)
        return left and right and real.with_args((left, right))
    if real.op == "mul" and (last := _absorbed(real.args[1], factor)):
        return real.args[0] * last
    if view := constant_view(real):
        values = (view.buffer.data.astype(np.float64) * factor).astype(FLOAT32)
        return load(view._replace(buffer=RawBuffer(FLOAT32, values.size, values)))
    return const(real.value * factor, FLOAT32) if isinstance(real, Const) else None
