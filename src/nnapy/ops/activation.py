"""Activation functions as operations of their own."""

import math
from typing import ClassVar

import numpy as np

from nnapy.graph import Array
from nnapy.ops.attributes import sigmoid
from nnapy.ops.checks import Kind
from nnapy.ops.function import Elementwise


class Clamp(Elementwise):
    takes = {"input": Kind.NUMBER}
    bounds: ClassVar[tuple[int, int | None]]

    def compute(self, x: Array) -> Array:
        return np.asarray(np.clip(x, *self.bounds))


class Relu(Clamp):
    name = "RELU"
    bounds = (0, None)


class Relu1(Clamp):
    name = "RELU1"
    bounds = (-1, 1)


class Relu6(Clamp):
    name = "RELU6"
    bounds = (0, 6)


class Relu0To1(Clamp):
    name = "RELU_0_TO_1"
    bounds = (0, 1)


class Logistic(Elementwise):
    name = "LOGISTIC"

    def compute(self, x: Array) -> Array:
        return sigmoid(x)


class Tanh(Elementwise):
    name = "TANH"
    formula = np.tanh


class HardSwish(Elementwise):
    name = "HARD_SWISH"

    def compute(self, x: Array) -> Array:
        return np.asarray(x * (np.clip(x + 3, 0, 6) / 6))


class Elu(Elementwise):
    name = "ELU"
    alpha: float = 1.0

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
