"""What the rules of detectors share. A box is its low corner and then its high corner."""

import math
from typing import NamedTuple

from nnapy.compiler.ir.expr import (
    FLOAT32,
    INT32,
    Expr,
    accumulator,
    const,
    load,
    select,
)
from nnapy.compiler.ir.procedures import ABSENT, Suppression, key_of
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering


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


def from_pairs(emit: Lowering, low: Expr, high: Expr, *shape: int) -> View:
    """[*shape, 4]. Each coordinate lies in a plane of its own, so that whole vectors are computed."""
    planes = emit.assemble((4, *shape), [((slice(2),), low), ((slice(2, 4),), high)])
    return planes.transpose([*range(1, planes.rank), 0])
