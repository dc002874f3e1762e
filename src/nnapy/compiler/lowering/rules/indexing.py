"""Copies from positions that are data, or a table: gathers, updates and resizing."""

import math
from collections.abc import Callable

import numpy as np

from nnapy.compiler.faults import COMPLAINTS, Complaint
from nnapy.compiler.ir.expr import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    Expr,
    const,
    coordinate,
    extremes,
    load,
    node,
    select,
    table,
)
from nnapy.compiler.ir.quantization import to_real
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.graph import Array, Op, Operand, Shape
from nnapy.ops import indexing, resize
from nnapy.ops.base.complaints import index_outside
from nnapy.ops.base.rounding import are_alike_bytes


def _is_inside(index: Expr, length: int) -> Expr:
    if not length:
        return const(False, bool)
    return (index >= 0) & (index <= min(length - 1, extremes(index.dtype)[1], 2**31 - 1))


def cause(emit: Lowering, complaint: Complaint) -> Expr:
    # A float is an argument of a CPU kernel, so that the checks of different operations can share one.
    return const(emit.operands[0] + 1, FLOAT32).cast(INT32) * len(COMPLAINTS) + COMPLAINTS.index(complaint)


def check(emit: Lowering, indexes: View, length: int, complaint: Complaint = index_outside) -> None:
    """Fails the run with the first index that is out of range. A single element of a step reports it, so
    threads never compete to do so.
    """
    if not indexes.size:
        return
    flat = emit.reshape(indexes, (indexes.size,))
    places = select(_is_inside(load(flat), length), flat.size, coordinate(flat.shape, 0))
    first = emit.reduce("min", places, flat.shape, [0])
    if first.is_constant and first.array()[0] == flat.size:
        return
    index = load(flat.select(slice(1)), offset_of(load(first).min(flat.size - 1), flat.strides[0], flat))
    is_negative = (index < 0).cast(INT32)
    high_bits = (index >> 32).cast(INT32) if index.dtype.itemsize == 8 else -is_negative
    fault = cause(emit, complaint), const(length, INT32), is_negative, index.cast(INT32), high_bits
    emit.write(View.new(BOOL, (1,)), node("fail", BOOL, (load(first) < flat.size, *fault)))


def confined(indexes: View, length: int) -> Expr:
    """The indexes, as int32. One that is out of range reads as 0, until the run stops."""
    return select(_is_inside(load(indexes), length), load(indexes), 0).cast(INT32)


def checked(emit: Lowering, indexes: View, length: int, complaint: Complaint = index_outside) -> Expr:
    check(emit, indexes, length, complaint)
    return confined(indexes, length)


def offset_of(index: Expr, stride: int, view: View) -> Expr:
    return index.cast(INT32 if view.buffer.size < 2**31 else INT64) * stride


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


def _taken(view: View, axis: int, sources: Array) -> Expr:
    """view.take(sources, axis)"""
    first = view.along(axis, int(sources[0])).expand(axis, len(sources))
    moves = sources - sources[0]
    step = int(moves[1]) if len(moves) > 1 else 0
    if np.array_equal(moves, np.arange(len(moves)) * step):
        strides = [
            step * view.strides[axis] if at == axis else stride for at, stride in enumerate(first.strides)
        ]
        return load(first.restride(first.shape, strides))
    return load(first, offset_of(_along(moves.astype(INT32), axis, first.shape), view.strides[axis], view))


def _along(values: Array, axis: int, shape: Shape) -> Expr:
    return table(values.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)


def _bilinear(op: resize.ResizeBilinear, emit: Lowering, out: Operand, x: Held) -> Held:
    """Separably, the width first: it leaves whole rows for the second pass to blend."""
    is_bytes = are_alike_bytes(out, x.declared)

    def blended(image: View, axis: int, length: int) -> View:
        low, high, fraction = op.sources(image.shape[axis], length)
        shape = (*image.shape[:axis], length, *image.shape[axis + 1 :])
        near, far = (
            _taken(image, axis, sources).cast(INT32 if is_bytes else FLOAT32) for sources in (low, high)
        )
        if is_bytes:
            shares = np.rint(fraction * resize.BYTE_WEIGHT).astype(INT32)
            blend = near * _along(resize.BYTE_WEIGHT - shares, axis, shape) + far * _along(
                shares, axis, shape
            )
            # The first pass adds half a step, for the second to round by, and takes away the zero point.
            return emit.map(blend + (resize.BYTE_WEIGHT * (0.5 - x.zero) if axis == 2 else 0), shape)
        weight, rest = (_along(share.astype(FLOAT32), axis, shape) for share in (fraction, 1 - fraction))
        # Integers have no infinities, so that the cheaper form is safe for them.
        blend = (far - near) * weight + near if x.quantization else near * rest + far * weight
        return emit.map(near if x.quantization and not fraction.any() else blend, shape)

    def finished(wide: View) -> Held:
        image = blended(wide, 1, out.dims[1])
        if is_bytes:
            return emit.store_steps(load(image) >> int(math.log2(resize.BYTE_WEIGHT**2)), image.shape, out)
        return emit.store(to_real(load(image), x.quantization, image.shape), image.shape, out)

    def by_planes() -> Held:
        planes = finished(emit.copy(wide.transpose((0, 1, 3, 2))))
        return planes.seen_as(planes.view.transpose((0, 1, 3, 2)))

    wide = blended(x.view, 2, out.dims[2])
    return finished(wide)._replace(by_planes=by_planes if out.dims[1] >= 4 * x.shape[1] else None)


def _nearest(op: resize.ResizeNearestNeighbor, emit: Lowering, out: Operand, x: Held) -> Held:
    image = x.view
    for axis in (2, 1):
        sources = op.sources(image.shape[axis], out.dims[axis])
        image = emit.map(
            _taken(image, axis, sources), (*image.shape[:axis], len(sources), *image.shape[axis + 1 :])
        )
    return emit.converted(x.seen_as(image), out)


RULES: Rules = {
    indexing.Gather: _gather,
    indexing.EmbeddingLookup: _embed,
    indexing.GatherNd: _gather_nd,
    indexing.OneHot: _one_hot,
    indexing.DynamicUpdateSlice: _update,
    resize.ResizeBilinear: _bilinear,
    resize.ResizeNearestNeighbor: _nearest,
}
