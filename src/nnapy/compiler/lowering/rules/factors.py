"""Chooses the arithmetic of a sum of products, and turns its sums back into real numbers."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from nnapy.compiler.ir.expr import (
    FLOAT32,
    INT32,
    UINT8,
    Expr,
    apply,
    const,
    extremes,
    load,
    quantize,
    select,
    table,
)
from nnapy.compiler.ir.steps import Contraction
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering
from nnapy.compiler.lowering.rules.elementwise import ACTIVATIONS, finished
from nnapy.graph import Array, Operand, Shape
from nnapy.graph.size import is_open
from nnapy.ops.attributes import Activation
from nnapy.ops.base.weighted import LEAST_DYNAMIC_RANGE, is_dynamic_range, product_ratios


class Ranges(NamedTuple):
    """For each item of a batch that was quantized as it arrived: how it holds zero, and its scale."""

    zeros: View
    steps: View


class Factors:
    """The input and weights of one operation, both as integers or else both as float32."""

    def __init__(
        self,
        emit: Lowering,
        out: Operand,
        x: Held,
        weights: Held,
        bias: Held | None,
        axis: int,
        may_quantize: bool,
    ) -> None:
        """The output channels lie along `axis` of the weights. A float input is quantized as it arrives
        only if `may_quantize`, and must then go through `prepared`.
        """
        self.emit, self.out, self.bias = emit, out, bias
        # What one unit of an integer sum, or of an integer bias, stands for in each channel.
        self.units = np.ones(1)
        for quantization in filter(None, (x.quantization, weights.quantization)):
            self.units = self.units * quantization.scales
        self.headroom = _headroom(emit, x, weights, axis)
        # Between 8-bit operands, "real" numbers are counted in the output's steps, as XNNPACK counts them.
        ratios = product_ratios(out, x.declared, weights.declared)
        self.in_steps = False
        if ratios is not None and self.headroom >= 0 and not (bias and bias.view.dtype.kind == "f"):
            self.in_steps, self.units = True, ratios
        self.is_dynamic = (
            may_quantize
            and x.view.size != 0
            and emit.supposing(partial(is_dynamic_range, x.declared, weights.declared, axis))
        )
        if self.headroom < 0:
            x = _as_float(emit, x)
            # Weights that an earlier step computed may be held in the other sign.
            signed = self.is_dynamic and Held.of(emit.map(weights.stored(), weights.shape), weights.declared)
            weights = signed or _as_float(emit, weights)
        elif emit.byte_type is not None and emit.held(x.declared)[0] != x.view.dtype:
            x = emit.store(x.real(), x.shape, x.declared)
        self.x, self.weights, self.x_zero, self.weights_zero = x.view, weights.view, x.zero, weights.zero

    def prepared(self, x: View) -> tuple[View, Ranges | None]:
        """`x`, a view of the input, as it is to be multiplied, and its ranges if it is quantized here."""
        if not self.is_dynamic:
            return x, None
        # Queries, keys and values are made from one input.
        return self.emit.once((Ranges, x), partial(self._quantized, x))

    def _quantized(self, x: View) -> tuple[View, Ranges]:
        """Each item over its own range, which includes zero, as in LiteRT."""
        emit, dtype = self.emit, UINT8 if self.emit.byte_type is None else self.emit.byte_type
        low, high = (emit.reduce(combine, load(x), x.shape, range(1, x.rank)) for combine in ("min", "max"))
        least, most = load(low).min(0), load(high).max(0)
        scale = 255 / (most - least).max(LEAST_DYNAMIC_RANGE)
        steps = emit.map(select(scale > 0, 1 / scale, np.nan), low.shape)
        bounds = extremes(dtype)
        signed = apply("rint", select((least + most) * scale > 1, -128 - least * scale, 127 - most * scale))
        zeros = emit.map(quantize(signed + (bounds[0] + 128), dtype, *bounds), low.shape)
        scale, zero = (
            load(emit.map(each, low.shape).broadcast(x.shape)) for each in (scale, load(zeros).cast(FLOAT32))
        )
        rounded = quantize(apply("rint", load(x) * scale) + zero, dtype, *bounds)
        return emit.map(rounded, x.shape), Ranges(zeros, steps)

    def sums(self, x: View, weights: View, rows: Shape) -> View:
        core = Contraction(
            x, weights.broadcast((*x.shape, weights.shape[-1])), self.x_zero, self.weights_zero
        )
        return self.emit.accumulate(core, (*rows, weights.shape[-1]))

    def contract(
        self, x: View, weights: View, rows: Shape, ranges: Ranges | None = None, channels: Shape = ()
    ) -> tuple[Expr, Shape]:
        """The real sums, with the bias, of x[*rows, *depth] and weights[*rows, *depth, n], and their shape.

        `channels` is how the operation's output channels lie in the last axes, if not all in n.
        """
        shape = (*rows, weights.shape[-1])
        weights = weights.broadcast((*x.shape, shape[-1]))
        sums = self.sums(x, weights, rows)
        if ranges is None:
            return self.real(sums, channels), shape
        own, depth = weights.distinct(len(rows)), range(len(rows), x.rank)
        totals = self.emit.reduce("add", load(own).cast(INT32), own.shape, depth)
        zero, step = (load(v.regroup(1, v.rank, ()).expand(1, *shape[1:])) for v in ranges)
        total = load(totals.regroup(len(rows), x.rank, ()).broadcast(shape))
        exact = (load(sums) - zero.cast(INT32) * total).cast(FLOAT32)
        real = exact * step * _by_channel(self.units.astype(FLOAT32), shape, channels)
        return self._biased(real, shape, channels), shape

    def stored(self, real: Expr, shape: Shape, activation: Activation = "none") -> Held:
        if self.in_steps:
            return finished(self.emit, real, shape, self.out, activation)
        return self.emit.store(ACTIVATIONS[activation](real), shape, self.out)

    def real(self, sums: View, channels: Shape = ()) -> Expr:
        total, bias = load(sums), self.bias
        if sums.dtype == FLOAT32:
            return self._biased(total, sums.shape, channels)
        units = _by_channel(self.units.astype(FLOAT32), sums.shape, channels)
        if bias and bias.view.is_constant and bias.view.dtype.kind in "iu":
            steps = bias.view.array().reshape(-1)
            if np.abs(steps.astype(float)).max() <= self.headroom:
                return (total + _by_channel(steps.astype(INT32), sums.shape, channels)).cast(FLOAT32) * units
        if bias and bias.view.dtype.kind in "iu":
            return self._biased(total.cast(FLOAT32), sums.shape, channels, in_units=True) * units
        return self._biased(total.cast(FLOAT32) * units, sums.shape, channels)

    def _biased(self, real: Expr, shape: Shape, channels: Shape, in_units: bool = False) -> Expr:
        if self.bias is None:
            return real
        channels = channels or shape[-1:]
        bias = self.bias.seen_as(self.emit.reshape(self.bias.view, channels))
        if bias.view.dtype.kind == "f":
            values = bias.real().cast(FLOAT32)
        elif in_units:
            values = bias.stored().cast(FLOAT32)
        else:
            values = bias.stored().cast(FLOAT32) * _by_channel(self.units.astype(FLOAT32), channels, channels)
        added = load(self.emit.map(values, channels).broadcast(shape))
        return real if added is const(0, FLOAT32) else real + added  # a sum is never negative zero


def _as_float(emit: Lowering, tensor: Held) -> Held:
    return Held(emit.map(tensor.real().cast(FLOAT32), tensor.shape), None, tensor.declared)


def _by_channel(values: Array, shape: Shape, channels: Shape) -> Expr:
    return table(values.reshape(channels) if channels and values.size > 1 else values, shape)


def _headroom(emit: Lowering, x: Held, weights: Held, axis: int) -> float:
    """How far every sum is bound to stay from overflowing int32. Negative where integers will not do."""
    if not x.quantization or not weights.quantization or len(set(weights.quantization.zero_points)) > 1:
        return -1
    largest_x, largest_weight = (
        max(abs(end - t.zero) for end in extremes(t.view.dtype)) for t in (x, weights)
    )
    if max(largest_x, largest_weight) > 2**15 or (x.view.dtype.itemsize > 1 and x.zero):
        return -1
    depth = math.prod(length for at, length in enumerate(weights.shape) if at != axis % weights.view.rank)
    if is_open(depth):
        return 0 if emit.assumes(int(largest_x * largest_weight) * depth, 2**31 - 1) else -1
    total = largest_weight * depth
    if largest_x * total >= 2**30 and weights.view.is_constant and not weights.view.is_open:
        by_channel = np.moveaxis(weights.view.array(), axis, 0).reshape(weights.shape[axis], -1)
        total = np.abs(by_channel.astype(INT32) - weights.zero).sum(1).max()
    return float(2**31 - 1 - largest_x * total)
