"""Elementwise arithmetic. Integers wrap around, and an integer divided by zero gives zero."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from nnapy.graph import Array, BadData, Inputs, Operand, OperandType, Shape
from nnapy.ops.attributes import Activation, check_activation
from nnapy.ops.base.checks import Kind, check_choice
from nnapy.ops.base.function import Elementwise
from nnapy.ops.base.rounding import (
    LARGE_RATIO,
    Numbers,
    as_float32,
    half_away,
    precise_ratio,
    ratio,
    rescaled,
    scale32,
)
from nnapy.ops.nnapi import signature as sig
from nnapy.ops.nnapi.rules import max_rank, output_scale_exceeds_product, rank_of, scale_of
from nnapy.ops.nnapi.signature import Data, Rule, Signature, X, Y, since


def _at_most_4_axes(inputs: Inputs, outputs: Sequence[Operand]) -> None:
    if rank_of(inputs[0]) is not None and rank_of(inputs[1]) is not None:
        max_rank(4, 0, 1)(inputs, outputs)


def _coarser_than_product(inputs: Inputs, outputs: Sequence[Operand]) -> None:
    if not output_scale_exceeds_product(inputs, outputs):
        scales = f"{scale_of(inputs[0])} × {scale_of(inputs[1])}"
        raise BadData(f"the output's scale, {scale_of(outputs[0])}, must exceed the inputs', {scales}")


def _activated(code: int, types: dict[OperandType, int], *rules: Rule) -> Signature:
    return Signature(code, [X, Y, sig.ACTIVATION], types, rules=[_at_most_4_axes, *rules])


class Binary(Elementwise):
    takes = {"first input": Kind.NUMBER, "second input": Kind.NUMBER}


class Activated(Binary):
    activation: Activation = "none"

    def output_dims(self, *operands: Operand) -> Shape:
        check_activation(self.activation)
        return super().output_dims(*operands)


class Additive(Activated):
    sign: ClassVar[int]

    def is_left_to_tflite(self, out: Operand, inputs: Sequence[Operand]) -> bool:
        return min(ratio(out, x) for x in inputs) < 2**-10

    def in_steps(self, out: Operand, inputs: Sequence[Operand], *steps: Any) -> Any:
        (a, b), ratios = steps, [ratio(out, x) for x in inputs]
        if not max(ratios) < LARGE_RATIO:
            return None
        if self.is_left_to_tflite(out, inputs):
            a, b, unit = _in_one_unit(inputs, a, b, 20)
            return rescaled(a + b if self.sign > 0 else a - b, unit / float(2**20 * scale32(out)))
        shift = 21 - math.frexp(max(ratios))[1]
        first, second = (round(each * 2**shift) for each in ratios)
        return (a * first + b * (self.sign * second) + (1 << (shift - 1))) >> shift


def _in_one_unit(
    inputs: Sequence[Operand], a: Numbers, b: Numbers, bits: int
) -> tuple[Numbers, Numbers, float]:
    """The steps of two inputs, with `bits` fraction bits, in units of twice the larger scale; and that."""
    first, second = (float(scale32(x)) for x in inputs)
    unit = 2 * max(first, second)
    return rescaled(a << bits, first / unit), rescaled(b << bits, second / unit), unit


class Add(Additive):
    name = "ADD"
    formula = np.add
    sign = 1
    nnapi = _activated(0, since(1, *sig.REAL) | since(4, sig.I32))


class Sub(Additive):
    name = "SUB"
    formula = np.subtract
    sign = -1
    nnapi = _activated(36, since(2, *sig.FLOATS) | since(3, *sig.QUANTIZED) | since(4, sig.I32))


class Mul(Activated):
    name = "MUL"
    formula = np.multiply
    nnapi = _activated(18, since(1, *sig.REAL) | since(4, sig.I32), _coarser_than_product)

    def in_steps(self, out: Operand, inputs: Sequence[Operand], *steps: Any) -> Any:
        return as_float32(steps[0] * steps[1]) * ratio(out, *inputs)


class Div(Activated):
    """`rounding` applies to plain integers: NNAPI floors, and TFLite truncates."""

    name = "DIV"
    rounding: Literal["floor", "trunc"] = "floor"
    nnapi = [
        _activated(30, since(2, *sig.FLOATS, sig.Q8_SIGNED))._replace(free=["rounding"]),
        _activated(30, since(4, sig.I32)),
    ]

    def output_dims(self, *operands: Operand) -> Shape:
        check_choice("rounding", self.rounding, ("floor", "trunc"))
        return super().output_dims(*operands)

    def compute(self, x: Array, y: Array) -> Array:
        if x.dtype.kind == "f":
            return np.asarray(x / y)
        return np.asarray((x if self.rounding == "floor" else x - np.fmod(x, y)) // y)


class Pow(Binary):
    name = "POW"
    nnapi = Signature(70, [X, Y], since(3, *sig.FLOATS))

    def compute(self, x: Array, y: Array) -> Array:
        if x.dtype.kind == y.dtype.kind == "i" and y.min() < 0:
            raise BadData(f"the exponent of an integer must not be negative, as {y.min()} is")
        return np.asarray(np.power(x, y))


class Maximum(Binary):
    name = "MAXIMUM"
    exact = True
    formula = np.maximum
    nnapi = Signature(65, [X, Y], since(3, *sig.REAL, sig.I32))


class Minimum(Binary):
    name = "MINIMUM"
    exact = True
    formula = np.minimum
    nnapi = Signature(66, [X, Y], since(3, *sig.REAL, sig.I32))


class FloorMod(Binary):
    name = "FLOOR_MOD"
    formula = np.mod


class FloorDiv(Binary):
    name = "FLOOR_DIV"

    def compute(self, x: Array, y: Array) -> Array:
        return np.asarray(np.floor(x / y) if x.dtype.kind == "f" else x // y)


class SquaredDifference(Binary):
    name = "SQUARED_DIFFERENCE"

    def compute(self, x: Array, y: Array) -> Array:
        return np.asarray(np.square(x - y))

    def in_steps(self, out: Operand, inputs: Sequence[Operand], *steps: Any) -> Any:
        a, b, unit = _in_one_unit(inputs, steps[0], steps[1], 7)
        # The difference is right to 2^-7 units, and where the output is far finer that would show.
        factor = unit * unit / float(2**14 * scale32(out))
        return rescaled((a - b) * (a - b), factor) if factor < 2**-6 else None


class Atan2(Binary):
    name = "ATAN2"
    takes = {"y": Kind.REAL, "x": Kind.REAL}
    formula = np.arctan2


class Prelu(Binary):
    name = "PRELU"
    takes = {"input": Kind.REAL, "alpha": Kind.REAL}
    nnapi = Signature(71, [X, Data("alpha")], since(3, *sig.REAL))

    def compute(self, x: Array, alpha: Array) -> Array:
        return np.where(x >= 0, x, x * alpha)

    def in_steps(self, out: Operand, inputs: Sequence[Operand], *steps: Any) -> Any:
        (x, alpha), above, below = steps, precise_ratio(out, inputs[0]), precise_ratio(out, *inputs)
        if not max(above, below) < LARGE_RATIO:
            return None
        negative = x & (x >> 31)
        return rescaled(x - negative, above) + rescaled(negative * alpha, below)


class BitwiseXor(Binary):
    name = "BITWISE_XOR"
    takes = dict.fromkeys(Binary.takes, Kind.INTEGER)
    formula = np.bitwise_xor


class RightShift(Binary):
    """The shift is clamped to the width of the type."""

    name = "RIGHT_SHIFT"
    takes = {"input": Kind.INTEGER, "shift": Kind.INTEGER}

    def compute(self, x: Array, shift: Array) -> Array:
        return np.asarray(x >> np.clip(shift, 0, 8 * x.itemsize - 1))


class Abs(Elementwise):
    name = "ABS"
    exact = True
    takes = {"input": Kind.NUMBER}
    formula = np.abs
    nnapi = Signature(38, [X], since(3, *sig.FLOATS) | since(4, sig.I32))

    def in_steps(self, out: Operand, inputs: Sequence[Operand], *steps: Any) -> Any:
        factor = precise_ratio(out, *inputs)
        return rescaled(abs(steps[0]), factor) if factor < LARGE_RATIO else None


class Neg(Elementwise):
    name = "NEG"
    exact = True
    takes = {"input": Kind.NUMBER}
    formula = np.negative
    nnapi = Signature(67, [X], since(3, *sig.FLOATS, sig.I32))


class Exp(Elementwise):
    name = "EXP"
    formula = np.exp
    nnapi = Signature(49, [X], since(3, *sig.FLOATS))


class Log(Elementwise):
    name = "LOG"
    formula = np.log
    nnapi = Signature(60, [X], since(3, *sig.FLOATS))


class Sqrt(Elementwise):
    name = "SQRT"
    formula = np.sqrt
    nnapi = Signature(88, [X], since(3, *sig.FLOATS))


class Rsqrt(Elementwise):
    name = "RSQRT"
    nnapi = Signature(83, [X], since(3, *sig.FLOATS) | since(7, *sig.QUANTIZED))

    def compute(self, x: Array) -> Array:
        return np.asarray(1 / np.sqrt(x))

    def in_steps(self, out: Operand, inputs: Sequence[Operand], *steps: Any) -> Any:
        roots, factor = self.compute(steps[0]), 1 / float(np.sqrt(scale32(inputs[0])) * scale32(out))
        if not factor < LARGE_RATIO**2:
            return None
        with_20_bits = half_away(np.nan_to_num(roots, posinf=0) * 2**20).astype(np.int32)
        return np.where(steps[0] > 0, rescaled(with_20_bits, factor / 2**20), roots)


class Square(Elementwise):
    name = "SQUARE"
    takes = {"input": Kind.NUMBER}
    formula = np.square


class Sin(Elementwise):
    name = "SIN"
    formula = np.sin
    nnapi = Signature(85, [X], since(3, *sig.FLOATS))


class Cos(Elementwise):
    name = "COS"
    formula = np.cos


class Floor(Elementwise):
    name = "FLOOR"
    exact = True
    formula = np.floor
    nnapi = Signature(8, [X], since(1, *sig.FLOATS), rules=[max_rank(4)])


class Ceil(Elementwise):
    name = "CEIL"
    formula = np.ceil


class Round(Elementwise):
    name = "ROUND"
    formula = np.rint


class Sign(Elementwise):
    name = "SIGN"
    takes = {"input": Kind.NUMBER}
    formula = np.sign
