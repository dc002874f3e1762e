"""Operations that rescale each element by a statistic of its neighbours."""

from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, BadData, Operand, Shape
from nnapy.ops.attributes import Layout, image_dims
from nnapy.ops.base.checks import axis_index, check_at_least
from nnapy.ops.base.function import Function
from nnapy.ops.base.rounding import are_bytes, scale32, steps_of, stored
from nnapy.ops.nnapi import signature as sig
from nnapy.ops.nnapi.rules import max_rank, output_spans, rank_of
from nnapy.ops.nnapi.signature import Attribute, Rule, Signature, X, float_attributes, since

# The smallest norm that L2_NORMALIZATION divides by.
L2_EPSILON = 1e-6


def _positive_beta(beta: float) -> float:
    if not beta > 0:
        raise BadData(f"beta must be positive, not {beta}")
    return beta


def _early_ranks(*ranks: int | None) -> Rule:
    """Other ranks came with level 3."""
    return lambda inputs, outputs: None if rank_of(inputs[0]) in ranks else 3


class AlongAxis(Function):
    compiled = True
    axis: int = -1

    def output_dims(self, x: Operand) -> Shape:
        axis_index(self.axis, x.rank)
        return x.dims


class Exponential(AlongAxis):
    beta: float = 1.0

    def exponents(self, x: Array) -> Array:
        """`beta` × `x`, shifted so that none is positive."""
        scaled = x.astype(np.float64) * self.beta
        return np.asarray(scaled - scaled.max(self.axis, keepdims=True))

    def byte_powers(self, x: Operand) -> Array:
        """The exponential of a byte that is 0 to 255 steps from the peak, as in TFLite's table."""
        exponents = -scale32(x) * np.float32(abs(self.beta)) * np.arange(256, dtype=np.float32)
        powers = np.exp(exponents, dtype=np.float64).astype(np.float32)
        # These count for nothing beside the peak's 1, and products with them would be subnormal and slow.
        return np.where(powers < 2.0**-64, 0, powers)


class Softmax(Exponential):
    name = "SOFTMAX"
    nnapi = Signature(
        25,
        [X, Attribute("beta", sig.FLOAT_OF_T, decode=_positive_beta, accepts=lambda beta: beta > 0)],
        since(1, *sig.REAL),
        tails=[(3, sig.AXIS)],
        rules=[max_rank(4), _early_ranks(2, 4, None)],
        scope=[output_spans(0, 1)],
    )

    def compute(self, x: Array) -> Array:
        powers = np.exp(self.exponents(x))
        return np.asarray(powers / powers.sum(self.axis, keepdims=True))

    def result(self, output: Operand, x: Operand) -> Array:
        if not are_bytes(output, x):
            return super().result(output, x)
        steps = steps_of(x) * (1 if self.beta >= 0 else -1)
        powers = self.byte_powers(x)[steps.max(self.axis, keepdims=True) - steps]
        # Unlike `sum`, this adds one after another, as TFLite does.
        total = powers.cumsum(self.axis).take([-1], self.axis)
        return stored(np.floor(powers * (1 / (total * scale32(output))) + 0.5), output)


class LogSoftmax(Exponential):
    name = "LOG_SOFTMAX"
    nnapi = Signature(64, [X, *float_attributes("beta"), sig.AXIS], since(3, *sig.FLOATS))

    def compute(self, x: Array) -> Array:
        exponents = self.exponents(x)
        return np.asarray(exponents - np.log(np.exp(exponents).sum(self.axis, keepdims=True)))


class L2Normalization(AlongAxis):
    name = "L2_NORMALIZATION"
    nnapi = Signature(
        11,
        [X],
        since(1, *sig.FLOATS) | since(3, *sig.QUANTIZED),
        tails=[(3, sig.AXIS)],
        rules=[max_rank(4), _early_ranks(4)],
        scope=[output_spans(-1, 1)],
    )

    def compute(self, x: Array) -> Array:
        norms = np.linalg.vector_norm(x.astype(np.float64), axis=self.axis, keepdims=True)
        return np.asarray(x / np.maximum(norms, L2_EPSILON))


class LocalResponseNormalization(AlongAxis):
    """x / (bias + alpha × the sum of the squares within `radius` of x) ** beta"""

    name = "LOCAL_RESPONSE_NORMALIZATION"
    radius: int
    bias: float
    alpha: float
    beta: float
    nnapi = Signature(
        13,
        [X, Attribute("radius"), *float_attributes("bias", "alpha", "beta")],
        since(1, *sig.FLOATS),
        tails=[(3, sig.AXIS)],
        rules=[max_rank(4), _early_ranks(4)],
    )

    def output_dims(self, x: Operand) -> Shape:
        check_at_least("the radius", [self.radius], 0)
        return super().output_dims(x)

    def passes(self, inputs: Sequence[Shape]) -> int:
        return 2 * self.radius + 1

    def compute(self, x: Array) -> Array:
        squares = np.square(np.moveaxis(x, self.axis, 0), dtype=np.float64)
        sums = squares.copy()
        for distance in range(1, min(self.radius + 1, len(squares))):
            sums[distance:] += squares[:-distance]
            sums[:-distance] += squares[distance:]
        return np.asarray(x * (self.bias + self.alpha * np.moveaxis(sums, 0, self.axis)) ** -self.beta)


class InstanceNormalization(Function):
    """Gives each channel of each image the mean `beta` and the standard deviation `gamma`."""

    name = "INSTANCE_NORMALIZATION"
    compiled = True
    gamma: float = 1.0
    beta: float = 0.0
    epsilon: float
    layout: Layout = "NHWC"
    nnapi = Signature(
        57, [X, *float_attributes("gamma", "beta", "epsilon"), sig.LAYOUT], since(3, *sig.FLOATS)
    )

    def output_dims(self, x: Operand) -> Shape:
        image_dims(x, self.layout)
        return x.dims

    def compute(self, x: Array) -> Array:
        axes = (1, 2) if self.layout == "NHWC" else (2, 3)
        centered = x - x.mean(axes, np.float64, keepdims=True)
        deviation = np.sqrt(np.square(centered).mean(axes, keepdims=True) + self.epsilon)
        return np.asarray(centered * self.gamma / deviation + self.beta)
