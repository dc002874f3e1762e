"""What the rules of detectors share. A box is its low corner and then its high corner."""

import math
from typing import NamedTuple

from nnapy.compiler.faults import Complaint
from nnapy.compiler.ir.expr import (
    BOOL,
    FLOAT32,
    INT32,
    Expr,
    accumulator,
    const,
    load,
    node,
    position,
    select,
)
from nnapy.compiler.ir.procedures import ABSENT, Suppression, key_of
from nnapy.compiler.ir.quantization import to_real
from nnapy.compiler.ir.view import View, dense_strides
from nnapy.compiler.lowering.held import Held, Lowering
from nnapy.compiler.lowering.rules.indexing import cause, offset_of
from nnapy.ops.base.complaints import box_reversed


class Kept(NamedTuple):
    """What survived, in the order that it was chosen. A slot that is left over has position 0."""

    positions: View
    keys: View

    @property
    def is_used(self) -> Expr:
        return load(self.keys).differs(ABSENT)


def candidates(score: Expr, is_admitted: Expr) -> Expr:
    return select(is_admitted, key_of(score), ABSENT)


def hard(limit: int, most_overlap: float) -> Suppression:
    """Drops whatever overlaps a kept box by more than `most_overlap`."""
    return Suppression(limit, select(accumulator(FLOAT32) > most_overlap, const(math.nan, FLOAT32), 1))


def suppressed(
    emit: Lowering, method: Suppression, keys: View, boxes: View, slots: int, *images: View
) -> Kept:
    """`boxes` and `images` are broadcast to the rows of the keys."""
    views = boxes.broadcast((*keys.shape, 4)), *(view.broadcast(keys.shape) for view in images)
    kept = emit.procedure(method, INT32, (*keys.shape[:-1], slots, 2), emit.dense(keys), *views)
    return Kept(kept.along(-1, 0), kept.along(-1, 1))


def pairs(boxes: Held, *shape: int) -> tuple[Expr, Expr]:
    """The first two and the next two numbers of the last axis, each as a formula over (2, *shape)."""
    view = boxes.view.broadcast((*shape, boxes.shape[-1]))
    planes = view.transpose([len(shape), *range(len(shape))])
    return boxes.seen_as(planes.select(slice(2))).real(), boxes.seen_as(planes.select(slice(2, 4))).real()


def check_boxes(emit: Lowering, boxes: Held, is_sound: Expr, complaint: Complaint) -> None:
    """Fails the run with the first box that is not sound, by a formula over all axes but the last."""
    *shape, _ = boxes.shape
    count = math.prod(shape)
    if not count:
        return
    places = select(is_sound, count, position(tuple(shape), dense_strides(shape)))
    first = emit.reduce("min", places, tuple(shape), range(len(shape))).restride((1,), (0,))
    if first.is_constant and first.array()[0] == count:
        return
    rows = emit.reshape(boxes.view, (count, 4))
    offset = offset_of(load(first).min(count - 1), rows.strides[0], rows)
    corners = (to_real(load(rows.select(slice(1), at), offset), boxes.quantization, (1,)) for at in range(4))
    fault = cause(emit, complaint), *(corner.bitcast(INT32) for corner in corners)
    emit.write(View.new(BOOL, (1,)), node("fail", BOOL, (load(first) < count, *fault)))


def check_corners(emit: Lowering, boxes: Held) -> None:
    x1, y1, x2, y2 = (boxes.seen_as(boxes.view.along(-1, at)).real() for at in range(4))
    check_boxes(emit, boxes, (x1 <= x2) & (y1 <= y2), box_reversed)


def from_pairs(emit: Lowering, low: Expr, high: Expr, *shape: int) -> View:
    """[*shape, 4]. Each coordinate lies in a plane of its own, so that whole vectors are computed."""
    planes = emit.assemble((4, *shape), [((slice(2),), low), ((slice(2, 4),), high)])
    return planes.transpose([*range(1, planes.rank), 0])
