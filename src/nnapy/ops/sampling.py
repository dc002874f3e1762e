"""Random numbers, from the same Philox stream as TensorFlow's.

A graph keeps no state, so how far the stream has run is the last input and the last output.
"""

import math
from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, DType, Inputs, Op, Operand, Shape
from nnapy.graph.operand import ceil_div
from nnapy.ops.base.checks import Kind, check_at_least, check_inputs, check_rank, given, sole_input
from nnapy.ops.base.function import stored_in

_WORD = 0xFFFFFFFF
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10


def _philox(seeds: tuple[int, int], start: int, blocks: int) -> Array:
    """Four 32-bit words for each block."""
    counters = np.arange(start, start + blocks, dtype=np.uint64)
    a, b = counters & _WORD, counters >> 32
    c, d = (np.full_like(a, (seeds[1] >> shift) & _WORD) for shift in (0, 32))
    for step in range(_ROUNDS):
        keys = [((seeds[0] >> 32 * half) + step * _KEY_STEPS[half]) & _WORD for half in (0, 1)]
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ keys[0], second & _WORD, (first >> 32) ^ d ^ keys[1], first & _WORD
    return np.stack([a, b, c, d], axis=1).reshape(-1)


def drawn_classes(logits: Array, uniform: Array, dtype: DType) -> Array:
    """For each row, the class that each of its numbers from 0 up to 1 picks. Only finite logits count."""
    logits = np.where(np.isfinite(logits), logits.astype(np.float64), -np.inf)
    totals = np.exp(logits - logits.max(axis=1, keepdims=True)).cumsum(axis=1)
    draws = np.empty(uniform.shape, dtype)
    for row, total, fractions in zip(draws, totals, uniform, strict=True):
        row[:] = total.searchsorted(fractions * total[-1], side="right")
    return draws


class RandomUniform(Op):
    """position -> numbers from 0 up to 1, the next position."""

    name = "RANDOM_UNIFORM"
    seeds: tuple[int, int]
    shape: Shape

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        check_at_least("the shape", self.shape, 0)
        return [self.shape, check_rank("position", sole_input(inputs, Kind.INTEGER), 0)]

    def distributed(self, uniform: Array) -> Array:
        return uniform

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        start, count = given(inputs)[0].data.item(), math.prod(self.shape)
        blocks = ceil_div(count, 4)
        numbers = self.distributed((_philox(self.seeds, start, blocks) & 0x7FFFFF) / (1 << 23))
        return stored_in(outputs, numbers[:count].reshape(self.shape), np.array(start + blocks))


class RandomStandardNormal(RandomUniform):
    name = "RANDOM_STANDARD_NORMAL"

    def distributed(self, uniform: Array) -> Array:
        """The Box-Muller transform."""
        radius = np.sqrt(-2 * np.log(np.maximum(uniform[::2], 1e-7)))
        angle = 2 * np.pi * uniform[1::2]
        return np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=1).reshape(-1)


class Multinomial(Op):
    """logits [batch, classes], position -> `samples` classes for each row, the next position."""

    name = "MULTINOMIAL"
    seeds: tuple[int, int]
    samples: int

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        logits, position = given(check_inputs(inputs, {"logits": Kind.FLOAT, "position": Kind.INTEGER}))
        batch, classes = check_rank("logits", logits, 2)
        check_at_least("the number of classes", [classes], 1)
        check_at_least("the number of samples", [self.samples], 0)
        return [(batch, self.samples), check_rank("position", position, 0)]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        logits, position = (operand.data for operand in given(inputs))
        start, count = position.item(), outputs[0].size
        high, low = _philox(self.seeds, start, count)[: 2 * count].reshape(-1, 2).T
        uniform = (((high & 0xFFFFF) << 32 | low) / (1 << 52)).reshape(outputs[0].dims)
        # TensorFlow sets this much of the stream aside for each call.
        reserved = len(logits) * ceil_div(self.samples, 4) * 4 * 512
        return stored_in(
            outputs, drawn_classes(logits, uniform, outputs[0].dtype), np.array(start + reserved)
        )
