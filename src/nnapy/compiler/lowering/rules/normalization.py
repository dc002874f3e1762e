"""Normalisations, as reductions and elementwise formulas."""

from nnapy.compiler.ir.expr import Expr, apply, const, load
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.compiler.lowering.rules.elementwise import power
from nnapy.compiler.lowering.rules.reduction import reduced, window_sums
from nnapy.graph import Operand, Shape
from nnapy.ops import normalization


def _spread(emit: Lowering, statistic: Expr, like: View, shape: Shape) -> Expr:
    """A formula of a reduction's result, computed once and not for every element of `shape`."""
    return load(emit.map(statistic, like.shape).broadcast(shape))


def _exponents(op: normalization.Exponential, emit: Lowering, x: Held) -> Expr:
    axis = op.axis % x.view.rank
    peak = reduced(emit, "max" if op.beta >= 0 else "min", x, [axis])
    return (x.real() - _spread(emit, peak, x.view.along(axis, slice(1)), x.shape)) * op.beta


def _softmax(op: normalization.Softmax, emit: Lowering, out: Operand, x: Held) -> Held:
    powers = load(emit.map(apply("exp_below_zero", _exponents(op, emit, x)), x.shape))
    total = emit.reduce("add", powers, x.shape, [op.axis])
    return emit.store(powers * _spread(emit, 1 / load(total), total, x.shape), x.shape, out)


def _log_softmax(op: normalization.LogSoftmax, emit: Lowering, out: Operand, x: Held) -> Held:
    exponents = _exponents(op, emit, x)
    total = emit.reduce("add", apply("exp_below_zero", exponents), x.shape, [op.axis])
    return emit.store(exponents - _spread(emit, apply("log", load(total)), total, x.shape), x.shape, out)


def _l2(op: normalization.L2Normalization, emit: Lowering, out: Operand, x: Held) -> Held:
    total = emit.reduce("add", x.real() * x.real(), x.shape, [op.axis])
    inverse = 1 / apply("sqrt", load(total)).max(normalization.L2_EPSILON)
    return emit.store(x.real() * _spread(emit, inverse, total, x.shape), x.shape, out)


def _local(op: normalization.LocalResponseNormalization, emit: Lowering, out: Operand, x: Held) -> Held:
    real = x.real()
    sums = window_sums(emit, emit.map(real * real, x.shape), op.axis % x.view.rank, op.radius)
    return emit.store(
        real * power(load(sums) * op.alpha + op.bias, const(-op.beta, real.dtype)), x.shape, out
    )


def _instance(op: normalization.InstanceNormalization, emit: Lowering, out: Operand, x: Held) -> Held:
    share = 1 / (x.shape[1] * x.shape[2])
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
