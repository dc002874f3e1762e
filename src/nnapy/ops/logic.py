"""Comparisons, boolean algebra and selection. All of them broadcast."""

import numpy as np

from nnapy.graph import Array, Operand, Shape
from nnapy.ops.checks import Kind, broadcast_shape
from nnapy.ops.function import Elementwise, converted


class Comparison(Elementwise):
    """Quantized values are compared as float32, as on Android."""

    takes = dict.fromkeys(("first input", "second input"), Kind.NUMBER | Kind.BOOL)

    def result(self, output: Operand, *operands: Operand) -> Array:
        x, y = (each.real().astype(np.float32) if each.quantization else each.data for each in operands)
        return output.store(self.compute(x, y))


class Equal(Comparison):
    name = "EQUAL"
    takes = dict.fromkeys(Comparison.takes, Kind.ANY)
    formula = np.equal


class NotEqual(Comparison):
    name = "NOT_EQUAL"
    takes = Equal.takes
    formula = np.not_equal


class Less(Comparison):
    name = "LESS"
    formula = np.less


class LessEqual(Comparison):
    name = "LESS_EQUAL"
    formula = np.less_equal


class Greater(Comparison):
    name = "GREATER"
    formula = np.greater


class GreaterEqual(Comparison):
    name = "GREATER_EQUAL"
    formula = np.greater_equal


class LogicalAnd(Elementwise):
    name = "LOGICAL_AND"
    takes = dict.fromkeys(Comparison.takes, Kind.BOOL)
    formula = np.logical_and


class LogicalOr(Elementwise):
    name = "LOGICAL_OR"
    takes = LogicalAnd.takes
    formula = np.logical_or


class LogicalNot(Elementwise):
    name = "LOGICAL_NOT"
    takes = {"input": Kind.BOOL}
    formula = np.logical_not


class Select(Elementwise):
    name = "SELECT"
    takes = {"condition": Kind.BOOL, "value if true": Kind.ANY, "value if false": Kind.ANY}

    def output_dims(self, *operands: Operand) -> Shape:
        condition, *choices = operands
        return broadcast_shape(condition.dims, super().output_dims(*choices))

    def result(self, output: Operand, condition: Operand, x: Operand, y: Operand) -> Array:
        return np.where(condition.data, converted(x, output), converted(y, output))
