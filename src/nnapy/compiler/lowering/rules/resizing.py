"""Resizing, one axis at a time. Where each output comes from is a table, which a run fills if need be."""

import math

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, FLOAT64, INT32, Expr, apply, const, coordinate, load
from nnapy.compiler.ir.quantization import to_real
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.compiler.lowering.rules.checking import offset_of
from nnapy.graph import Operand, Shape
from nnapy.graph.size import smaller, typical
from nnapy.ops import resize
from nnapy.ops.base.rounding import are_alike_bytes


def _step(op: resize.Resize, source: int, length: int) -> Expr:
    corners = op.align_corners * smaller(length - 1, 1)
    return const(source - corners, FLOAT32) / const(length - corners, FLOAT32)


def _along(emit: Lowering, formula: Expr, axis: int, shape: Shape) -> Expr:
    """A formula over the one `axis` of `shape`."""
    own = (shape[axis], *[1] * (len(shape) - axis - 1))
    return emit.tabled(formula.with_views(lambda view: view.expand(1, *own[1:])), own, shape)


def _taken(emit: Lowering, view: View, axis: int, sources: Expr, shape: Shape) -> Expr:
    """view.take(sources, axis)"""
    table = emit.map(sources.cast(INT32), shape[axis : axis + 1])
    if table.is_constant and not table.is_open and len(set(moves := np.diff(table.array()).tolist())) < 2:
        strides = [
            stride * sum(moves[:1]) if at == axis else stride for at, stride in enumerate(view.strides)
        ]
        return load(view.restride(shape, strides, int(table.array()[0]) * view.strides[axis]))
    offsets = offset_of(_along(emit, load(table), axis, shape), view.strides[axis], view)
    return load(view.along(axis, 0).expand(axis, shape[axis]), offsets)


def _bilinear(op: resize.ResizeBilinear, emit: Lowering, out: Operand, x: Held) -> Held:
    """The width first: it leaves whole rows for the second pass to blend."""
    is_bytes = are_alike_bytes(out, x.declared)

    def blended(image: View, axis: int, length: int) -> View:
        shape, last = (*image.shape[:axis], length, *image.shape[axis + 1 :]), image.shape[axis] - 1
        step = _step(op, image.shape[axis], length)
        # By way of float64, so that the product is rounded before the sum.
        place = (coordinate((length,), 0).cast(FLOAT64) * step.cast(FLOAT64)).cast(FLOAT32)
        place = (place + (step * 0.5 - 0.5) if op.half_pixel_centers else place).clamp(0, last)
        fraction = emit.map(place - apply("floor", place), (length,))
        near, far = (
            _taken(emit, image, axis, apply(way, place).cast(INT32).min(last), shape)
            for way in ("floor", "ceil")
        )
        if is_bytes:
            shares = apply("rint", load(fraction) * resize.BYTE_WEIGHT).cast(INT32)
            weight, rest = (_along(emit, each, axis, shape) for each in (shares, resize.BYTE_WEIGHT - shares))
            blend = near.cast(INT32) * rest + far.cast(INT32) * weight
            # The first pass adds half a step, for the second to round by, and takes away the zero point.
            return emit.map(blend + (resize.BYTE_WEIGHT * (0.5 - x.zero) if axis == 2 else 0), shape)
        near, far = near.cast(FLOAT32), far.cast(FLOAT32)
        weight, rest = (_along(emit, share, axis, shape) for share in (load(fraction), 1 - load(fraction)))
        if not x.quantization:
            return emit.map(near * rest + far * weight, shape)
        # Integers have no infinities, so that the cheaper form is safe for them.
        return emit.map(near if weight is const(0, FLOAT32) else (far - near) * weight + near, shape)

    def finished(wide: View) -> Held:
        image = blended(wide, 1, out.dims[1])
        if is_bytes:
            return emit.store_steps(load(image) >> int(math.log2(resize.BYTE_WEIGHT**2)), image.shape, out)
        return emit.store(to_real(load(image), x.quantization, image.shape), image.shape, out)

    def by_planes() -> Held:
        planes = finished(emit.copy(wide.transpose((0, 1, 3, 2))))
        return planes.seen_as(planes.view.transpose((0, 1, 3, 2)))

    wide = blended(x.view, 2, out.dims[2])
    is_enlarged = typical(out.dims[1]) >= 4 * typical(x.shape[1])
    return finished(wide)._replace(by_planes=by_planes if is_enlarged else None)


def _nearest(op: resize.ResizeNearestNeighbor, emit: Lowering, out: Operand, x: Held) -> Held:
    image = x.view
    for axis in (2, 1):
        source, length = image.shape[axis], out.dims[axis]
        place = (coordinate((length,), 0).cast(FLOAT32) + 0.5 * op.half_pixel_centers) * _step(
            op, source, length
        )
        nearest = apply("floor", place.cast(FLOAT64) + 0.5 * op.align_corners).cast(INT32).min(source - 1)
        shape = (*image.shape[:axis], length, *image.shape[axis + 1 :])
        image = emit.map(_taken(emit, image, axis, nearest, shape), shape)
    return emit.converted(x.seen_as(image), out)


RULES: Rules = {resize.ResizeBilinear: _bilinear, resize.ResizeNearestNeighbor: _nearest}
