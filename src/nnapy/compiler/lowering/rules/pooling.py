"""Reductions over sliding windows. They avoid making a padded copy of a large image."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from nnapy.compiler.ir.expr import (
    FLOAT32,
    INT8,
    INT32,
    Combine,
    Expr,
    apply,
    const,
    coordinate,
    extremes,
    load,
    select,
)
from nnapy.compiler.ir.steps import Depthwise
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.compiler.lowering.rules.elementwise import ACTIVATIONS, finished
from nnapy.compiler.lowering.rules.reduction import reduced
from nnapy.graph import Array, Operand, Quantization, Shape
from nnapy.graph.size import as_ruled, is_open, typical
from nnapy.ops import pooling
from nnapy.ops.attributes import Margins, window_geometry
from nnapy.ops.base.rounding import are_alike_bytes, quantization_of

# Overlapping windows up to this size are summed as a depthwise convolution of ones.
LARGEST_CONVOLVED = 5
# For windows of up to this many bytes, float32 is precise enough to round a mean rightly.
MOST_IN_FLOAT = 4096
# The edges of an image of at least this many elements get steps of their own, if they are this few.
LARGE_IMAGE, MOST_REGIONS = 1 << 16, 9


def _margins(op: pooling.Pool2D, x: Held) -> Margins:
    return as_ruled(window_geometry, x.shape[1:3], op.window, op.stride, (1, 1), op.padding)[1]


def _margin(op: pooling.Pool2D, x: Held) -> Shape:
    return tuple(before for before, _ in _margins(op, x))


def _clipped(op: pooling.Pool2D, x: Held, out: Operand, axis: int) -> tuple[Array, Array]:
    """Along height (0) or width (1): the start and length of the part of each window in the image."""
    starts = np.arange(out.dims[axis + 1]) * op.stride[axis] - _margin(op, x)[axis]
    return starts.clip(min=0), np.minimum(starts + op.window[axis], x.shape[axis + 1]) - starts.clip(min=0)


def _combined(emit: Lowering, combine: Combine, windows: Held) -> Expr:
    return reduced(emit, combine, windows, (3, 4)).with_views(lambda view: view.regroup(3, 5, ()))


def _padded(op: pooling.Pool2D, emit: Lowering, out: Operand, x: Held, combine: Combine) -> Expr:
    fill = x.zero if combine == "add" else extremes(x.view.dtype)[0]
    windows = emit.cover(x.view, fill, out.dims[1:3], op.window, op.stride, (1, 1), _margin(op, x))
    return _combined(emit, combine, x.seen_as(windows))


def _sums(op: pooling.Pool2D, emit: Lowering, out: Operand, x: Held) -> Expr:
    overlaps = min(map(typical, out.dims[1:3])) > 1 and math.prod(op.window) > math.prod(op.stride)
    is_convolvable = (
        x.view.strides[3] == 1
        and not is_open(x.shape[3])
        and (x.view.dtype == FLOAT32 or x.view.dtype.itemsize == 1)
    )
    if overlaps and is_convolvable and max(op.window) <= LARGEST_CONVOLVED:
        ones = View.constant(np.ones((*op.window, x.shape[3]), INT8 if x.quantization else FLOAT32))
        core = Depthwise(x.view, ones, x.zero, 0, op.stride, (1, 1), _margin(op, x))
        unit = x.quantization.scale if x.quantization else 1
        return load(emit.accumulate(core, out.dims)).cast(FLOAT32) * unit
    return _padded(op, emit, out, x, "add")


def _by_count(
    op: pooling.Pool2D, emit: Lowering, out: Operand, x: Held, formula: Callable[[Expr], Expr]
) -> Expr:
    """`formula` of how many pixels of the image each window holds."""
    shape, count = (*out.dims[1:3], 1), const(1, INT32)
    for axis, (before, after) in enumerate(_margins(op, x)):
        start = coordinate(shape, axis) * op.stride[axis] - before
        inside = (start + op.window[axis]).min(x.shape[axis + 1]) - start.max(0)
        count *= inside.max(1) if before or after else op.window[axis]
    return emit.tabled(formula(count), shape, out.dims)


def _shares(op: pooling.Pool2D, emit: Lowering, out: Operand, x: Held) -> Expr:
    return _by_count(op, emit, out, x, lambda count: 1 / count.cast(FLOAT32))


def _means(op: pooling.Pool2D, emit: Lowering, out: Operand, x: Held) -> Expr:
    return _sums(op, emit, out, x) * _shares(op, emit, out, x)


def _byte_means(op: pooling.Pool2D, emit: Lowering, out: Operand, x: Held) -> Expr:
    """In steps, with ties away from the stored zero."""
    zero = quantization_of(out).zero_point
    if math.prod(op.window) > MOST_IN_FLOAT:
        windows = emit.cover(x.view, x.zero, out.dims[1:3], op.window, op.stride, (1, 1), _margin(op, x))
        sums = emit.reduce("add", load(windows).cast(INT32), windows.shape, (3, 4)).regroup(3, 5, ())
        count = _by_count(op, emit, out, x, lambda count: count)
        total = load(sums) - math.prod(op.window) * x.zero + count * zero
        return (total + select(total < 0, -(count >> 1), count >> 1)) / count - zero
    total = _sums(op, emit, out, x._replace(quantization=Quantization.uniform(1, x.zero)))
    # The sums are whole, so a quarter moves only the ties.
    nudge = const(0.25, FLOAT32)
    if out.dtype == INT8:
        nudge = select(
            total < _by_count(op, emit, out, x, lambda count: (count * -zero).cast(FLOAT32)), -0.25, nudge
        )
    return (total + nudge) * _shares(op, emit, out, x)


def _maxima(op: pooling.Pool2D, emit: Lowering, out: Operand, x: Held) -> Expr:
    if is_open(*x.shape[1:3]):
        return _padded(op, emit, out, x, "max")
    rows, columns = (_stretches(*_clipped(op, x, out, axis), op.window[axis]) for axis in (0, 1))
    is_covered = all(length > 0 for _, _, length in rows + columns)
    if (
        typical(x.view.size) < LARGE_IMAGE
        or not 1 < len(rows) * len(columns) <= MOST_REGIONS
        or not is_covered
    ):
        return _padded(op, emit, out, x, "max")
    parts = []
    for (lines, top, height), (pixels, left, width) in itertools.product(rows, columns):
        counts = lines.stop - lines.start, pixels.stop - pixels.start
        corner = x.view.select(slice(None), slice(top, None), slice(left, None))
        maxima = _combined(emit, "max", x.seen_as(corner.windows(counts, (height, width), op.stride, (1, 1))))
        part = emit.store(maxima, (out.dims[0], *counts, out.dims[3]), x.declared)
        parts.append(((slice(None), lines, pixels), load(part.view)))
    return part.seen_as(emit.assemble(out.dims, parts)).real()


def _stretches(starts: Array, lengths: Array, window: int) -> list[tuple[slice, int, int]]:
    """The outputs that can share a step, where their first window starts, and the length of each."""
    is_whole = lengths == window
    firsts = [0, *(np.flatnonzero(~(is_whole[1:] & is_whole[:-1])) + 1).tolist(), len(starts)]
    return [(slice(a, b), int(starts[a]), int(lengths[a])) for a, b in itertools.pairwise(firsts)]


def _pool(op: pooling.Pool2D, emit: Lowering, out: Operand, x: Held) -> Held:
    if isinstance(op, pooling.AveragePool2D) and are_alike_bytes(out, x.declared):
        return finished(emit, _byte_means(op, emit, out, x), out.dims, out, op.activation, by_tflite=True)
    if isinstance(op, pooling.MaxPool2D) and are_alike_bytes(out, x.declared):
        steps = _maxima(op, emit, out, x) * (1 / quantization_of(out).scale)
        return finished(emit, steps, out.dims, out, op.activation)
    if isinstance(op, pooling.L2Pool2D):
        squares = Held(emit.map(x.real() * x.real(), x.shape), None, x.declared)
        real = apply("sqrt", _means(op, emit, out, squares))
    else:
        real = (_maxima if isinstance(op, pooling.MaxPool2D) else _means)(op, emit, out, x)
    return emit.store(ACTIVATIONS[op.activation](real), out.dims, out)


RULES: Rules = dict.fromkeys((pooling.AveragePool2D, pooling.MaxPool2D, pooling.L2Pool2D), _pool)
