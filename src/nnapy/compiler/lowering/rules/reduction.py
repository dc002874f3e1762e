"""Reductions along axes."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from nnapy.compiler.ir.emitter import identity
from nnapy.compiler.ir.expr import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT8,
    Combine,
    Expr,
    apply,
    const,
    coordinate,
    load,
    select,
)
from nnapy.compiler.ir.quantization import to_real
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.graph import DType, Op, Operand
from nnapy.graph.size import is_open, larger, smaller
from nnapy.ops import reduction
from nnapy.ops.base.rounding import quantization_of

COMBINES: dict[type[Op], Combine] = {
    reduction.ReduceSum: "add",
    reduction.Mean: "add",
    reduction.ReduceProd: "mul",
    reduction.ReduceMax: "max",
    reduction.ReduceMin: "min",
    reduction.ReduceAny: "or",
    reduction.ReduceAll: "and",
}


def reduced(emit: Lowering, combine: Combine, x: Held, axes: Sequence[int]) -> Expr:
    """The real result, with the axes kept. Quantized numbers stay integers for as long as they can."""
    count = math.prod(x.shape[axis] for axis in axes)
    if x.quantization and count and combine in ("min", "max"):
        return x.seen_as(emit.reduce(combine, load(x.view), x.shape, axes)).real()
    if x.quantization and combine == "add" and emit.assumes(count * 256**x.view.dtype.itemsize, 2**31 - 1):
        total = emit.reduce(combine, load(x.view).cast(INT32), x.shape, axes)
        return (load(total) - count * x.zero).cast(FLOAT32) * x.quantization.scale
    real = x.real()
    is_summed = real.dtype.kind in "iu" and combine == "add"
    return load(emit.reduce(combine, real.cast(INT64) if is_summed else real, x.shape, axes))


def _byte_sums(op: reduction.Summing, emit: Lowering, out: Operand, x: Held) -> Held:
    count = op.terms(x.declared)
    totals = emit.reduce("add", load(x.view).cast(INT32), x.shape, op.reduced_axes(x.view.rank))
    as_declared = load(totals) + count * (quantization_of(x.declared).zero_point - x.zero)
    unrounded = op.from_byte_sums(
        out,
        x.declared,
        as_declared.cast(FLOAT32),
        const(count, FLOAT32) if is_open(count) else np.float32(count),
    )
    return emit.store_steps(apply("rint", unrounded) - quantization_of(out).zero_point, totals.shape, out)


def reciprocal(count: int, dtype: DType) -> Expr:
    return (
        (1 / const(count, FLOAT64)).cast(dtype)
        if is_open(count)
        else const(1 / count if count else math.nan, dtype)
    )


def _reduce(op: reduction.Reducing, emit: Lowering, out: Operand, x: Held) -> Held:
    axes = op.reduced_axes(x.view.rank)
    if isinstance(op, reduction.Summing) and emit.supposing(partial(op.sums_bytes, out, x.declared)):
        return _byte_sums(op, emit, out, x)
    real = reduced(emit, COMBINES[type(op)], x, axes)
    if isinstance(op, reduction.Mean):
        count = math.prod(x.shape[axis] for axis in axes)
        is_float = real.dtype.kind == "f"
        real = real * reciprocal(count, real.dtype) if is_float else real / larger(count, 1)
    return emit.store(real, tuple(1 if axis in axes else n for axis, n in enumerate(x.shape)), out)


def arg_extreme(op: reduction.ArgExtreme, emit: Lowering, out: Operand, x: Held) -> Held:
    axis, length = op.axis % x.view.rank, x.shape[op.axis]
    if x.by_planes and axis == x.view.rank - 1:
        x = x.by_planes()  # whole vectors of pixels can then be compared, channel by channel
    combine: Combine = "max" if isinstance(op, reduction.ArgMax) else "min"
    value, index = to_real(load(x.view), None, x.shape), coordinate(x.shape, axis)
    value = value.cast(UINT8) if value.dtype == BOOL else value
    index_bits = 31 if is_open(length) else (length - 1).bit_length()
    if value.dtype.kind in "iu" and 8 * value.dtype.itemsize + index_bits < 31:
        # One pass: the index rides in the low bits, turned so that the first of equals wins.
        mask = (1 << index_bits) - 1
        turn = mask if combine == "max" else 0
        best = emit.reduce(combine, (value.cast(INT32) << index_bits) | (index ^ turn), x.shape, [axis])
        return emit.store((load(best) & mask) ^ turn, best.shape, out)
    is_float = value.dtype.kind == "f"
    numbers = select(value.equals(value), value, identity(combine, value.dtype)) if is_float else value
    is_best = value.equals(load(emit.reduce(combine, numbers, x.shape, [axis]).broadcast(x.shape)))
    first = emit.reduce("min", select(is_best, index, const(length, INT32)), x.shape, [axis])
    return emit.store(select(load(first) < length, load(first), 0), first.shape, out)


def window_sums(emit: Lowering, values: View, axis: int, radius: int) -> View:
    """The sum of the elements within `radius` of each one along `axis`."""
    radius = smaller(radius, values.shape[axis] - 1)
    padded = emit.pad(values, [(radius, radius) if at == axis else (0, 0) for at in range(values.rank)], 0)
    windows = padded.restride((*values.shape, 2 * radius + 1), (*padded.strides, padded.strides[axis]))
    return emit.reduce("add", load(windows), windows.shape, [-1]).along(-1, 0)


RULES: Rules = dict.fromkeys(COMBINES, _reduce)
RULES |= dict.fromkeys((reduction.ArgMax, reduction.ArgMin), arg_extreme)
