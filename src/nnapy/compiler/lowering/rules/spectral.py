"""The Fourier transform, as a few small matrix products. A complex64 is moved about as one 64-bit word."""

import math
from collections.abc import Callable

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, INT64, Expr, apply, const, load, select
from nnapy.compiler.ir.steps import Contraction
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rule, Rules
from nnapy.graph import Array, Op, Operand
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import smaller
from nnapy.ops import spectral

UINT32 = np.dtype("uint32")
# A transform up to this long is one product. A longer one is split, with a first part up to half as long.
LONGEST_PRODUCT = 16


def _roots(rows: int, columns: int, length: int) -> Array:
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    return np.asarray(np.exp(-2j * np.pi * turns))


def _product(emit: Lowering, x: View, length: int, wanted: int) -> View:
    *rows, given, parts = x.shape
    roots = _roots(given, wanted, length)[:, None] * np.array([[1], [1j]])[:parts]
    weights = View.constant(np.concatenate([roots.real, roots.imag], axis=2).astype(FLOAT32))
    sums = emit.accumulate(Contraction(x, weights.expand(0, *rows)), (*rows, 2 * wanted))
    return _swapped(sums.regroup(len(rows), sums.rank, (2, wanted)), -2)


def _swapped(view: View, axis: int) -> View:
    """With the axis at this negative position and the next exchanged."""
    order = list(range(view.rank))
    order[axis], order[axis + 1] = order[axis + 1], order[axis]
    return view.transpose(order)


def _transformed(emit: Lowering, x: View, length: int, wanted: int) -> View:
    """The first `wanted` frequencies [..., wanted, 2] of x[..., length, parts]. Real numbers have one part.

    If length = a × b, then b transforms of length a, each result turned by a root of unity, and a
    transforms of length b give frequency i + a × j at [i, j].
    """
    divisors = [a for a in range(2, math.isqrt(length) + 1) if length % a == 0]
    if length <= LONGEST_PRODUCT or not divisors:
        return _product(emit, x, length, wanted)
    a = max((a for a in divisors if a <= LONGEST_PRODUCT // 2), default=divisors[0])
    b, rows = length // a, x.shape[:-2]
    planes = _swapped(_product(emit, _swapped(x.regroup(len(rows), len(rows) + 1, (a, b)), -3), a, a), -2)
    roots = _roots(b, a, length)
    cosines, sines = (
        load(View.constant(np.stack(pair, axis=1).astype(FLOAT32)).broadcast(planes.shape))
        for pair in ((roots.real, roots.real), (-roots.imag, roots.imag))
    )
    turned = emit.map(
        load(planes) * cosines + load(planes.along(-2, slice(None, None, -1))) * sines, planes.shape
    )
    result = _swapped(_transformed(emit, _swapped(_swapped(turned, -2), -3), b, ceil_div(wanted, a)), -3)
    planes = emit.reshape(_swapped(_swapped(result, -2), -3), (*rows, 2, result.shape[-3] * a))
    return _swapped(planes, -2).along(-2, slice(wanted))


def _rfft(op: spectral.Rfft2D, emit: Lowering, out: Operand, x: Held) -> Held:
    height, width = map(emit.fixed, op.lengths)
    x = x.seen_as(x.view.along(-2, slice(smaller(height, x.shape[-2]))))
    x = x.seen_as(x.view.along(-1, slice(smaller(width, x.shape[-1]))))
    widths = [*[(0, 0)] * (out.rank - 2), (0, height - x.shape[-2]), (0, width - x.shape[-1])]
    real = emit.pad(emit.map(x.real(), x.shape), widths, 0)
    spectrum = _transformed(emit, real.expand(real.rank, 1), width, width // 2 + 1)
    if height > 1:
        spectrum = _swapped(_transformed(emit, _swapped(spectrum, -3), height, height), -3)
    low, high = (load(spectrum.along(-1, part)).bitcast(UINT32).cast(INT64) for part in (0, 1))
    return Held.of(emit.map((low | high << 32).bitcast(out.dtype), spectrum.shape[:-1]), out)


def _magnitude(real: Expr, imaginary: Expr) -> Expr:
    """Scaled by a power of two where the squares would overflow or vanish."""
    larger = abs(real).max(abs(imaginary))
    scale = select(larger > 2.0**60, 2.0**-70, select(larger < 2.0**-60, const(2.0**90, FLOAT32), 1))
    root = apply("sqrt", (real * scale) * (real * scale) + (imaginary * scale) * (imaginary * scale)) / scale
    return select(abs(real).equals(math.inf) | abs(imaginary).equals(math.inf), math.inf, root)


def _of_parts(formula: Callable[[Expr, Expr], Expr]) -> Rule:
    def rule(op: Op, emit: Lowering, out: Operand, x: Held) -> Held:
        word = load(x.view).bitcast(INT64)
        real, imaginary = ((word >> shift).cast(UINT32).bitcast(FLOAT32) for shift in (0, 32))
        return emit.store(formula(real, imaginary), x.shape, out)

    return rule


RULES: Rules = {
    spectral.Rfft2D: _rfft,
    spectral.Real: _of_parts(lambda real, imaginary: real),
    spectral.Imag: _of_parts(lambda real, imaginary: imaginary),
    spectral.ComplexAbs: _of_parts(_magnitude),
}
