"""Exponentials, logarithms and their kin, built from arithmetic, to within a few float32 roundings."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, FLOAT64, INT32, INT64, Expr, Opcode, apply, const, select

LN2 = math.log(2)
# ln 2 cut to so few bits that its product with an exponent is exact.
LN2_HIGH = 0.693359375
# 1 / 2π, as a fraction of this many bits.
_INVERSE_TURN, _INVERSE_TURN_BITS = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041, 194


def expand(expr: Expr) -> Expr:
    """`expr` with nothing but arithmetic left in it."""
    return expr.rewrite(lambda node: EXPANSIONS[node.op](*node.args) if node.op in EXPANSIONS else node)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = const(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _fitted(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """The polynomial through `function` at the Chebyshev nodes, which is nearly the best of its degree."""
    nodes = (low + high) / 2 + (high - low) / 2 * np.cos((np.arange(degree + 1) + 0.5) * np.pi / (degree + 1))
    return list(np.linalg.solve(np.vander(nodes, increasing=True), [function(x) for x in nodes]))


# (e^r − 1 − r) / r², and erf's two ranges.
_EXP_TAIL = _fitted(lambda r: (math.expm1(r) - r) / r**2, -LN2 / 2, LN2 / 2, 5)
_EXP_SHORT = _fitted(math.exp, -LN2 / 2, LN2 / 2, 5)
_ERF_NEAR = _fitted(lambda square: math.erf(square**0.5) / square**0.5, 0, 1, 6)
_ERF_FAR = _fitted(lambda t: math.log(math.erfc(t + 2.5)), -1.5, 1.5, 8)
_ARCTANGENT = _fitted(lambda square: math.atan(square**0.5) / square**0.5, 0, 1, 8)


def _split_exponent(x: Expr) -> tuple[Expr, Expr]:
    """n and r such that x = n ln 2 + r, with n in the low bits of an int32."""
    # Adding 1.5 × 2^23 rounds to an integer and leaves it in the mantissa.
    shifted = x * (1 / LN2) + 1.5 * 2**23
    n = shifted - 1.5 * 2**23
    return shifted.bitcast(INT32), n * (LN2_HIGH - LN2) + (n * -LN2_HIGH + x)


def _power_of_two(n: Expr) -> Expr:
    return ((n + 127) << 23).bitcast(FLOAT32)


def _expm1_near_zero(r: Expr) -> Expr:
    return _polynomial(r, _EXP_TAIL) * (r * r) + r


def _exp_of_double(x: Expr, terms: int) -> Expr:
    """For results within a double's normal range."""
    shifted = x * (1 / LN2) + 1.5 * 2**52
    r = x - (shifted - 1.5 * 2**52) * LN2
    scale = ((shifted.bitcast(INT64) + 1023) << 52).bitcast(FLOAT64)
    return _polynomial(r, [1 / math.factorial(k) for k in range(terms)]) * scale


def exp(x: Expr) -> Expr:
    if x.dtype == FLOAT64:
        return _exp_of_double(x.clamp(-700, 700), terms=13)
    n, r = _split_exponent(x.clamp(-104, 89))
    # In two factors, so that results near either end of the range round as they should.
    half = n >> 1
    return (_expm1_near_zero(r) + 1) * _power_of_two(half) * _power_of_two(n - half)


def exp_below_zero(x: Expr) -> Expr:
    """In half the operations, for a share of a softmax. What would be subnormal is zero."""
    n, r = _split_exponent(x.max(-88))
    return _polynomial(r, _EXP_SHORT) * _power_of_two(n)


def logistic(x: Expr) -> Expr:
    # The upper bound makes the power of two infinite, and so the result exactly zero.
    n, r = _split_exponent((-x).clamp(-87, 89))
    return 1 / (_polynomial(r, _EXP_SHORT) * _power_of_two(n) + 1)


def tanh(x: Expr) -> Expr:
    n, r = _split_exponent((x + x).clamp(-20, 20))
    scale = _power_of_two(n)
    expm1 = _expm1_near_zero(r) * scale + (scale - 1)
    sign = x.bitcast(INT32) & -(2**31)  # which the sums above lose for a zero
    return ((expm1 / (expm1 + 2)).bitcast(INT32) | sign).bitcast(FLOAT32)


def erf(x: Expr) -> Expr:
    n, r = _split_exponent(_polynomial(abs(x).min(4) - 2.5, _ERF_FAR))
    far = 1 - _polynomial(r, _EXP_SHORT) * _power_of_two(n)
    return select(abs(x) < 1, _polynomial(x * x, _ERF_NEAR) * x, select(x < 0, -far, far))


def _log_of_positive(x: Expr, terms: int) -> Expr:
    """For normal numbers: x = m × 2^e with m near 1, and log m = 2 atanh((m − 1) / (m + 1))."""
    integer, mantissa_bits = (INT32, 23) if x.dtype == FLOAT32 else (INT64, 52)
    bits = x.bitcast(integer)
    e = (bits - int(np.array(0.5**0.5, x.dtype).view(integer))) >> mantissa_bits
    m = (bits - (e << mantissa_bits)).bitcast(x.dtype)
    s = (m - 1) / (m + 1)
    return e.cast(INT32).cast(x.dtype) * LN2 + _polynomial(s * s, [2 / (2 * k + 1) for k in range(terms)]) * s


def _with_log_edges(x: Expr, ordinary: Expr) -> Expr:
    edge = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), ordinary, edge)


def log(x: Expr) -> Expr:
    is_tiny = x < 2.0**-126
    scaled = _log_of_positive(select(is_tiny, x * 2.0**24, x), terms=5)
    return _with_log_edges(x, select(is_tiny, scaled - 24 * LN2, scaled))


def power(x: Expr, y: Expr) -> Expr:
    # In double precision, because the error of y log x is magnified by its size.
    base = abs(x).cast(FLOAT64)
    t = (_with_log_edges(base, _log_of_positive(base, terms=7)) * y.cast(FLOAT64)).clamp(-110, 90)
    size = _exp_of_double(t, terms=10).cast(FLOAT32)
    size = select(y.equals(0) | abs(x).equals(1), 1, size)
    is_whole = apply("floor", y).equals(y)
    is_odd = is_whole & apply("floor", y * 0.5).differs(y * 0.5)
    signed = select(is_odd & (x.bitcast(INT32) < 0), -size, size)
    return select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


def _turns(x: Expr) -> Expr:
    """x / 2π less some whole number, in double precision, for any float32.

    A product of 24 bits and 29 is exact, so its whole part can be dropped. Two such pieces of 1 / 2π and a
    rounded third serve up to 2^76. Larger numbers are multiples of 2^53, and skip as many leading bits.
    """

    def pieces(first: int) -> list[float]:
        edges = itertools.pairwise((first, first + 29, first + 58, _INVERSE_TURN_BITS))
        shift = _INVERSE_TURN_BITS
        return [(_INVERSE_TURN >> shift - end) % 2 ** (end - start) / 2**end for start, end in edges]

    wide, is_huge = x.cast(FLOAT64), abs(x) >= 2.0**76
    factors = zip(pieces(53), pieces(2), strict=True)
    *exact, rest = (wide * select(is_huge, const(far, FLOAT64), near) for far, near in factors)
    high, low = (product - apply("rint", product) for product in exact)
    return rest + (high + low)


def _sine(x: Expr, half_turns_ahead: float) -> Expr:
    """sin(x + π × half_turns_ahead)"""
    half_turns = _turns(x) * 2 + half_turns_ahead
    n = apply("rint", half_turns)
    r = ((half_turns - n) * math.pi).cast(FLOAT32)
    value = _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]) * r
    return (value.bitcast(INT32) ^ ((n.cast(FLOAT32) + 1.5 * 2**23).bitcast(INT32) << 31)).bitcast(FLOAT32)


def atan2(y: Expr, x: Expr) -> Expr:
    low, high = abs(x).min(abs(y)), abs(x).max(abs(y))
    slope = select(high.equals(0), 0, select(low.equals(high), 1, low / high))
    angle = _polynomial(slope * slope, _ARCTANGENT) * slope
    angle = select(abs(x) < abs(y), math.pi / 2 - angle, angle)
    angle = select(x.bitcast(INT32) < 0, math.pi - angle, angle)
    return select(y.bitcast(INT32) < 0, -angle, angle)


def floor_mod(x: Expr, y: Expr) -> Expr:
    """Exactly: each round takes 28 bits off the quotient, and its product with 24 bits fits a double."""
    rest, divisor = x.cast(FLOAT64), y.cast(FLOAT64)
    inverse = 1 / divisor
    for shift in range(252, -1, -28):
        rest = rest - apply("rint", rest * (inverse * 2.0**-shift)) * (divisor * 2.0**shift)
    rest = select(abs(y).equals(math.inf) & (abs(x) < math.inf), x, rest.cast(FLOAT32))
    return select(
        rest.equals(0), select(y < 0, const(-0.0, FLOAT32), 0), select((rest < 0) ^ (y < 0), rest + y, rest)
    )


EXPANSIONS: dict[Opcode, Callable[..., Expr]] = {
    "exp": exp,
    "exp_below_zero": exp_below_zero,
    "log": log,
    "pow": power,
    "sin": lambda x: select(x.equals(0), x, _sine(x, 0)),
    "cos": lambda x: _sine(x, 0.5),
    "tanh": tanh,
    "logistic": logistic,
    "erf": erf,
    "atan2": atan2,
    "mod": floor_mod,
}
