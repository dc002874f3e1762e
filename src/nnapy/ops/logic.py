"""Comparisons, boolean algebra and selection. All of them broadcast."""

from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, BadData, Inputs, Op, Operand, Shape
from nnapy.ops.base.checks import Kind, broadcast_shape
from nnapy.ops.base.function import Elementwise, converted
from nnapy.ops.nnapi.signature import BOOL8, I32, REAL, Data, Signature, X, Y, since


def _comparison(code: int) -> Signature:
    return Signature(code, [X, Y], since(3, *REAL, I32, BOOL8), outputs=[Data("output", BOOL8)])


def _no_broadcasting(op: Op, inputs: Inputs, outputs: Sequence[Operand]) -> None:
    if len({operand.shape for operand in inputs if operand is not None and operand.is_static}) > 1:
        raise BadData("its inputs must have one shape")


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
    nnapi = _comparison(48)


class NotEqual(Comparison):
    name = "NOT_EQUAL"
    takes = Equal.takes
    formula = np.not_equal
    nnapi = _comparison(68)


class Less(Comparison):
    name = "LESS"
    formula = np.less
    nnapi = _comparison(58)


class LessEqual(Comparison):
    name = "LESS_EQUAL"
    formula = np.less_equal
    nnapi = _comparison(59)


class Greater(Comparison):
    name = "GREATER"
    formula = np.greater
    nnapi = _comparison(53)


class GreaterEqual(Comparison):
    name = "GREATER_EQUAL"
    formula = np.greater_equal
    nnapi = _comparison(54)


class LogicalAnd(Elementwise):
    name = "LOGICAL_AND"
    takes = dict.fromkeys(Comparison.takes, Kind.BOOL)
    formula = np.logical_and
    nnapi = Signature(61, [X, Y], since(3, BOOL8))


class LogicalOr(Elementwise):
    name = "LOGICAL_OR"
    takes = LogicalAnd.takes
    formula = np.logical_or
    nnapi = Signature(63, [X, Y], since(3, BOOL8))


class LogicalNot(Elementwise):
    name = "LOGICAL_NOT"
    takes = {"input": Kind.BOOL}
    formula = np.logical_not
    nnapi = Signature(62, [X], since(3, BOOL8))


class Select(Elementwise):
    name = "SELECT"
    exact = True
    takes = {"condition": Kind.BOOL, "value if true": Kind.ANY, "value if false": Kind.ANY}
    nnapi = Signature(84, [Data("condition", BOOL8), X, Y], since(3, *REAL, I32), scope=[_no_broadcasting])

    def output_dims(self, *operands: Operand) -> Shape:
        condition, *choices = operands
        return broadcast_shape(condition.dims, super().output_dims(*choices))

    def result(self, output: Operand, condition: Operand, x: Operand, y: Operand) -> Array:
        return np.where(condition.data, converted(x, output), converted(y, output))
