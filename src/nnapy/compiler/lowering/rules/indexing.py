"""Copies from positions that are data: gathers and updates."""

from collections.abc import Callable

from nnapy.compiler.ir.expr import (
    FLOAT32,
    INT32,
    INT64,
    Expr,
    const,
    coordinate,
    load,
    select,
)
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.compiler.lowering.rules.checking import check, confined, offset_of
from nnapy.graph import Op, Operand, Shape
from nnapy.ops import indexing


def _pick(emit: Lowering, out: Operand, x: Held, shape: Shape, pick: Callable[[View], Expr]) -> Held:
    """`pick` reads any view that has the shape of `x`, as a formula over `shape`."""
    if not x.view.size:
        return Held.of(emit.map(const(0, out.dtype), shape), out)
    if not x.quantization or x.quantization.axis is None:
        return emit.converted(x.seen_as(emit.map(pick(x.view), shape)), out)
    parameters = (View.constant(values.astype(FLOAT32)) for values in x.quantization.broadcast(x.view.rank))
    scales, zeros = (pick(view.broadcast(x.shape)) for view in parameters)
    return emit.store((pick(x.view).cast(FLOAT32) - zeros) * scales, shape, out)


def _gather_along(emit: Lowering, out: Operand, x: Held, indexes: View, axis: int, batch: int) -> Held:
    indexes = emit.map(confined(indexes, x.shape[axis]), indexes.shape)
    picked = indexes.shape[batch:]
    spread = indexes.expand(indexes.rank, *x.shape[axis + 1 :]).expand(batch, *x.shape[batch:axis])

    def pick(view: View) -> Expr:
        return load(
            view.along(axis, 0).expand(axis, *picked), offset_of(load(spread), view.strides[axis], view)
        )

    return _pick(emit, out, x, spread.shape, pick)


def _gather(op: indexing.Gather, emit: Lowering, out: Operand, x: Held, indexes: Held) -> Held:
    axis, batch = op.axes(x.declared, indexes.declared)
    if not op.is_in_range:
        check(emit, indexes.view, x.shape[axis])
    return _gather_along(emit, out, x, indexes.view, axis, batch)


def _embed(op: Op, emit: Lowering, out: Operand, indexes: Held, rows: Held) -> Held:
    check(emit, indexes.view, rows.shape[0])
    return _gather_along(emit, out, rows, indexes.view, axis=0, batch=0)


def _gather_nd(op: Op, emit: Lowering, out: Operand, x: Held, indexes: Held) -> Held:
    *leading, depth = indexes.shape
    coordinates = []
    for axis in range(depth):
        check(emit, indexes.view.along(-1, axis), x.shape[axis])
        coordinates.append(confined(indexes.view.along(-1, axis), x.shape[axis]))

    def pick(view: View) -> Expr:
        offset = offset_of(const(0, INT32), 1, view)
        for index, stride in zip(coordinates, view.strides, strict=False):
            offset = offset_of(index, stride, view) + offset
        offsets = emit.map(offset, tuple(leading)).expand(len(leading), *view.shape[depth:])
        return load(view.select(*[0] * depth).expand(0, *leading), load(offsets))

    return _pick(emit, out, x, out.dims, pick)


def _one_hot(op: indexing.OneHot, emit: Lowering, out: Operand, indexes: Held, *values: Held) -> Held:
    axis = op.axis % out.rank
    on, off = emit.alike(values, out)
    is_hot = (
        load(indexes.view.expand(axis, op.depth)).cast(INT64).equals(coordinate(out.dims, axis).cast(INT64))
    )
    choices = (load(value.view.restride(out.dims, (0,) * out.rank)) for value in (on, off))
    return on.seen_as(emit.map(select(is_hot, *choices), out.dims))


def _update(op: Op, emit: Lowering, out: Operand, x: Held, update: Held, start: Held) -> Held:
    x, update = emit.alike([x, update], out)
    if not update.view.size:
        return x
    nowhere = (0,) * out.rank
    is_inside, offset = const(True, bool), offset_of(const(0, INT32), 1, update.view)
    whole = [
        stride * (part == length)
        for part, length, stride in zip(update.shape, x.shape, update.view.strides, strict=True)
    ]
    for axis, (part, length) in enumerate(zip(update.shape, x.shape, strict=True)):
        if part < length:
            first = (
                load(start.view.select(axis).restride(x.shape, nowhere)).cast(INT64).clamp(0, length - part)
            )
            index = coordinate(x.shape, axis) - first.cast(INT32)
            is_inside = is_inside & (index >= 0) & (index < part)
            offset = offset_of(index.clamp(0, part - 1), update.view.strides[axis], update.view) + offset
    updated = load(update.view.restride(x.shape, whole), offset)
    return x.seen_as(emit.map(select(is_inside, updated, load(x.view)), x.shape))


RULES: Rules = {
    indexing.Gather: _gather,
    indexing.EmbeddingLookup: _embed,
    indexing.GatherNd: _gather_nd,
    indexing.OneHot: _one_hot,
    indexing.DynamicUpdateSlice: _update,
}
