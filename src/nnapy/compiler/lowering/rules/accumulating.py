"""Running sums, and the operations that combine or place values where indexes say."""

import math

import numpy as np

from nnapy.compiler.ir.expr import BOOL, FLOAT32, INT32, INT64, Combine, const, extremes, load, select
from nnapy.compiler.ir.procedures import Running, Scattering
from nnapy.compiler.ir.view import View, dense_strides
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.compiler.lowering.rules.checking import checked, confined, is_inside, report_index
from nnapy.graph import Op, Operand, Shape
from nnapy.ops import indexing, reduction, segments
from nnapy.ops.base.complaints import segment_outside

SEGMENT_COMBINES: dict[type[Op], Combine] = {
    segments.UnsortedSegmentSum: "add",
    segments.UnsortedSegmentProd: "mul",
    segments.UnsortedSegmentMax: "max",
    segments.UnsortedSegmentMin: "min",
}


def _lines(emit: Lowering, view: View, leading: Shape, axis: int) -> View:
    """With the axes from `axis` on as one contiguous line, and those before it reshaped to `leading`."""
    lines = emit.reshape(view, (*leading, math.prod(view.shape[axis:])))
    return lines if lines.shape[-1] == 1 or lines.strides[-1] == 1 else emit.copy(lines)


def _cumsum(op: reduction.Cumsum, emit: Lowering, out: Operand, x: Held) -> Held:
    axis, order = op.axis % x.view.rank, slice(None, None, -1 if op.reverse else 1)
    terms = load(x.view).cast(INT64) - x.zero if x.quantization else x.real()
    lines = _lines(emit, emit.map(terms, x.shape), x.shape[: axis + 1], axis + 1).along(axis, order)
    sums = emit.procedure(Running("add"), lines.dtype, lines.shape, lines)
    if op.exclusive:
        sums = emit.pad(sums, [*[(0, 0)] * axis, (1, 0), (0, 0)], 0).along(axis, slice(x.shape[axis]))
    total = load(sums.along(axis, order))
    return emit.store(
        total.cast(FLOAT32) * x.quantization.scale if x.quantization else total, sums.shape, out
    )


def _scattered(
    emit: Lowering, out: Operand, combine: Combine | None, start: View, positions: View, values: View
) -> Held:
    """`values` has the axes of `positions`, and then the last axes of the output."""
    lines = _lines(emit, values, (positions.size,), positions.rank)
    shape = (math.prod(out.dims[: out.rank + positions.rank - values.rank]), lines.shape[1])
    views = start, emit.reshape(positions, (positions.size,)), lines
    return emit.store(load(emit.procedure(Scattering(combine), lines.dtype, shape, *views)), shape, out)


def _flat_positions(emit: Lowering, coordinates: View, shape: Shape) -> View:
    """Of the coordinates along the last axis."""
    position = const(0, INT32)
    for axis, stride in enumerate(dense_strides(shape)):
        position = checked(emit, coordinates.along(-1, axis), shape[axis]) * stride + position
    return emit.map(position, coordinates.shape[:-1])


def _scatter_nd(op: Op, emit: Lowering, out: Operand, indexes: Held, updates: Held) -> Held:
    positions = _flat_positions(emit, indexes.view, out.dims[: indexes.shape[-1]])
    values = emit.map(updates.real(), updates.shape)
    zero = View.constant(np.zeros((), values.dtype))
    return _scattered(emit, out, "or" if values.dtype == BOOL else "add", zero, positions, values)


def _sparse_to_dense(op: Op, emit: Lowering, out: Operand, x: Held, coordinates: Held, default: Held) -> Held:
    shape = out.dims or (1,)
    rows = emit.reshape(coordinates.view, (coordinates.view.size // len(shape), len(shape)))
    values, start = (emit.map(each.real(), each.shape) for each in (x, default))
    positions = _flat_positions(emit, rows, shape)
    return _scattered(emit, out, None, start.restride((), ()), positions, values.broadcast(positions.shape))


def _segments(op: segments.UnsortedSegment, emit: Lowering, out: Operand, x: Held, numbers: Held) -> Held:
    combine, values = SEGMENT_COMBINES[type(op)], emit.map(x.real(), x.shape)
    # An empty segment gets the end of the finite numbers.
    low, high = np.nan_to_num(np.array(extremes(values.dtype), values.dtype))
    start = np.array({"add": 0, "mul": 1, "max": low, "min": high}[combine], values.dtype)
    number = load(numbers.view)
    report_index(emit, numbers.view, (number < 0) | is_inside(number, op.count), op.count, segment_outside)
    positions = select(number >= 0, confined(numbers.view, op.count), -1)
    return _scattered(emit, out, combine, View.constant(start), emit.map(positions, numbers.shape), values)


RULES: Rules = {
    reduction.Cumsum: _cumsum,
    indexing.ScatterNd: _scatter_nd,
    segments.SparseToDense: _sparse_to_dense,
    **dict.fromkeys(SEGMENT_COMBINES, _segments),
}
