"""Formulas between stored integers and the real numbers that they stand for."""

import math
from collections import defaultdict

import numpy as np

from nnapy.compiler.ir.expr import (
    FLOAT16,
    FLOAT32,
    Const,
    Expr,
    const,
    constant_view,
    extremes,
    load,
    quantize,
    table,
)
from nnapy.compiler.ir.view import RawBuffer
from nnapy.graph import DType, Quantization, Shape

# Sums and averages of integers often fall exactly between two steps. This sends them upwards, as
# TFLite's integer arithmetic does, where the processor alone would round to even.
TIE_BREAKER = 2.0**-14


def to_real(stored: Expr, quantization: Quantization | None, shape: Shape) -> Expr:
    """As float32, unless `stored` is a plain integer, a boolean or a double."""
    if quantization is None:
        return stored.cast(FLOAT32) if stored.dtype == FLOAT16 else stored
    scales, zeros = (table(values.astype(FLOAT32), shape) for values in quantization.broadcast(len(shape)))
    return (stored.cast(FLOAT32) - zeros) * scales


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
    return quantize(_affine(real, 1 / scale, zero + TIE_BREAKER), dtype, low, high)


def _affine(real: Expr, factor: float, offset: float) -> Expr:
    """real × factor + offset, with all constants gathered so that each term is one multiply-add."""
    terms: dict[Expr, float] = defaultdict(float)

    def gather(expr: Expr, weight: float) -> float:
        expr, own = _without_factor(expr)
        weight *= own
        if isinstance(expr, Const):
            return weight * expr.value
        if expr.op in ("add", "sub"):
            return gather(expr.args[0], weight) + gather(
                expr.args[1], weight if expr.op == "add" else -weight
            )
        terms[expr] += weight
        return 0

    total = const(offset + gather(real, factor), FLOAT32)
    for term, weight in terms.items():
        total = _scaled(term, weight) + total
    return total


def _without_factor(expr: Expr) -> tuple[Expr, float]:
    if expr.op != "mul":
        return expr, 1.0
    (left, left_factor), (right, right_factor) = map(_without_factor, expr.args)
    if isinstance(right, Const):
        return left, left_factor * right.value
    return left * right, left_factor * right_factor


def _scaled(term: Expr, weight: float) -> Expr:
    if term.op == "mul" and (view := constant_view(term.args[1])):
        values = (view.buffer.data.astype(np.float64) * weight).astype(FLOAT32)
        return term.args[0] * load(view._replace(buffer=RawBuffer(FLOAT32, values.size, values)))
    return term * weight
