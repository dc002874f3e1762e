"""The rarer ways to rearrange or reinterpret elements."""

from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, BadData, Inputs, Op, Operand, Shape, limits
from nnapy.graph.size import larger, smaller
from nnapy.ops.base.checks import (
    Kind,
    axis_index,
    broadcast_shape,
    check_alike,
    check_at_least,
    check_equal,
    check_inputs,
    check_rank,
    given,
)
from nnapy.ops.base.complaints import check_indexes, length_outside
from nnapy.ops.base.function import Elementwise, Function


class MatrixDiag(Function):
    """Makes each vector along the last axis the diagonal of a matrix."""

    name = "MATRIX_DIAG"
    compiled = True
    takes = {"input": Kind.NUMBER}

    def output_dims(self, x: Operand) -> Shape:
        return (*x.dims, check_rank("input", x, 1, or_more=True)[-1])

    def compute(self, x: Array) -> Array:
        return np.where(np.eye(x.shape[-1], dtype=bool), x[..., None], 0)


class MatrixSetDiag(Function):
    name = "MATRIX_SET_DIAG"
    compiled = True
    takes = {"input": Kind.NUMBER, "diagonal": Kind.NUMBER}

    def output_dims(self, x: Operand, diagonal: Operand) -> Shape:
        check_alike(x, diagonal)
        *batch, rows, columns = check_rank("input", x, 2, or_more=True)
        check_equal("the shape of the diagonal", diagonal.dims, (*batch, smaller(rows, columns)))
        return x.dims

    def compute(self, x: Array, diagonal: Array) -> Array:
        result, steps = x.copy(), np.arange(diagonal.shape[-1])
        result[..., steps, steps] = diagonal
        return result


class ReverseSequence(Function):
    """Reverses the start of each sequence of a batch, up to its length."""

    name = "REVERSE_SEQUENCE"
    compiled = True
    takes = {"input": Kind.NUMBER, "lengths": Kind.INTEGER}
    axis: int
    batch_axis: int

    def output_dims(self, x: Operand, lengths: Operand) -> Shape:
        if axis_index(self.axis, x.rank) == axis_index(self.batch_axis, x.rank):
            raise BadData(f"axis {self.axis} cannot hold both the sequences and the batch")
        check_equal("the shape of the lengths", lengths.dims, (x.dims[self.batch_axis],))
        return x.dims

    def compute(self, x: Array, lengths: Array) -> Array:
        axes = (self.batch_axis, self.axis)
        sequences, steps = np.moveaxis(x, axes, (0, 1)), np.arange(x.shape[self.axis])
        check_indexes(lengths, len(steps) + 1, length_outside)
        ends = lengths.astype(np.intp)[:, None]
        sources = np.where(steps < ends, ends - 1 - steps, steps)
        return np.moveaxis(sequences[np.arange(len(ends))[:, None], sources], (0, 1), axes)


class Dilate(Function):
    """Spreads the elements `dilations` apart, with the value in the gaps."""

    name = "DILATE"
    compiled = True
    takes = {"input": Kind.NUMBER, "value": Kind.NUMBER}
    dilations: tuple[int, ...]

    def output_dims(self, x: Operand, value: Operand) -> Shape:
        check_alike(x, value)
        check_equal("the size of the value", value.size, 1)
        check_at_least("the dilations", self.dilations, 1, count=x.rank)
        return tuple(
            larger((length - 1) * gap + 1, 0) for length, gap in zip(x.dims, self.dilations, strict=True)
        )

    def result(self, output: Operand, x: Operand, value: Operand) -> Array:
        result = np.full(output.dims, output.store(value.real()).item(), output.dtype)
        result[tuple(slice(None, None, gap) for gap in self.dilations)] = output.store(x.real())
        return result


class Bitcast(Function):
    """The same bytes as elements of `width` bytes. A last axis is added or removed to fit."""

    name = "BITCAST"
    compiled = is_complex = True
    takes = {"input": Kind.NUMBER | Kind.COMPLEX}
    width: int

    def output_dims(self, x: Operand) -> Shape:
        own = x.dtype.itemsize
        if own >= self.width:
            return x.dims if own == self.width else (*x.dims, own // self.width)
        check_equal("the last dimension", x.dims[-1:], (self.width // own,))
        return x.dims[:-1]

    def result(self, output: Operand, x: Operand) -> Array:
        return x.data.ravel().view(output.dtype)


class BroadcastArgs(Op):
    """two shapes -> the shape that they broadcast to."""

    name = "BROADCAST_ARGS"

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        shapes = given(check_inputs(inputs, {"first shape": Kind.INTEGER, "second shape": Kind.INTEGER}))
        longest = max(check_rank("shape", shape, 1) for shape in shapes)
        limits.RANK.check(longest[0], "a shape")
        return [longest]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        shapes = (tuple(shape.data.tolist()) for shape in given(inputs))
        return [np.array(broadcast_shape(*shapes)).astype(outputs[0].dtype)]


class FakeQuant(Elementwise):
    """Rounds to the levels of `bits` bits between `low` and `high`, shifted so that zero is one of them."""

    name = "FAKE_QUANT"
    takes = {"input": Kind.FLOAT}
    low: float
    high: float
    bits: int
    narrow_range: bool = False

    def output_dims(self, *operands: Operand) -> Shape:
        if not -np.inf < self.low < self.high < np.inf or not 2 <= self.bits <= 16:
            raise BadData(f"it needs a range and 2 to 16 bits, not {self.low} to {self.high} in {self.bits}")
        return operands[0].dims

    @property
    def levels(self) -> tuple[int, float, float]:
        """The highest, the distance between two, and the one that stands for zero."""
        steps = (1 << self.bits) - 1 - self.narrow_range
        scale = np.float32((self.high - self.low) / steps)
        return steps, float(scale), float(np.clip(np.floor(-self.low / scale + 0.5), 0, steps))

    def compute(self, x: Array) -> Array:
        steps, scale, zero = self.levels
        return np.asarray((np.floor(np.clip(x / scale + zero, 0, steps) + 0.5) - zero) * scale)
