"""Steps that fail a run with the first value that breaks a rule.

A single element of a step reports it, so threads never compete to do so.
"""

import math
from collections.abc import Callable, Iterable

from nnapy.compiler.faults import COMPLAINTS, Complaint
from nnapy.compiler.ir.expr import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    Expr,
    const,
    extremes,
    load,
    node,
    position,
    select,
)
from nnapy.compiler.ir.quantization import to_real
from nnapy.compiler.ir.view import View, dense_strides
from nnapy.compiler.lowering.held import Held, Lowering
from nnapy.graph.size import at_most, is_open, smaller
from nnapy.ops.base.complaints import box_reversed, index_outside


def offset_of(index: Expr, stride: int, view: View) -> Expr:
    size = view.buffer.size
    is_short = view.dtype.itemsize >= 4 if is_open(size) else size < 2**31
    return index.cast(INT32 if is_short else INT64) * stride


def is_inside(index: Expr, length: int) -> Expr:
    if is_open(length):
        wide = index.cast(INT64)
        return (wide >= 0) & (wide < length)
    if not length:
        return const(False, bool)
    return (index >= 0) & (index <= min(length - 1, extremes(index.dtype)[1], 2**31 - 1))


def _report(
    emit: Lowering, rows: View, is_sound: Expr, complaint: Complaint, words: Callable[..., Iterable[Expr]]
) -> None:
    """`is_sound` is over all axes of `rows` but the last. `words` describes a row, given its elements."""
    shape, width = rows.shape[:-1], rows.shape[-1]
    if not (count := math.prod(shape)):
        return
    places = select(is_sound, count, position(shape, dense_strides(shape)))
    first = emit.reduce("min", places, shape, range(len(shape))).restride((smaller(count, 1),), (0,))
    if first.is_constant and first.array()[0] == count:
        return
    rows = emit.reshape(rows, (count, width))
    offset = offset_of(load(first).min(count - 1), rows.strides[0], rows)
    row = (load(rows.select(0, at).broadcast(first.shape), offset) for at in range(width))
    # A float is an argument of a CPU kernel, so that the checks of different operations can share one.
    cause = const(emit.operands[0] + 1, FLOAT32).cast(INT32) * len(COMPLAINTS) + COMPLAINTS.index(complaint)
    emit.write(View.new(BOOL, first.shape), node("fail", BOOL, (load(first) < count, cause, *words(*row))))


def report_index(emit: Lowering, indexes: View, is_sound: Expr, length: int, complaint: Complaint) -> None:
    def words(index: Expr) -> tuple[Expr, ...]:
        is_negative = (index < 0).cast(INT32)
        high_bits = (index >> 32).cast(INT32) if index.dtype.itemsize == 8 else -is_negative
        return const(length, INT32), is_negative, index.cast(INT32), high_bits

    _report(emit, indexes.expand(indexes.rank, 1), is_sound, complaint, words)


def check(emit: Lowering, indexes: View, length: int, complaint: Complaint = index_outside) -> None:
    flat = emit.reshape(indexes, (indexes.size,))
    report_index(emit, flat, is_inside(load(flat), length), length, complaint)
    if is_open(length) and not at_most(1, length):
        # No row of an empty table may be touched before the run has stopped.
        emit.measure(-1, (), [length - smaller(flat.size, 1)])


def confined(indexes: View, length: int) -> Expr:
    """The indexes, as int32. One that is out of range reads as 0, until the run stops."""
    return select(is_inside(load(indexes), length), load(indexes), 0).cast(INT32)


def checked(emit: Lowering, indexes: View, length: int, complaint: Complaint = index_outside) -> Expr:
    check(emit, indexes, length, complaint)
    return confined(indexes, length)


def check_boxes(emit: Lowering, boxes: Held, is_sound: Expr, complaint: Complaint) -> None:
    def words(*corners: Expr) -> Iterable[Expr]:
        return (to_real(corner, boxes.quantization, (1,)).bitcast(INT32) for corner in corners)

    _report(emit, boxes.view.along(-1, slice(4)), is_sound, complaint, words)


def check_corners(emit: Lowering, boxes: Held) -> None:
    x1, y1, x2, y2 = (boxes.seen_as(boxes.view.along(-1, at)).real() for at in range(4))
    check_boxes(emit, boxes, (x1 <= x2) & (y1 <= y2), box_reversed)
