"""Reductions along axes, running sums, and searches for the largest and smallest elements."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from nnapy.graph import Array, BadData, Inputs, Op, Operand, OperandType, Shape
from nnapy.ops.base.checks import Kind, axis_index, axis_indexes, check_at_least, check_rank, sole_input
from nnapy.ops.base.function import Function, MayGiveScalar, converted
from nnapy.ops.base.rounding import Numbers, are_bytes, quantization_of, ratio, stored
from nnapy.ops.nnapi import signature as sig
from nnapy.ops.nnapi.rules import keeps_quantization, max_rank, never_scalar
from nnapy.ops.nnapi.signature import Attribute, Data, Signature, Slot, X, since


def _widened(x: Array) -> Array:
    return x.astype(np.float64) if x.dtype.kind == "f" else x


_KEEP_DIMS = Attribute("keep_dims", sig.BOOL)


def _arg_extreme(code: int) -> Signature:
    return never_scalar(
        Signature(code, [X, sig.AXIS], since(3, *sig.REAL, sig.I32), outputs=[Data("output", sig.I32)])
    )


def _reduction(code: int, types: dict[OperandType, int], keep_dims: Attribute = _KEEP_DIMS) -> Signature:
    slots: list[Slot] = [X, Attribute("axes", sig.I32), keep_dims]
    return never_scalar(Signature(code, slots, types, rules=[max_rank(4)], scope=[keeps_quantization]))


class Reducing(MayGiveScalar):
    """Axes may repeat. With none, nothing is reduced."""

    compiled = True
    takes = {"input": Kind.NUMBER}
    combine: ClassVar[np.ufunc]
    axes: tuple[int, ...]
    keep_dims: bool = False

    def reduced_axes(self, rank: int) -> tuple[int, ...]:
        """The axes counted from the front. As in TFLite, any axis of a scalar is ignored."""
        return axis_indexes(self.axes, rank) if rank else ()

    def output_dims(self, x: Operand) -> Shape:
        axes = self.reduced_axes(x.rank)
        if self.keep_dims:
            return self.kept(tuple(1 if axis in axes else n for axis, n in enumerate(x.dims)))
        return self.kept(tuple(n for axis, n in enumerate(x.dims) if axis not in axes))

    def compute(self, x: Array) -> Array:
        return np.asarray(self.combine.reduce(_widened(x), self.reduced_axes(x.ndim)))


class Summing(Reducing):
    combine = np.add
    averages: ClassVar[bool] = False

    def terms(self, x: Operand) -> int:
        return math.prod(x.dims[axis] for axis in self.reduced_axes(x.rank))

    def sums_bytes(self, out: Operand, x: Operand) -> bool:
        """Whether `from_byte_sums` applies. Its terms cancel, and must leave the result some precision."""
        if not (are_bytes(out, x) and 0 < self.terms(x) < 2**23):
            return False
        return (1 if self.averages else self.terms(x)) < math.ceil(2**12 / max(float(ratio(out, x)), 2**-12))

    def from_byte_sums(self, out: Operand, x: Operand, sums: Numbers, count: Any) -> Numbers:
        """The stored result before rounding, as in XNNPACK, from float32 sums of `count` stored bytes."""
        factor = (1 / count if self.averages else np.float32(1)) * ratio(out, x)
        offset = quantization_of(out).zero_point - count * quantization_of(x).zero_point * factor
        result: Numbers = sums * factor + offset
        return result

    def result(self, output: Operand, x: Operand) -> Array:
        if not self.sums_bytes(output, x):
            return super().result(output, x)
        sums = np.asarray(x.data.sum(self.reduced_axes(x.rank)), np.float32)
        unrounded = self.from_byte_sums(output, x, sums, np.float32(self.terms(x)))
        return stored(np.rint(unrounded) - quantization_of(output).zero_point, output)


class ReduceSum(Summing):
    name = "REDUCE_SUM"
    nnapi = _reduction(80, since(3, *sig.FLOATS))


class Mean(Summing):
    """The mean of plain integers is truncated."""

    name = "MEAN"
    averages = True
    nnapi = _reduction(31, since(2, *sig.REAL), Attribute("keep_dims", decode=lambda keep: keep > 0))

    def compute(self, x: Array) -> Array:
        total = super().compute(x)
        count = math.prod(x.shape[axis] for axis in self.reduced_axes(x.ndim))
        return np.asarray(total / count if x.dtype.kind == "f" else (total - np.fmod(total, count)) // count)


class ReduceProd(Reducing):
    name = "REDUCE_PROD"
    combine = np.multiply
    nnapi = _reduction(79, since(3, *sig.FLOATS))


class ReduceMax(Reducing):
    name = "REDUCE_MAX"
    exact = True
    nnapi = _reduction(77, since(3, *sig.REAL))

    def compute(self, x: Array) -> Array:
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return np.asarray(x.max(self.reduced_axes(x.ndim), initial=lowest))


class ReduceMin(Reducing):
    name = "REDUCE_MIN"
    exact = True
    nnapi = _reduction(78, since(3, *sig.REAL))

    def compute(self, x: Array) -> Array:
        highest = np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).max
        return np.asarray(x.min(self.reduced_axes(x.ndim), initial=highest))


class ReduceAny(Reducing):
    name = "REDUCE_ANY"
    takes = {"input": Kind.BOOL}
    combine = np.logical_or
    nnapi = _reduction(76, since(3, sig.BOOL8))


class ReduceAll(Reducing):
    name = "REDUCE_ALL"
    takes = {"input": Kind.BOOL}
    combine = np.logical_and
    nnapi = _reduction(75, since(3, sig.BOOL8))


class ArgExtreme(MayGiveScalar):
    """The first position of the extreme value along `axis`. NaN is passed over, and all NaN gives 0."""

    compiled = True
    takes = {"input": Kind.NUMBER | Kind.BOOL}
    axis: int

    def output_dims(self, x: Operand) -> Shape:
        axis = axis_index(self.axis, x.rank)
        check_at_least(f"the length of axis {axis}", [x.dims[axis]], 1)
        return self.kept(x.dims[:axis] + x.dims[axis + 1 :])


class ArgMax(ArgExtreme):
    name = "ARGMAX"
    nnapi = _arg_extreme(39)

    def compute(self, x: Array) -> Array:
        return np.asarray((x == np.fmax.reduce(x, self.axis, keepdims=True)).argmax(self.axis))


class ArgMin(ArgExtreme):
    name = "ARGMIN"
    nnapi = _arg_extreme(40)

    def compute(self, x: Array) -> Array:
        return np.asarray((x == np.fmin.reduce(x, self.axis, keepdims=True)).argmax(self.axis))


class Cumsum(Function):
    name = "CUMSUM"
    compiled = sequential = True
    takes = {"input": Kind.NUMBER}
    axis: int
    exclusive: bool = False
    reverse: bool = False

    def output_dims(self, x: Operand) -> Shape:
        axis_index(self.axis, x.rank)
        return x.dims

    def compute(self, x: Array) -> Array:
        direction = -1 if self.reverse else 1
        sums = np.cumsum(np.moveaxis(x, self.axis, 0)[::direction], axis=0)
        if self.exclusive:
            sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
        return np.moveaxis(sums[::direction], 0, self.axis)


class TopK(Op):
    """The `k` largest values along the last axis, and their positions. Equal values keep their order."""

    name = "TOPK_V2"
    compiled = sequential = takes_sizes = True
    k: int
    nnapi = Signature(
        90,
        [X, Attribute("k")],
        since(3, *sig.REAL, sig.I32),
        outputs=[Data("values"), Data("positions", sig.I32)],
        scope=[keeps_quantization],
    )

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        *leading, length = check_rank("input", sole_input(inputs, Kind.NUMBER), 1, or_more=True)
        if not 0 <= self.k <= length:
            raise BadData(f"k must be between 0 and the last dimension, {length}, not {self.k}")
        return [(*leading, self.k)] * 2

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        x = sole_input(inputs, Kind.NUMBER)
        # Negation would overflow, so sort the reversed row upwards and read it backwards.
        order = np.argsort(x.data[..., ::-1], stable=True)[..., ::-1]
        positions = x.dims[-1] - 1 - order[..., : self.k]
        values = x.holding(np.take_along_axis(x.data, positions, -1))
        return [converted(values, outputs[0]), outputs[1].store(positions)]
