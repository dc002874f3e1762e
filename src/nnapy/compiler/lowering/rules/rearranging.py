"""The rarer ways to place values: diagonals, reversed sequences, gaps, other types, and unpooling."""

import math

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, Expr, apply, const, coordinate, load, position, select
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.compiler.lowering.rules.checking import check, confined, offset_of
from nnapy.compiler.lowering.rules.elementwise import ACTIVATIONS
from nnapy.graph import Op, Operand
from nnapy.graph.size import as_ruled, smaller
from nnapy.ops import rearranging, upsampling
from nnapy.ops.attributes import window_geometry
from nnapy.ops.base.complaints import length_outside


def _with_diagonal(emit: Lowering, out: Operand, diagonal: Held, others: Expr) -> Held:
    view, row = diagonal.view, coordinate(out.dims, out.rank - 2)
    first = view.along(-1, 0).expand(out.rank - 2, *out.dims[-2:])
    entry = load(first, offset_of(row.min(view.shape[-1] - 1), view.strides[-1], view))
    is_diagonal = row.equals(coordinate(out.dims, out.rank - 1))
    return diagonal.seen_as(emit.map(select(is_diagonal, entry, others), out.dims))


def _diagonal(op: Op, emit: Lowering, out: Operand, x: Held) -> Held:
    x = emit.converted(x, out)
    return _with_diagonal(emit, out, x, const(x.zero, x.view.dtype))


def _set_diagonal(op: Op, emit: Lowering, out: Operand, x: Held, diagonal: Held) -> Held:
    x, diagonal = emit.alike([x, diagonal], out)
    return _with_diagonal(emit, out, diagonal, load(x.view))


def _reverse_sequence(
    op: rearranging.ReverseSequence, emit: Lowering, out: Operand, x: Held, lengths: Held
) -> Held:
    axis, batch = op.axis % out.rank, op.batch_axis % out.rank
    # As in the reference, an empty input has no length to get wrong.
    used = lengths.view.select(slice(smaller(lengths.view.size, x.view.size)))
    check(emit, used, x.shape[axis] + 1, length_outside)
    ends = emit.map(confined(lengths.view, x.shape[axis] + 1), lengths.shape)
    end, step = load(ends.expand(1, *x.shape[batch + 1 :]).broadcast(x.shape)), coordinate(x.shape, axis)
    offset = offset_of(select(step < end, end - 1 - step - step, 0), x.view.strides[axis], x.view)
    return emit.converted(x.seen_as(emit.map(load(x.view, offset), x.shape)), out)


def _dilate(op: rearranging.Dilate, emit: Lowering, out: Operand, x: Held, value: Held) -> Held:
    x, value = emit.alike([x, value], out)
    view = x.view
    for axis, gap in enumerate(op.dilations):
        if view.shape[axis] not in (0, 1):
            widths = [(0, (gap - 1) * (at == axis + 1)) for at in range(view.rank + 1)]
            spaced = emit.pad(view.expand(axis + 1, 1), widths, value.view.restride((), ()))
            shape = (*view.shape[:axis], view.shape[axis] * gap, *view.shape[axis + 1 :])
            view = emit.reshape(spaced, shape).along(axis, slice(out.dims[axis]))
    return x.seen_as(view)


def _bitcast(op: Op, emit: Lowering, out: Operand, x: Held) -> Held:
    own, wanted = (np.dtype(f"u{each.itemsize}") for each in (x.view.dtype, out.dtype))
    bits = x.stored().bitcast(own)
    if own.itemsize > wanted.itemsize:
        shift = coordinate(out.dims, out.rank - 1).cast(own) * (8 * wanted.itemsize)
        bits = (bits.with_views(lambda view: view.expand(view.rank, out.dims[-1])) >> shift).cast(wanted)
    elif own != wanted:
        bits = const(0, wanted)
        for at in range(wanted.itemsize // own.itemsize):
            part = x.seen_as(x.view.along(-1, at)).stored().bitcast(own)
            bits |= part.cast(wanted) << 8 * own.itemsize * at
    return Held.of(emit.map(bits.bitcast(out.dtype), out.dims), out)


def _max_with_position(
    op: upsampling.MaxPoolWithArgmax2D, emit: Lowering, outs: list[Operand], x: Held
) -> list[Held]:
    size, margins = as_ruled(window_geometry, x.shape[1:3], op.window, op.stride, (1, 1), op.padding)
    image, margin = emit.map(x.real(), x.shape), tuple(before for before, _ in margins)
    taps = emit.cover(image, -math.inf, size, op.window, op.stride, (1, 1), margin)
    best = emit.reduce("max", select(load(taps) > -math.inf, load(taps), -math.inf), taps.shape, (3, 4))
    greatest = load(best.broadcast(taps.shape))
    is_best = load(taps).equals(greatest) | greatest.equals(-math.inf)
    tap = position(taps.shape, (0, 0, 0, op.window[1], 1, 0))
    first = emit.reduce("min", select(is_best, tap, math.prod(op.window)), taps.shape, (3, 4))
    results = ACTIVATIONS[op.activation](load(best)), load(first).cast(FLOAT32) + upsampling.POSITION_MARGIN
    return [emit.store(result, best.shape, out) for result, out in zip(results, outs, strict=True)]


def _unpool(op: upsampling.MaxUnpool2D, emit: Lowering, out: Operand, x: Held, positions: Held) -> Held:
    x, positions = (
        each.seen_as(each.view.expand(3, op.window[1]).expand(2, op.window[0])) for each in (x, positions)
    )
    tap, given = position(x.shape, (0, 0, op.window[1], 0, 1, 0)).cast(FLOAT32), positions.real()
    is_chosen = (given > -1) & apply("floor", abs(given)).equals(tap)
    return emit.store(select(is_chosen, x.real(), 0), x.shape, out)


RULES: Rules = {
    rearranging.MatrixDiag: _diagonal,
    rearranging.MatrixSetDiag: _set_diagonal,
    rearranging.ReverseSequence: _reverse_sequence,
    rearranging.Dilate: _dilate,
    rearranging.Bitcast: _bitcast,
    upsampling.MaxPoolWithArgmax2D: _max_with_position,
    upsampling.MaxUnpool2D: _unpool,
}
