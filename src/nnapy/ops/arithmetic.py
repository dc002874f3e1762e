"""Elementwise arithmetic. Integers wrap around, and an integer divided by zero gives zero."""

from typing import Literal

import numpy as np

from nnapy.graph import Array, BadData, Operand, Shape
from nnapy.ops.attributes import Activation, activate, check_activation
from nnapy.ops.checks import Kind, check_choice
from nnapy.ops.function import Elementwise


class Binary(Elementwise):
    takes = {"first input": Kind.NUMBER, "second input": Kind.NUMBER}


class Activated(Binary):
    activation: Activation = "none"

    def output_dims(self, *operands: Operand) -> Shape:
        check_activation(self.activation)
        return super().output_dims(*operands)

    def result(self, output: Operand, x: Operand, y: Operand) -> Array:
        return output.store(activate(self.activation, self.compute(x.real(), y.real())))


class Add(Activated):
    name = "ADD"
    formula = np.add


class Sub(Activated):
    name = "SUB"
    formula = np.subtract


class Mul(Activated):
    name = "MUL"
    formula = np.multiply


class Div(Activated):
    """`rounding` applies to plain integers: NNAPI floors, and TFLite truncates."""

    name = "DIV"
    rounding: Literal["floor", "trunc"] = "floor"

    def output_dims(self, *operands: Operand) -> Shape:
        check_choice("rounding", self.rounding, ("floor", "trunc"))
        return super().output_dims(*operands)

    def compute(self, x: Array, y: Array) -> Array:
        if x.dtype.kind == "f":
            return np.asarray(x / y)
        return np.asarray((x if self.rounding == "floor" else x - np.fmod(x, y)) // y)


class Pow(Binary):
    name = "POW"

    def compute(self, x: Array, y: Array) -> Array:
        if x.dtype.kind == y.dtype.kind == "i" and y.min() < 0:
            raise BadData(f"the exponent of an integer must not be negative, as {y.min()} is")
        return np.asarray(np.power(x, y))


class Maximum(Binary):
    name = "MAXIMUM"
    formula = np.maximum


class Minimum(Binary):
    name = "MINIMUM"
    formula = np.minimum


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


class Atan2(Binary):
    name = "ATAN2"
    takes = {"y": Kind.REAL, "x": Kind.REAL}
    formula = np.arctan2


class Prelu(Binary):
    name = "PRELU"
    takes = {"input": Kind.REAL, "alpha": Kind.REAL}

    def compute(self, x: Array, alpha: Array) -> Array:
        return np.where(x >= 0, x, x * alpha)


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
    takes = {"input": Kind.NUMBER}
    formula = np.abs


class Neg(Elementwise):
    name = "NEG"
    takes = {"input": Kind.NUMBER}
    formula = np.negative


class Exp(Elementwise):
    name = "EXP"
    formula = np.exp


class Log(Elementwise):
    name = "LOG"
    formula = np.log


class Sqrt(Elementwise):
    name = "SQRT"
    formula = np.sqrt


class Rsqrt(Elementwise):
    name = "RSQRT"

    def compute(self, x: Array) -> Array:
        return np.asarray(1 / np.sqrt(x))


class Square(Elementwise):
    name = "SQUARE"
    takes = {"input": Kind.NUMBER}
    formula = np.square


class Sin(Elementwise):
    name = "SIN"
    formula = np.sin


class Cos(Elementwise):
    name = "COS"
    formula = np.cos


class Floor(Elementwise):
    name = "FLOOR"
    formula = np.floor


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
