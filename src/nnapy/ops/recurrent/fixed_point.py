"""The integer arithmetic of quantized recurrent cells, on symbols.

A cell feeds its roundings back into itself, so staying within a step of Android and LiteRT means
rounding exactly where and how they do. Their 16-bit sigmoid and tanh are several steps from the true
functions; here the same approximations are tabulated once and then looked up.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nnapy.graph import Array, BadData, Quantization
from nnapy.ops.base.rounding import shift_right
from nnapy.ops.composite.tracing import Symbol, apply, concatenate, constant
from nnapy.ops.indexing import Gather
from nnapy.ops.linear import FullyConnected

# Gates lie in [-1, 1) with 15 fraction bits, and their arguments in [-8, 8).
ONE = 32767
GATE_INTEGER_BITS = 3
GATE_SCALE = 2.0**-12

Integers = TypeVar("Integers", Symbol, Array)


def scale_of(symbol: Symbol) -> np.float32:
    quantization = symbol.operand.quantization
    return np.float32(quantization.scale if quantization else 1)


def zero_point_of(symbol: Symbol) -> int:
    quantization = symbol.operand.quantization
    return quantization.zero_point if quantization else 0


def in_steps(symbol: Symbol) -> Symbol:
    """`symbol` with a scale of 1, so that it stands for its distance from its zero point."""
    return symbol.cast(symbol.operand.dtype, Quantization.uniform(1, zero_point_of(symbol)))


def integers(symbol: Symbol) -> Symbol:
    return symbol.cast(np.int32)


def saturate(x: Symbol, dtype: type[np.integer] = np.int16) -> Symbol:
    """`x` as int32, within the range of `dtype`."""
    bounds = np.iinfo(dtype)
    return integers(x.clip(bounds.min, bounds.max))


def accumulate(x: Symbol, weights: Sequence[Symbol]) -> Symbol:
    """The int32 products of the rows of `x` and of `weights`, which share a zero point."""
    stacked = concatenate([in_steps(part) for part in weights], axis=0)
    return integers(apply(FullyConnected(), [in_steps(x), stacked, None], np.float32))


def rescale(x: Symbol, scales: ArrayLike) -> Symbol:
    """`x` times `scales` as int64: a 31-bit multiplication rounded half up, then a `shift_right`."""
    scales = np.asarray(scales, np.float64)
    if not ((scales >= 0) & (scales < 2**30)).all():
        raise BadData(f"the ratio of the operands' scales must be from 0 to 2^30, not {scales.max()}")
    fractions, exponents = np.frexp(np.where(scales < 2.0**-32, 0, scales))
    multipliers: Array = np.floor(fractions * 2**31 + 0.5).astype(np.int64)
    exponents = exponents.astype(np.int64)
    first, second = 31 - np.maximum(exponents, 0), np.maximum(-exponents, 0)
    wide = x.cast(np.int64)
    # The two roundings in one shift. The sign's share moves the second one's ties away from zero.
    nudges: Array = (1 << (first - 1)) + ((1 << second) >> 1 << first)
    signs = (integers(x) >> 31).cast(np.int64) * np.where(second > 0, 1 << first, 0)
    return (wide * multipliers + nudges + signs) >> np.asarray(first + second)


def multiply(a: Integers, b: Integers | int) -> Integers:
    """The product with a number of 15 fraction bits, rounded half up."""
    nudged: Integers = a * b + (1 << 14)
    return nudged >> 15


def sigmoid(x: Symbol) -> Symbol:
    return _look_up(_sigmoid_table(), x)


def tanh(x: Symbol, integer_bits: int = GATE_INTEGER_BITS) -> Symbol:
    return _look_up(_tanh_table(integer_bits), x)


def _look_up(table: Array, x: Symbol) -> Symbol:
    return integers(constant(table, np.int16).apply(Gather(is_in_range=True), x + 32768))


@cache
def _sigmoid_table() -> Array:
    upper = np.minimum(_reciprocal(_exp_of_negated(GATE_INTEGER_BITS)) << 1, ONE)
    return np.concatenate([ONE - upper[::-1], [1 << 14], upper[:-1]]).astype(np.int16)


@cache
def _tanh_table(integer_bits: int) -> Array:
    upper = np.minimum((_reciprocal(_exp_of_negated(integer_bits + 1)) - (1 << 13)) << 2, ONE)
    return np.concatenate([-upper[::-1], [0], upper[:-1]]).astype(np.int16)


def _exp_of_negated(integer_bits: int) -> Array:
    """exp(-x) for stored x from 1 to 32768: a series for its last quarter, a factor per other bit."""
    negated, fraction_bits = -np.arange(1, 32769, dtype=np.int32), 15 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    rest = (negated & (quarter - 1)) - quarter
    x = (rest << integer_bits) + (1 << 12)
    square = multiply(x, x)
    higher = multiply(shift_right(multiply(square, square), 2) + multiply(square, x), round(2**15 / 3))
    centre = round(2**15 * math.exp(-1 / 8))
    result: Array = np.minimum(centre + multiply(x + shift_right(higher + square, 1), centre), ONE)
    for exponent in range(-2, integer_bits):
        has_bit = (rest - negated) & (1 << (fraction_bits + exponent))
        result = np.where(has_bit, multiply(result, round(2**15 * math.exp(-(2.0**exponent)))), result)
    return result


def _reciprocal(x: Array) -> Array:
    """2 / (1 + x) with 13 fraction bits, by three steps of Newton's method."""
    half = (x + ONE + 1) >> 1
    guess: Array = round(2**13 * 48 / 17) + multiply(half, round(2**13 * -32 / 17))
    for _ in range(3):
        guess = guess + (multiply(guess, (1 << 13) - multiply(half, guess)) << 2)
    return guess
