"""Results that IEEE 754 rounds to nearest and Vulkan does not, so that floor(6 / 3) could be 1.

The device's quotient or root is within a few units of the last place. The remainder is then small
enough for wrapping integers to hold it exactly, which needs no fused multiply-add.
"""

import math
from collections.abc import Callable

from nnapy.drivers.vulkan.shaders.builder import Value
from nnapy.drivers.vulkan.shaders.spirv import F32, I32, U32

_FRACTION_BITS, _BIAS, _GREATEST_EXPONENT = 23, 127, 254
_LEADING_ONE, _SIGN = 1 << _FRACTION_BITS, 1 << 31
_LARGEST_FLOAT16 = 65504.0


def quotient(x: Value, y: Value) -> Value:
    (top, top_exponent), (bottom, bottom_exponent) = _parts(x), _parts(y)
    is_less = (top < bottom).to(I32)
    top <<= is_less
    guess = top.to(F32) * _LEADING_ONE // bottom.to(F32)
    significand = _nearest(guess, lambda q: (top << _FRACTION_BITS) - q * bottom, lambda _: bottom)
    exponent = top_exponent - bottom_exponent - is_less + _BIAS
    sign = x.builder.apply("xor", x.bitcast(I32), y.bitcast(I32)) & _SIGN
    is_normal = _is_normal(top_exponent) & _is_normal(bottom_exponent) & _is_normal(exponent)
    return (_joined(significand, exponent) | sign).bitcast(F32).where(is_normal, x // y)


def square_root(x: Value) -> Value:
    f, (square, exponent) = x.builder, _parts(x)
    square <<= exponent + 1 & 1
    guess = f.apply("sqrt", square.to(F32) * _LEADING_ONE)
    significand = _nearest(guess, lambda q: (square << _FRACTION_BITS) - q * q, lambda q: q + q)
    is_normal = _is_normal(exponent) & (f.constant(x.type, 0) < x)
    return _joined(significand, exponent + _BIAS >> 1).bitcast(F32).where(is_normal, f.apply("sqrt", x))


def nearest_float16(x: Value) -> Value:
    """A device's own conversion may truncate."""
    f = x.builder
    exponent = f.apply("max", _parts(x)[1], _BIAS - 14).min(_BIAS + 16)
    # The spacing of float16 at this exponent, and its inverse.
    spacing, inverse = (
        (biased << _FRACTION_BITS).bitcast(F32)
        for biased in (exponent - 10, f.apply("neg", exponent) + (2 * _BIAS + 10))
    )
    rounded = f.apply("rint", x * inverse) * spacing
    return rounded.where(f.apply("le", f.apply("abs", rounded), _LARGEST_FLOAT16), rounded * math.inf)


def nearest_whole(x: Value) -> Value:
    """Of a float64. Mesa's software rasteriser leaves one above 2^24 as it is."""
    f, least_whole = x.builder, 2.0**52
    size = f.apply("abs", x)
    whole = size + least_whole - least_whole
    return f.apply("neg", whole).where(x < 0, whole).where(size < least_whole, x)


def _nearest(guess: Value, remainder: Callable[[Value], Value], slope: Callable[[Value], Value]) -> Value:
    """The integer near `guess` with the least remainder, which falls by `slope` from one to the next."""
    q = guess.to(I32)
    q += (remainder(q).to(F32) // slope(q).to(F32)).to(I32)
    twice = remainder(q) * 2
    return q + (slope(q) < twice).to(I32) - (twice + slope(q) < 1).to(I32)


def _parts(x: Value) -> tuple[Value, Value]:
    """The significand and the biased exponent."""
    bits = x.bitcast(I32)
    return bits & _LEADING_ONE - 1 | _LEADING_ONE, bits >> _FRACTION_BITS & 0xFF


def _joined(significand: Value, exponent: Value) -> Value:
    """The leading one carries into the exponent."""
    return (exponent - 1 << _FRACTION_BITS) + significand


def _is_normal(exponent: Value) -> Value:
    return (exponent - 1).to(U32) < _GREATEST_EXPONENT
