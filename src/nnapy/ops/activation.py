"""Activation functions as operations of their own."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from nnapy.graph import Array, Operand
from nnapy.ops.attributes import sigmoid
from nnapy.ops.base.checks import Kind
from nnapy.ops.base.function import Elementwise
from nnapy.ops.base.rounding import (
    LARGE_RATIO,
    fixed_point,
    half_away,
    high_product,
    precise_ratio,
    quantization_of,
    ratio,
    rescaled,
    rescaled_up,
    scale32,
    shift_right,
    suits_16_bits,
)
from nnapy.ops.nnapi.rules import keeps_quantization, max_rank, output_spans
from nnapy.ops.nnapi.signature import FLOAT_OF_T, FLOATS, QUANTIZED, REAL, Attribute, Signature, X, since


def _clamp(code: int) -> Signature:
    return Signature(code, [X], since(1, *REAL), rules=[max_rank(4)], scope=[keeps_quantization])


class Clamp(Elementwise):
    takes = {"input": Kind.NUMBER}
    bounds: ClassVar[tuple[int, int | None]]

    def compute(self, x: Array) -> Array:
        return np.asarray(np.clip(x, *self.bounds))

    def in_steps(self, out: Operand, inputs: Sequence[Operand], *steps: Any) -> Any:
        factor = precise_ratio(out, *inputs)
        bounds = np.array([self.bounds[0], self.bounds[1] or np.inf], np.float32)
        if not factor < LARGE_RATIO:
            return None
        return np.clip(rescaled(steps[0], factor), *half_away(bounds / scale32(out)))


class Relu(Clamp):
    name = "RELU"
    exact = True
    bounds = (0, None)
    nnapi = _clamp(19)


class Relu1(Clamp):
    name = "RELU1"
    bounds = (-1, 1)
    nnapi = _clamp(20)


class Relu6(Clamp):
    name = "RELU6"
    bounds = (0, 6)
    nnapi = _clamp(21)


class Relu0To1(Clamp):
    name = "RELU_0_TO_1"
    bounds = (0, 1)


class Squashing(Elementwise):
    """XNNPACK fills the tables of these, and adds the zero point before it rounds."""

    def in_steps(self, out: Operand, inputs: Sequence[Operand], *steps: Any) -> Any:
        zero = quantization_of(out).zero_point
        return np.rint(self.unrounded(out, inputs[0], steps[0]) + zero) - zero


class Logistic(Squashing):
    name = "LOGISTIC"
    formula = staticmethod(sigmoid)
    nnapi = Signature(14, [X], since(1, *REAL), rules=[max_rank(4)], scope=[output_spans(0, 1)])


class Tanh(Squashing):
    name = "TANH"
    formula = np.tanh
    nnapi = Signature(
        28, [X], since(1, *FLOATS) | since(3, *QUANTIZED), rules=[max_rank(4)], scope=[output_spans(-1, 1)]
    )


class HardSwish(Elementwise):
    name = "HARD_SWISH"
    nnapi = Signature(99, [X], since(4, *REAL))

    def compute(self, x: Array) -> Array:
        return np.asarray(x * (np.clip(x + 3, 0, 6) / 6))

    def in_steps(self, out: Operand, inputs: Sequence[Operand], *steps: Any) -> Any:
        """In 16-bit fixed point: the input in the output's scale, times a gate from 0 to 1."""
        fine, fine_scale = steps[0].astype(np.int64) << 7, scale32(inputs[0]) / 128
        linear, exponent = _times_in_16_bits(fine, float(fine_scale / scale32(out)))
        gate_factor = float(fine_scale / np.float32(3 / 32768))
        gate_exponent = fixed_point(gate_factor)[1]
        if exponent > 0 or gate_exponent > 15:
            return None
        gate, _ = _times_in_16_bits(_saturated(fine << max(gate_exponent - 1, 0)), gate_factor)
        gate = _saturated(gate << 1) if gate_exponent > 0 else shift_right(gate, -gate_exponent)
        return shift_right(np.trunc(((gate + 2**15) >> 1) * linear / 2**15).astype(np.int64), -exponent)


def _saturated(x: Array) -> Array:
    return x.clip(-(2**15), 2**15 - 1)


def _times_in_16_bits(x: Array, factor: float) -> tuple[Array, int]:
    """`x` times the 15 leading bits of `factor`, and the power of two that remains."""
    fraction, exponent = fixed_point(factor)
    return high_product(x, min((fraction + 2**15) >> 16, 2**15 - 1) << 16), exponent


class Elu(Squashing):
    name = "ELU"
    alpha: float = 1.0
    nnapi = Signature(98, [X, Attribute("alpha", FLOAT_OF_T)], since(4, *FLOATS))

    def compute(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(x), x)


class LeakyRelu(Elementwise):
    name = "LEAKY_RELU"
    alpha: float

    def compute(self, x: Array) -> Array:
        return np.where(x > 0, x, self.alpha * x)

    def in_steps(self, out: Operand, inputs: Sequence[Operand], *steps: Any) -> Any:
        (x,), above, alpha = steps, ratio(out, *inputs), np.float32(self.alpha)
        below = float(above * alpha)
        if suits_16_bits(above) and suits_16_bits(below):
            return np.where(x > 0, rescaled_up(x, above, 8), rescaled_up(x, below, 8))
        above = precise_ratio(out, *inputs)
        below = above * float(alpha)
        if not (above < LARGE_RATIO and abs(below) < LARGE_RATIO):
            return None
        return np.where(x > 0, rescaled(x, above), rescaled(x, below))


class Gelu(Elementwise):
    name = "GELU"
    approximate: bool = False

    def compute(self, x: Array) -> Array:
        x = x.astype(np.float64)
        if self.approximate:
            return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))
        # NumPy has no error function. LiteRT's has the precision of float32, which can decide a byte.
        tails = np.fromiter(map(math.erfc, (x / -math.sqrt(2)).flat), np.float32, x.size)
        return np.asarray(x / 2 * tails.reshape(x.shape))
