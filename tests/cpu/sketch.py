"""Builds a random graph and its inputs together, calibrating each quantization on the values it will hold."""

import math

import numpy as np
from support.single_op import graph_of

from nnapy.graph import GraphBuilder, Operand, Quantization
from nnapy.ops.evaluate import evaluate, specialize

FORMS = ("float32", "float16", "int8", "uint8", "int16", "dynamic")
CHANNELS = (1, 2, 3, 4, 5, 8, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65)
EXTREMES = (np.nan, np.inf, -np.inf)
# Of a float's size plus one.
TOLERANCES = {"float32": 2e-5, "float16": 2e-3}


class Sketch:
    """Methods take and return operand indexes. Real values are of the order of one throughout."""

    def __init__(self, seed, form, extremes=False):
        self.rng, self.form, self.extremes = np.random.default_rng(seed), form, extremes
        self.dtype = np.dtype("float32" if form == "dynamic" else form)
        self.is_float = self.dtype.kind == "f"
        self.builder, self.inputs, self.outputs, self.held = GraphBuilder(), [], [], []
        self.tolerance, self.steps = TOLERANCES.get(form, TOLERANCES["float32"]), 1

    def expect_same_bytes(self):
        """For operations whose 8-bit roundings the compiler and the reference share."""
        self.steps = int(self.dtype.itemsize > 1)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pair(self, low, high):
        return self.between(low, high), self.between(low, high)

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def channels(self):
        return self.pick(*CHANNELS)

    def shape(self, least_rank=1):
        """Short axes, and up to two long ones anywhere."""
        shape = [self.between(1, 4) for _ in range(self.between(least_rank, 4))]
        for lengths in (CHANNELS, (*CHANNELS, 100, 129, 257)):
            shape[self.rng.integers(len(shape))] = self.pick(*lengths)
        return tuple(shape)

    def dims(self, index):
        return self.held[index].dims

    def add(self, operand, is_input):
        self.held.append(operand)
        index = self.builder.add(operand._replace(value=None) if is_input else operand)
        self.inputs += [index] * is_input
        return index

    def plain(self, value, is_input=True):
        return self.add(Operand.constant(np.asarray(value)), is_input)

    def tensor(self, shape, low=-2, high=2, is_input=True, like=None):
        real = self.rng.uniform(low, high, shape)
        if self.extremes and is_input:
            real.flat[self.rng.integers(real.size, size=3)] = [self.pick(*EXTREMES) for _ in range(3)]
        declared = self._calibrated(np.array([low, high])) if like is None else self.held[like]
        return self.add(declared.holding(declared.store(real)), is_input)

    def weights(self, shape, axis, is_input=False):
        """`axis` is that of the output channels."""
        # Trained weights have long tails, which leave few of them near the ends of the range.
        real = (
            self.rng.laplace(0, 0.5**0.5, shape) if self.chance(0.5) else self.rng.uniform(-1.7, 1.7, shape)
        )
        real *= math.sqrt(shape[axis] / math.prod(shape))
        if self.form in ("float32", "float16", "uint8"):
            declared = self._calibrated(real)
        else:
            others = tuple(other for other in range(len(shape)) if other != axis)
            scales = np.float32(np.abs(real).max(others) / 127).tolist()
            quantization = Quantization(tuple(scales), (0,) * len(scales), axis)
            if self.chance(0.2):
                quantization = Quantization.uniform(max(scales))
            declared = Operand(np.dtype("int8"), None, quantization)
        return self.add(declared.holding(declared.store(real)), is_input)

    def bias(self, x, weights, count, is_input=False):
        if self.chance(0.15):
            return None
        real = self.rng.uniform(-1, 1, count)
        if self.is_float:
            return self.plain(real.astype(self.dtype), is_input)
        units = self.held[x].quantization.scale * np.array(self.held[weights].quantization.scales)
        dtype = np.int64 if self.form == "int16" else np.int32
        return self.plain(np.clip(real / units, -(2**30), 2**30).astype(dtype), is_input)

    def apply(self, op, *inputs, like=None, dtype=None):
        """The output is stored as `like` is, or as a plain `dtype`, or else to suit its values."""
        operands = [None if index is None else self.held[index] for index in inputs]

        def result(declared):
            return evaluate(graph_of(op, operands, [declared]), [])[0]

        if like is not None:
            declared = self.held[like]
        elif dtype or self.is_float:
            declared = Operand(np.dtype(dtype or self.dtype), None)
        else:
            declared = self._calibrated(result(Operand(np.dtype("float32"), None)))
        self.held.append(declared.holding(result(declared)))
        return self.builder.apply(op, inputs, self.held[-1]._replace(value=None))

    def _calibrated(self, real):
        if self.is_float:
            return Operand(self.dtype, None)
        finite = real[np.isfinite(real)]
        low, high = float(finite.min(initial=-0.25)), float(finite.max(initial=0.25))
        # Below one, some values saturate.
        cover = self.rng.uniform(0.7, 1.3)
        if self.form == "int16":
            return Operand(self.dtype, None, Quantization.uniform(cover * max(-low, high) / 32767))
        zero = np.iinfo(self.dtype).min + round(-255 * low / (high - low)) + self.between(-20, 20)
        zero = int(np.clip(zero, np.iinfo(self.dtype).min, np.iinfo(self.dtype).max))
        return Operand(self.dtype, None, Quantization.uniform(cover * (high - low) / 255, zero))

    def graph(self):
        """Its outputs are `outputs` and the last operand."""
        outputs = dict.fromkeys([*self.outputs, len(self.held) - 1])
        return specialize(self.builder.build(self.inputs, outputs))

    def arguments(self):
        return [self.held[index].data for index in self.inputs]

    def check(self, results):
        """Against the reference's values."""
        for index, actual in zip(self.graph().outputs, results, strict=True):
            expected = self.held[index]
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected.data, self.tolerance, self.tolerance)
            elif expected.quantization:
                np.testing.assert_allclose(actual.astype(int), expected.data.astype(int), 0, self.steps)
            else:
                np.testing.assert_array_equal(actual, expected.data)

    def __str__(self):
        lines = []
        for op, inputs, (output,) in self.builder.operations:
            sources = ", ".join(
                "None"
                if index is None
                else f"{'#' if index in self.inputs else '%'}{index} {self.held[index]}"
                for index in inputs
            )
            lines.append(f"%{output} {self.held[output]} = {op.name}({sources}) {dict(op.attributes)}")
        return "\n".join(lines)
