"""Activation functions as operations of their own."""

import math
from typing import ClassVar

import numpy as np

from nnapy.graph import Array
from nnapy.ops.attributes import sigmoid
from nnapy.ops.base.checks import Kind
from nnapy.ops.base.function import Elementwise
from nnapy.ops.nnapi.rules import keeps_quantization, max_rank, output_spans
from nnapy.ops.nnapi.signature import FLOAT_OF_T, FLOATS, QUANTIZED, REAL, Attribute, Signature, X, since


def _clamp(code: int) -> Signature:
    return Signature(code, [X], since(1, *REAL), rules=[max_rank(4)], scope=[keeps_quantization])


class Clamp(Elementwise):
    takes = {"input": Kind.NUMBER}
    bounds: ClassVar[tuple[int, int | None]]

    def compute(self, x: Array) -> Array:
        return np.asarray(np.clip(x, *self.bounds))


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


class Logistic(Elementwise):
    name = "LOGISTIC"
    nnapi = Signature(14, [X], since(1, *REAL), rules=[max_rank(4)], scope=[output_spans(0, 1)])

    def compute(self, x: Array) -> Array:
        return sigmoid(x)


class Tanh(Elementwise):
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


class Elu(Elementwise):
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


class Gelu(Elementwise):
    name = "GELU"
    approximate: bool = False

    def compute(self, x: Array) -> Array:
        x = x.astype(np.float64)
        if self.approximate:
            return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))
        # NumPy has no error function.
        tails = np.fromiter(map(math.erfc, (x / -math.sqrt(2)).flat), np.float64, x.size)
        return np.asarray(x / 2 * tails.reshape(x.shape))
