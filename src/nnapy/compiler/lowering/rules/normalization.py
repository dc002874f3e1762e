"""Normalisations, as reductions and elementwise formulas."""

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, INT32, Expr, apply, const, load
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.compiler.lowering.rules.elementwise import power
from nnapy.compiler.lowering.rules.reduction import reciprocal, reduced, window_sums
from nnapy.graph import Operand, Shape
from nnapy.ops import normalization
from nnapy.ops.base.rounding import are_bytes, scale32


def _spread(emit: Lowering, statistic: Expr, like: View, shape: Shape) -> Expr:
    """A formula of a reduction's result, computed once and not for every element of `shape`."""
    return load(emit.map(statistic, like.shape).broadcast(shape))


def _exponents(op: normalization.Exponential, emit: Lowering, x: Held) -> Expr:
    axis = op.axis % x.view.rank
    peak = reduced(emit, "max" if op.beta >= 0 else "min", x, [axis])
    return (x.real() - _spread(emit, peak, x.view.along(axis, slice(1)), x.shape)) * op.beta


def _byte_powers(op: normalization.Exponential, emit: Lowering, x: Held) -> tuple[Expr, View]:
    """The exponentials of bytes, from a table, and their sums, added in order."""
    axis = op.axis % x.view.rank
    peak = emit.reduce("max" if op.beta >= 0 else "min", load(x.view), x.shape, [axis])
    distance = abs(load(peak.broadcast(x.shape)).cast(INT32) - load(x.view).cast(INT32))
    first = View.constant(op.byte_powers(x.declared)).select(0).broadcast(x.shape)
    powers = emit.map(load(first, distance), x.shape)
    # With the summed axis outermost, whole vectors of rows are added at once.
    order = [axis, *(other for other in range(x.view.rank) if other != axis)]
    turned = emit.dense(powers.transpose(order)).transpose(np.argsort(order).tolist())
    return load(powers), emit.reduce("add", load(turned), x.shape, [axis], in_order=True)


def _softmax(op: normalization.Softmax, emit: Lowering, out: Operand, x: Held) -> Held:
    if are_bytes(out, x.declared):
        powers, total = _byte_powers(op, emit, x)
        inverse = _spread(emit, 1 / (load(total) * float(scale32(out))), total, x.shape)
        return emit.store_steps(apply("floor", powers * inverse + 0.5), x.shape, out)
    powers = load(emit.map(apply("exp_below_zero", _exponents(op, emit, x)), x.shape))
    total = emit.reduce("add", powers, x.shape, [op.axis])
    return emit.store(powers * _spread(emit, 1 / load(total), total, x.shape), x.shape, out)


def _log_softmax(op: normalization.LogSoftmax, emit: Lowering, out: Operand, x: Held) -> Held:
    exponents = _exponents(op, emit, x)
    if are_bytes(out, x.declared):
        _, total = _byte_powers(op, emit, x)
        # Inside the quantization, the logarithm comes out the same on every processor.
        return emit.store(exponents - apply("log", load(total.broadcast(x.shape))), x.shape, out)
    total = emit.reduce("add", apply("exp_below_zero", exponents), x.shape, [op.axis])
    return emit.store(exponents - _spread(emit, apply("log", load(total)), total, x.shape), x.shape, out)


def _l2(op: normalization.L2Normalization, emit: Lowering, out: Operand, x: Held) -> Held:
    if are_bytes(x.declared) and emit.assumes(x.shape[op.axis], 2**15 - 1):
        total = emit.reduce("add", x.steps() * x.steps(), x.shape, [op.axis])
        norm = apply("sqrt", load(total).cast(FLOAT32)) * float(scale32(x.declared))
    else:
        total = emit.reduce("add", x.real() * x.real(), x.shape, [op.axis])
        norm = apply("sqrt", load(total))
    inverse = 1 / norm.max(normalization.L2_EPSILON)
    return emit.store(x.real() * _spread(emit, inverse, total, x.shape), x.shape, out)


def _local(op: normalization.LocalResponseNormalization, emit: Lowering, out: Operand, x: Held) -> Held:
    real = x.real()
    sums = window_sums(emit, emit.map(real * real, x.shape), op.axis % x.view.rank, op.radius)
    return emit.store(
        real * power(load(sums) * op.alpha + op.bias, const(-op.beta, real.dtype)), x.shape, out
    )


def _instance(op: normalization.InstanceNormalization, emit: Lowering, out: Operand, x: Held) -> Held:
    share = reciprocal(x.shape[1] * x.shape[2], x.real().dtype)
    total = emit.reduce("add", x.real(), x.shape, (1, 2))
    centered = x.real() - _spread(emit, load(total) * share, total, x.shape)
    squares = emit.reduce("add", centered * centered, x.shape, (1, 2))
    gain = op.gamma / apply("sqrt", load(squares) * share + op.epsilon)
    return emit.store(centered * _spread(emit, gain, squares, x.shape) + op.beta, x.shape, out)


RULES: Rules = {
    normalization.Softmax: _softmax,
    normalization.LogSoftmax: _log_softmax,
    normalization.L2Normalization: _l2,
    normalization.LocalResponseNormalization: _local,
    normalization.InstanceNormalization: _instance,
}
