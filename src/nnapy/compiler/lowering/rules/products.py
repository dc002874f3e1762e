"""Convolutions and matrix products. All but the depthwise are one contraction over a view of the input."""

import itertools
import math

from nnapy.compiler.ir.expr import INT8, INT32, INT64, UINT8, load
from nnapy.compiler.ir.steps import Contraction, Depthwise
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.compiler.lowering.rules.factors import Factors
from nnapy.graph import Operand, Shape
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import as_ruled, is_open, larger
from nnapy.ops import convolution, linear
from nnapy.ops.attributes import window_geometry
from nnapy.ops.base.rounding import rescaled
from nnapy.ops.base.weighted import Weighted
from nnapy.ops.upsampling import TransposeConv3D

Sliding = convolution.Conv2D | convolution.DepthwiseConv2D | convolution.Conv3D


def _channels_inmost(emit: Lowering, x: View) -> View:
    return x if x.strides[-1] in (0, 1) else emit.copy(x)


def _without_pad(op: Sliding, x: Held, window: Shape) -> tuple[Held, Shape]:
    """The input, from before any PAD of its height and width, and the whole margin before it."""
    _, margins = as_ruled(window_geometry, x.shape[1:-1], window, op.stride, op.dilation, op.padding)
    margin = tuple(before for before, _ in margins)
    inner, (batch, *space, channels) = x.unpadded or (x.view, ((0, 0),) * x.view.rank)
    if any(batch) or any(channels) or not inner.size:
        return x, margin
    return x.seen_as(inner), tuple(own + before for own, (before, _) in zip(margin, space, strict=True))


def _convolved(op: Sliding, factors: Factors, weights: View, margin: Shape, out: Operand) -> Held:
    """Weights are [*window, channels of a group, output channels]."""
    emit, (*window, depth, channels) = factors.emit, weights.shape
    x, ranges = factors.prepared(_channels_inmost(emit, factors.x))
    zero = ranges.zeros if ranges else factors.x_zero
    taps = emit.cover(x, zero, out.dims[1:-1], tuple(window), op.stride, op.dilation, margin)
    rows, groups = out.dims[:-1], x.shape[-1] // depth
    # The group becomes the last of the rows.
    taps = taps.regroup(taps.rank - 1, taps.rank, (groups, depth))
    taps = taps.transpose([*range(len(rows)), taps.rank - 2, *range(len(rows), taps.rank - 2), taps.rank - 1])
    split = (groups, channels // groups)
    weights = weights.regroup(weights.rank - 1, weights.rank, split)
    weights = weights.transpose([weights.rank - 2, *range(weights.rank - 2), weights.rank - 1])
    return factors.stored(*factors.contract(taps, weights, (*rows, groups), ranges, split), op.activation)


def _conv(
    op: Sliding, emit: Lowering, out: Operand, x: Held, weights: Held, bias: Held | None = None
) -> Held:
    order = (0, 1, 2, 3, 4) if isinstance(op, convolution.Conv3D) else (1, 2, 3, 0)
    x, margin = _without_pad(op, x, weights.view.transpose(order).shape[:-2])
    has_group_per_channel = weights.view.rank == 4 and weights.shape[3] == 1 < x.shape[3]
    factors = Factors(
        emit,
        out,
        x,
        weights,
        bias,
        axis=order[-1],
        may_quantize=weights.view.rank == 4 and not has_group_per_channel,
    )
    if has_group_per_channel:
        return _each_channel(op, factors, factors.weights.transpose(order).along(2, 0), margin, out)
    return _convolved(op, factors, factors.weights.transpose(order), margin, out)


def _depthwise(
    op: Sliding, emit: Lowering, out: Operand, x: Held, weights: Held, bias: Held | None = None
) -> Held:
    x, margin = _without_pad(op, x, weights.shape[1:3])
    factors = Factors(emit, out, x, weights, bias, axis=3, may_quantize=False)
    if x.shape[3] == 1 < out.dims[3]:
        return _convolved(op, factors, factors.weights.transpose((1, 2, 0, 3)), margin, out)
    return _each_channel(op, factors, factors.weights.along(0, 0), margin, out)


def _each_channel(op: Sliding, factors: Factors, weights: View, margin: Shape, out: Operand) -> Held:
    emit, x = factors.emit, factors.x
    repeated = emit.reshape(x.expand(4, out.dims[3] // x.shape[3]), (*x.shape[:3], out.dims[3]))
    zeros = factors.x_zero, factors.weights_zero
    core = Depthwise(_channels_inmost(emit, repeated), weights, *zeros, op.stride, op.dilation, margin)
    return factors.stored(factors.real(emit.accumulate(core, out.dims)), out.dims, op.activation)


def _transposed(
    op: convolution.TransposeConv2D | TransposeConv3D,
    emit: Lowering,
    out: Operand,
    x: Held,
    weights: Held,
    bias: Held | None = None,
) -> Held:
    """The outputs that share a position modulo the stride are a plain convolution of some of the taps."""
    size, cut = as_ruled(op.geometry, x.shape, weights.shape)
    cut = tuple(map(emit.fixed, cut))
    order, dilation = (
        ((0, 1, 2, 4, 3), op.dilation) if isinstance(op, TransposeConv3D) else ((1, 2, 3, 0), (1, 1))
    )
    factors = Factors(emit, out, x, weights, bias, axis=order[-1], may_quantize=False)
    window = factors.weights.transpose(order).shape[:-2]
    # One padded copy serves every phase: output o takes tap t from input (o + cut − t × dilation) / stride.
    margin = tuple(
        (taps - 1) * gap // step for taps, gap, step in zip(window, dilation, op.stride, strict=True)
    )
    ends = ((n - 1 + skip) // step + 1 for n, skip, step in zip(size, cut, op.stride, strict=True))
    widths = [
        (before, larger(end - n, 0)) for before, end, n in zip(margin, ends, x.shape[1:-1], strict=True)
    ]
    padded = emit.pad(_channels_inmost(emit, factors.x), [(0, 0), *widths, (0, 0)], factors.x_zero)
    gaps = tuple(gap // math.gcd(gap, step) for gap, step in zip(dilation, op.stride, strict=True))
    parts = []
    phases = (range(step if is_open(n) else min(step, n)) for step, n in zip(op.stride, size, strict=True))
    for phase in itertools.product(*phases):
        taps, image, counts = factors.weights.transpose(order), padded, []
        for axis, (first, gap, step) in enumerate(zip(phase, dilation, op.stride, strict=True)):
            own = [tap for tap in range(window[axis]) if (first + cut[axis] - tap * gap) % step == 0]
            taps = taps.along(axis, slice(own[-1], None, -step // math.gcd(gap, step)) if own else slice(0))
            start = margin[axis] + (first + cut[axis] - own[-1] * gap) // step if own else 0
            image = image.along(axis + 1, slice(start, None))
            counts.append(ceil_div(size[axis] - first, step))
        windows = image.windows(tuple(counts), taps.shape[:-2], (1,) * len(window), gaps)
        part = factors.stored(*factors.contract(windows, taps, windows.shape[: out.rank - 1]), op.activation)
        parts.append(((slice(None), *map(slice, phase, size, op.stride)), load(part.view)))
    return part.seen_as(emit.assemble(out.dims, parts))


def _fully_connected(
    op: Weighted, emit: Lowering, out: Operand, x: Held, weights: Held, bias: Held | None = None
) -> Held:
    factors = Factors(emit, out, x, weights, bias, axis=0, may_quantize=True)
    rows = out.size // weights.shape[0]
    matrix, ranges = factors.prepared(
        _channels_inmost(emit, emit.reshape(factors.x, (rows, weights.shape[1])))
    )
    return factors.stored(
        *factors.contract(matrix, factors.weights.transpose((1, 0)), (rows,), ranges), op.activation
    )


def _matmul(op: linear.BatchMatMul, emit: Lowering, out: Operand, x: Held, y: Held) -> Held:
    def adjoint(view: View, is_adjoint: bool) -> View:
        return view.transpose([*range(view.rank - 2), view.rank - 1, view.rank - 2]) if is_adjoint else view

    if x.quantization is None and x.view.dtype.kind in "iu":
        return _integer_matmul(emit, out, adjoint(x.view, op.adj_x), adjoint(y.view, op.adj_y))
    is_layer = y.view.rank == 2 and not op.adj_x
    factors = Factors(emit, out, x, y, None, axis=y.view.rank - 1 - op.adj_y, may_quantize=is_layer)
    left, right = adjoint(factors.x, op.adj_x), adjoint(factors.weights, op.adj_y)
    if factors.is_dynamic:
        left, ranges = factors.prepared(emit.reshape(left, (out.size // out.dims[-1], left.shape[-1])))
        return emit.store(*factors.contract(left, right, left.shape[:1], ranges), out)
    left = left.broadcast((*out.dims[:-1], left.shape[-1]))
    right = right.expand(right.rank - 2, 1)
    if factors.in_steps and (
        factor := emit.supposing(lambda: op.fixed_point_ratio(out, x.declared, y.declared))
    ):
        return emit.store_steps(
            rescaled(load(factors.sums(left, right, out.dims[:-1])), factor), out.dims, out
        )
    return factors.stored(*factors.contract(left, right, out.dims[:-1]))


def _integer_matmul(emit: Lowering, out: Operand, left: View, right: View) -> Held:
    """Plain integers, other than bytes, are too wide for any dot product."""
    if left.dtype == right.dtype == INT8 and out.dtype == INT32:
        zero = 128 if emit.byte_type == UINT8 else 0
        if zero:
            left = emit.map(load(left).bitcast(UINT8) ^ 0x80, left.shape)
        left = left.broadcast((*out.dims[:-1], left.shape[-1]))
        right = right.expand(right.rank - 2, 1).broadcast((*left.shape, out.dims[-1]))
        return Held.of(emit.accumulate(Contraction(left, right, zero, 0), out.dims), out)
    shape = (*out.dims[:-1], left.shape[-1], out.dims[-1])
    views = left.expand(left.rank, 1), right.expand(right.rank - 2, 1)
    dtype = INT32 if out.dtype == INT32 else INT64
    first, second = (load(view.broadcast(shape)).cast(dtype) for view in views)
    sums = emit.reduce("add", first * second, shape, [-2])
    return emit.store(load(sums), sums.shape, out)


RULES: Rules = {
    convolution.Conv2D: _conv,
    convolution.GroupedConv2D: _conv,
    convolution.Conv3D: _conv,
    convolution.DepthwiseConv2D: _depthwise,
    convolution.TransposeConv2D: _transposed,
    TransposeConv3D: _transposed,
    linear.FullyConnected: _fully_connected,
    linear.BatchMatMul: _matmul,
}
