"""The roundings of LiteRT's default path on x86-64, which 8-bit operations follow byte for byte.

That path is XNNPACK where it takes an operation, in float32 or short fixed point, and otherwise TFLite's own
kernel, in 31-bit fixed point. A record gives such a result in steps: its distance from the output's zero
point, as int32, or as float32 that is yet to be rounded to even. A formula of `Numbers` serves the reference
on arrays, and the compiler on its expressions.
"""

import math
from functools import singledispatch
from typing import Any, TypeVar

import numpy as np

from nnapy.graph import Array, Operand, Quantization
from nnapy.ops.attributes import Activation, activate

Numbers = TypeVar("Numbers", bound=Any)
# From this ratio of an input's scale to the output's, LiteRT's formulas overflow or lose whole steps.
# Such an operation is computed in real numbers.
LARGE_RATIO = 256
CLAMPING: dict[Activation, tuple[float, float]] = {
    "none": (-math.inf, math.inf),
    "relu": (0, math.inf),
    "relu1": (-1, 1),
    "relu6": (0, 6),
}


@singledispatch
def as_float32(x: Numbers) -> Numbers:
    return x.astype(np.float32)  # type: ignore[no-any-return]


@singledispatch
def high_product(x: Numbers, fraction: int) -> Numbers:
    """int32 `x` times a number of 31 fraction bits, rounded half up."""
    return ((x.astype(np.int64) * fraction + 2**30) >> 31).astype(np.int32)  # type: ignore[no-any-return]


def shift_right(x: Numbers, bits: int) -> Numbers:
    """int32 `x` over 2^bits, rounded half away from zero."""
    shifted: Numbers = (x + (x >> 31) + (1 << (bits - 1))) >> bits if bits else x
    return shifted


def fixed_point(factor: float) -> tuple[int, int]:
    """`factor` as a number of 31 fraction bits, and a power of two."""
    fraction, exponent = math.frexp(factor)
    bits = math.floor(fraction * 2**31 + 0.5)
    return (0, 0) if exponent < -31 else (bits // 2, exponent + 1) if bits == 2**31 else (bits, exponent)


def rescaled(x: Numbers, factor: float) -> Numbers:
    """int32 `x` times `factor`, rounded twice as TFLite's kernels do."""
    fraction, exponent = fixed_point(factor)
    high: Numbers = high_product(x << max(exponent, 0), fraction)
    return shift_right(high, max(-exponent, 0))


def rescaled_up(x: Array, factor: float, bits: int) -> Array:
    """`x` times `factor` with `bits` fraction bits, rounded half up, as XNNPACK does in 16-bit lanes."""
    return np.asarray((x * round(factor * 2**bits) + (1 << (bits - 1))) >> bits)


def suits_16_bits(factor: float) -> bool:
    return 1 / 256 <= abs(factor) <= 128


def half_away(x: Array) -> Array:
    return np.asarray(np.trunc(x + np.copysign(np.float64(0.5), x)))


def are_bytes(*operands: Operand) -> bool:
    """Whether each is quantized to 8 bits, with one scale."""
    return all(x.dtype.itemsize == 1 and x.quantization and x.quantization.axis is None for x in operands)


def are_alike_bytes(out: Operand, x: Operand) -> bool:
    return are_bytes(out, x) and (out.dtype, out.quantization) == (x.dtype, x.quantization)


def quantization_of(x: Operand) -> Quantization:
    assert x.quantization is not None
    return x.quantization


def scale32(x: Operand) -> np.float32:
    return np.float32(quantization_of(x).scale)


def ratio(out: Operand, *factors: Operand) -> float:
    """The output's steps in one step of a product of `factors`, worked out in float32."""
    with np.errstate(over="ignore"):
        return float(math.prod(map(scale32, factors)) / scale32(out))


def precise_ratio(out: Operand, *factors: Operand) -> float:
    """`ratio`, worked out in float64, as some of TFLite's kernels do."""
    return math.prod(float(scale32(x)) for x in factors) / float(scale32(out))


def steps_of(x: Operand) -> Array:
    """How far each stored value is from its zero point."""
    return np.asarray(x.data.astype(np.int32) - quantization_of(x).zero_point)


def stored_bounds(out: Operand, activation: Activation, by_tflite: bool = False) -> tuple[int, int]:
    """What a clamping `activation` leaves of the output's range. TFLite rounds before it adds the zero."""
    limits = np.iinfo(out.dtype)
    with np.errstate(over="ignore"):
        steps = np.array(CLAMPING[activation], np.float32) / scale32(out)
    bounds = (half_away(steps) if by_tflite else steps) + quantization_of(out).zero_point
    low, high = np.rint(bounds.clip(limits.min, limits.max))
    return int(low), int(high)


def stored(steps: Array, out: Operand, activation: Activation = "none", by_tflite: bool = False) -> Array:
    """The output that lies `steps` from its zero point. NaN gives the least value."""
    if activation not in CLAMPING:
        return out.store(activate(activation, steps * scale32(out)))
    low, high = stored_bounds(out, activation, by_tflite)
    whole = np.rint(np.asarray(steps, np.float64)) + quantization_of(out).zero_point
    return np.asarray(np.minimum(np.fmax(whole, low), high)).astype(out.dtype)
