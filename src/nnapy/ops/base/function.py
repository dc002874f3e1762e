"""Bases for records with one output. They check the inputs against a table, and store the result."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from nnapy.graph import Array, Inputs, Op, Operand, Shape
from nnapy.ops.attributes import Activation, activate
from nnapy.ops.base.checks import Kind, broadcast_shape, check_alike, check_inputs, check_kind
from nnapy.ops.base.rounding import (
    LARGE_RATIO,
    are_bytes,
    half_away,
    quantization_of,
    ratio,
    scale32,
    steps_of,
    stored,
)


def converted(operand: Operand, output: Operand) -> Array:
    """The value of `operand` as `output` would store it."""
    source, target = operand.quantization, output.quantization
    same_scale = source == target or source is None or target is None
    if same_scale and operand.dtype == output.dtype:
        return operand.data
    check_kind("input of a conversion", operand, Kind.NUMBER | Kind.BOOL)
    check_kind("output of a conversion", output, Kind.NUMBER | Kind.BOOL)
    if are_bytes(operand, output) and ratio(output, operand) < LARGE_RATIO:
        # As in TFLite's concatenation, the one movement in which it rescales.
        factor, zero = scale32(operand) * (1 / scale32(output)), quantization_of(operand).zero_point
        return stored(half_away(operand.data.astype(np.float32) * factor - zero * factor), output)
    return output.store(operand.real())


def stored_zero(operand: Operand) -> Array:
    """The real number zero as `operand` stores it."""
    return np.array(operand.quantization.zero_point if operand.quantization else 0).astype(operand.dtype)


class Function(Op):
    """An operation with one output. Its two rules receive an argument for each role in `takes`."""

    takes: ClassVar[dict[str, Kind]] = {"input": Kind.REAL}
    gives: ClassVar[Kind] = Kind.ANY

    def output_dims(self, *operands: Any, **_: Any) -> Shape:
        """Checks what `takes` cannot say, and gives the output's shape."""
        raise NotImplementedError

    def compute(self, *reals: Any, **_: Any) -> Array:
        """The real numbers of the output, from those of the inputs."""
        raise NotImplementedError

    def result(self, output: Operand, /, *operands: Any, **_: Any) -> Array:
        """The stored output. A record that needs more than real numbers overrides this, not `compute`."""
        return output.store(self.compute(*(operand.real() for operand in operands)))

    def operands(self, inputs: Inputs) -> Inputs:
        return check_inputs(inputs, self.takes)

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        return [self.output_dims(*self.operands(inputs))]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        operands = self.operands(inputs)
        output = outputs[0]._replace(shape=self.output_dims(*operands))
        check_kind("output", output, self.gives)
        if output.size == 0:
            return [np.empty(output.dims, output.dtype)]
        return [np.asarray(self.result(output, *operands)).reshape(output.dims)]


class Elementwise(Function):
    """Each output element depends on one element of each input. The inputs broadcast."""

    compiled = True
    formula: ClassVar[Callable[..., Any]]

    def compute(self, *reals: Any, **_: Any) -> Array:
        return np.asarray(self.formula(*reals))

    def output_dims(self, *operands: Operand) -> Shape:
        check_alike(*operands)
        return broadcast_shape(*(operand.dims for operand in operands))

    def in_steps(self, out: Operand, inputs: Sequence[Operand], *steps: Any) -> Any:
        """For 8-bit operands: the output's steps from the inputs', or None to compute in real numbers.

        See `rounding`. One input is always an array, since the compiler makes a table of the results.
        """
        if len(inputs) > 1:
            return None
        return half_away(self.unrounded(out, inputs[0], steps[0]))

    def is_left_to_tflite(self, out: Operand, inputs: Sequence[Operand]) -> bool:
        """Whether XNNPACK declines these 8-bit operands, which decides how an activation's bounds round."""
        return False

    def unrounded(self, out: Operand, x: Operand, steps: Array) -> Array:
        """A function of one byte in the output's steps, as LiteRT works it out to fill a table."""
        real = self.compute((steps.astype(np.float32) * scale32(x)).astype(np.float64))
        return np.asarray(real.astype(np.float32) * (1 / scale32(out)))

    def result(self, output: Operand, /, *operands: Any, **_: Any) -> Array:
        activation: Activation = getattr(self, "activation", "none")
        if are_bytes(output, *operands):
            steps = self.in_steps(output, operands, *map(steps_of, operands))
            if steps is not None:
                return stored(steps, output, activation, self.is_left_to_tflite(output, operands))
        return output.store(activate(activation, self.compute(*(operand.real() for operand in operands))))


class Movement(Function):
    """Rearranges elements of any type, and requantizes them if the output's parameters differ."""

    compiled = exact = True
    takes = {"input": Kind.ANY}

    def move(self, x: Array) -> Array:
        """The elements of `x` in the order of the output, in any shape."""
        return x

    def result(self, output: Operand, x: Operand) -> Array:
        moved = np.reshape(self.move(x.data), output.dims)
        return converted(x.holding(moved), output)


class MayGiveScalar(Function):
    """An operation that can remove every axis. NNAPI has no tensors of rank 0, and gives [1] instead."""

    at_least_1d: bool = False

    def kept(self, shape: Shape) -> Shape:
        return shape or (1,) * self.at_least_1d


def stored_in(outputs: Sequence[Operand], *values: Array) -> list[Array]:
    return [output.store(value) for output, value in zip(outputs, values, strict=True)]
