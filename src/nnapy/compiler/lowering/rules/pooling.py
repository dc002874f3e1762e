"""Reductions over sliding windows. They avoid making a padded copy of a large image."""

import itertools
import math

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, INT8, Combine, Expr, apply, const, extremes, load, select, table
from nnapy.compiler.ir.quantization import TIE_BREAKER
from nnapy.compiler.ir.steps import Depthwise
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.compiler.lowering.rules.elementwise import ACTIVATIONS
from nnapy.compiler.lowering.rules.reduction import reduced
from nnapy.graph import Array, Operand, Shape
from nnapy.ops import pooling
from nnapy.ops.attributes import window_geometry

# Overlapping windows up to this size are summed as a depthwise convolution of ones.
LARGEST_CONVOLVED = 5
# The edges of an image of at least this many elements get steps of their own, if they are this few.
LARGE_IMAGE, MOST_REGIONS = 1 << 16, 9


def _margin(op: pooling.Pool2D, x: Held) -> Shape:
    _, margins = window_geometry(x.shape[1:3], op.window, op.stride, (1, 1), op.padding)
    return tuple(before for before, _ in margins)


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


def _means(op: pooling.Pool2D, emit: Lowering, out: Operand, x: Held) -> Expr:
    overlaps = min(out.dims[1:3]) > 1 and math.prod(op.window) > math.prod(op.stride)
    is_convolvable = x.view.strides[3] == 1 and (x.view.dtype == FLOAT32 or x.view.dtype.itemsize == 1)
    if overlaps and is_convolvable and max(op.window) <= LARGEST_CONVOLVED:
        ones = View.constant(np.ones((*op.window, x.shape[3]), INT8 if x.quantization else FLOAT32))
        core = Depthwise(x.view, ones, x.zero, 0, op.stride, (1, 1), _margin(op, x))
        unit = x.quantization.scale if x.quantization else 1
        sums = load(emit.accumulate(core, out.dims)).cast(FLOAT32) * unit
    else:
        sums = _padded(op, emit, out, x, "add")
    counts = np.outer(*(_clipped(op, x, out, axis)[1].clip(min=1) for axis in (0, 1)))
    return sums * table((1 / counts).astype(FLOAT32)[..., None], out.dims)


def _maxima(op: pooling.Pool2D, emit: Lowering, out: Operand, x: Held) -> Expr:
    rows, columns = (_stretches(*_clipped(op, x, out, axis), op.window[axis]) for axis in (0, 1))
    is_covered = all(length > 0 for _, _, length in rows + columns)
    if x.view.size < LARGE_IMAGE or not 1 < len(rows) * len(columns) <= MOST_REGIONS or not is_covered:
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
    if isinstance(op, pooling.L2Pool2D):
        squares = Held(emit.map(x.real() * x.real(), x.shape), None, x.declared)
        real = apply("sqrt", _means(op, emit, out, squares))
    else:
        real = (_maxima if isinstance(op, pooling.MaxPool2D) else _means)(op, emit, out, x)
    if isinstance(op, pooling.AveragePool2D) and out.quantization and out.dtype == INT8:
        # A quarter of the means of 2×2 windows are ties. LiteRT rounds them away from the stored zero.
        scale, zero = out.quantization.scale, out.quantization.zero_point
        real += select(real < -zero * scale, const(-2 * TIE_BREAKER * scale, FLOAT32), 0)
    return emit.store(ACTIVATIONS[op.activation](real), out.dims, out)


RULES: Rules = dict.fromkeys((pooling.AveragePool2D, pooling.MaxPool2D, pooling.L2Pool2D), _pool)
