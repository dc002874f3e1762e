"""Features and keypoints of regions of interest."""

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, FLOAT64, INT32, Expr, apply, const, coordinate, load, select
from nnapy.compiler.ir.procedures import Pooling, Taps
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.compiler.lowering.rules import reduction
from nnapy.compiler.lowering.rules.boxes import pairs
from nnapy.compiler.lowering.rules.checking import check_boxes, check_corners, checked, offset_of
from nnapy.compiler.lowering.rules.movement import joined
from nnapy.graph import Operand, Shape
from nnapy.graph.operand import ceil_div
from nnapy.ops.base.complaints import batch_outside, box_outside
from nnapy.ops.detection.regions import MOST_REFINEMENT, HeatmapMaxKeypoint, RegionPool, RoiAlign, RoiPooling
from nnapy.ops.reduction import ArgMax


def _ends(op: RegionPool, boxes: Held, axis: int, shape: Shape) -> tuple[Expr, Expr]:
    """Where each box starts and stops along the height (0) or width (1) of the feature map."""
    low, high = (boxes.seen_as(boxes.view.along(1, at - axis).expand(1, *shape[1:])).real() for at in (1, 3))
    factor = float(1 / np.float32(op.stride[axis]))
    return low * factor, high * factor


def _is_within(start: Expr, stop: Expr, length: int) -> Expr:
    return (start >= 0) & (start <= stop) & (stop <= const(length, INT32).cast(FLOAT32))


def _span(op: RegionPool, boxes: Held, axis: int, length: int, shape: Shape) -> tuple[Expr, Expr]:
    """The ends, or zeros for a bad box, until the run stops."""
    start, stop = _ends(op, boxes, axis, shape)
    return select(_is_within(start, stop, length), start, 0), select(_is_within(start, stop, length), stop, 0)


def _per_cell(extent: Expr, cells: int) -> Expr:
    """Correctly rounded, which a GPU's float32 quotient is not. The number of taps depends on it."""
    return (extent.cast(FLOAT64) / cells).cast(FLOAT32)


def _samples(op: RoiAlign, boxes: Held, axis: int, length: int) -> tuple[Expr, Expr, Expr, Shape]:
    """For each box, cell and tap: how many the cell uses, a line of the feature map, and its weight."""
    cells = op.size[axis]
    shape = (boxes.shape[0], cells, 2 * (op.sampling[axis] or ceil_div(length, cells)))
    start, stop = _span(op, boxes, axis, length, shape)
    step = _per_cell((stop - start).max(1), cells)
    count = const(op.sampling[axis], FLOAT32) if op.sampling[axis] else apply("ceil", step)
    sample, is_far = (coordinate(shape, 2) >> 1).cast(FLOAT32), coordinate(shape, 2) & 1
    point = start + step * coordinate(shape, 1).cast(FLOAT32) + (sample + 0.5) * (step / count)
    point = point.min(length - 1)
    fraction = point - apply("floor", point)
    weight = select(is_far.equals(0), 1 - fraction, fraction) / count
    return count.cast(INT32) * 2, (point.cast(INT32) + is_far).min(length - 1), weight, shape


def _windows(op: RegionPool, boxes: Held, axis: int, length: int) -> tuple[Expr, Expr, Expr, Shape]:
    cells = op.size[axis]
    shape = (boxes.shape[0], cells, ceil_div(length + 1, cells) + 2)
    first, last = (apply("floor", end + 0.5) for end in _span(op, boxes, axis, length, shape))
    step, cell = _per_cell(last - first + 1, cells), coordinate(shape, 1).cast(FLOAT32)
    # `abs` keeps each product apart from its sum. Fused, they could land on the other side of an integer.
    low = apply("floor", abs(step * cell) + first).cast(INT32)
    high = apply("ceil", abs(step * (cell + 1)) + first).cast(INT32).min(length)
    return high - low, (low + coordinate(shape, 2)).min(length - 1), const(1, FLOAT32), shape


def _pool(op: RegionPool, emit: Lowering, out: Operand, x: Held, boxes: Held, batches: Held) -> Held:
    features = emit.dense(emit.map(x.real(), x.shape))
    (batch, height, width, depth), strides = features.shape, features.strides
    images = emit.map(checked(emit, batches.view, batch, batch_outside), batches.shape)
    check_corners(emit, boxes)
    fits = [_is_within(*_ends(op, boxes, axis, batches.shape), n) for axis, n in enumerate((height, width))]
    check_boxes(emit, boxes, fits[0] & fits[1], box_outside)

    def taps(axis: int, length: int) -> Taps:
        count, line, weight, shape = (
            _samples(op, boxes, axis, length)
            if isinstance(op, RoiAlign)
            else _windows(op, boxes, axis, length)
        )
        offset = offset_of(line, strides[1 + axis], features)
        if axis == 0:
            offset += offset_of(load(images.expand(1, *shape[1:])), strides[0], features)
        counts = count.min(shape[2]).with_views(lambda view: view.along(2, 0))
        return Taps(emit.map(counts, shape[:2]), emit.map(offset, shape), emit.map(weight, shape))

    rows, columns, shape = taps(0, height), taps(1, width), (*out.dims[:3], depth)
    method, flat = (
        Pooling("add" if isinstance(op, RoiAlign) else "max"),
        emit.reshape(features, (features.size,)),
    )
    pooled = load(emit.procedure(method, FLOAT32, shape, flat.expand(0, shape[0]), *rows, *columns))
    if isinstance(op, RoiPooling):
        down, across = rows.counts.expand(2, *shape[2:]), columns.counts.expand(1, shape[1]).expand(3, depth)
        pooled = select(load(down).min(load(across)) > 0, pooled, 0)
    return emit.store(pooled, shape, out)


def _peak(emit: Lowering, grid: list[list[Expr]], shape: Shape, tolerance: float) -> tuple[Expr, Expr, Expr]:
    """One Newton step from the centre of a 3×3 grid: the shifts in x and y, and the value there."""
    centre = grid[1][1]
    derivatives = (
        (grid[1][2] - grid[1][0]) * 0.5,
        (grid[2][1] - grid[0][1]) * 0.5,
        grid[1][0] - 2 * centre + grid[1][2],
        grid[0][1] - 2 * centre + grid[2][1],
        (grid[2][2] - grid[2][0] - grid[0][2] + grid[0][0]) * 0.25,
    )
    gx, gy, hxx, hyy, hxy = (load(emit.map(each, shape)) for each in derivatives)
    determinant = hxx * hyy - hxy * hxy
    is_flat = abs(determinant) < tolerance + tolerance * hxx * hyy
    dx, dy = (select(is_flat, 0, top / determinant) for top in (hxy * gy - hyy * gx, hxy * gx - hxx * gy))
    shrink = MOST_REFINEMENT / abs(dx).max(abs(dy)).max(MOST_REFINEMENT)
    dx, dy = load(emit.map(dx * shrink, shape)), load(emit.map(dy * shrink, shape))
    return (
        dx,
        dy,
        centre + gx * dx + gy * dy + ((hxx * dx + hxy * dy) * dx + (hxy * dx + hyy * dy) * dy) * 0.5,
    )


def _keypoints(
    op: HeatmapMaxKeypoint, emit: Lowering, outs: list[Operand], maps: Held, boxes: Held
) -> list[Held]:
    view = maps.view.transpose((0, 2, 3, 1)) if op.layout == "NCHW" else maps.view
    (count, side, _, keypoints), shape = view.shape, outs[0].dims
    check_corners(emit, boxes)
    cells = maps.seen_as(emit.reshape(view, (count, side * side, keypoints)))
    best = reduction.arg_extreme(ArgMax(axis=1), emit, Operand(INT32, shape), cells).view.along(1, 0)
    y, x = (load(emit.map(apply(each, load(best), side), shape)) for each in ("div", "rem"))

    def neighbour(down: int, across: int) -> Expr:
        # Beyond an edge lies the mirror image.
        edge = const(side - 1, INT32)
        row, column = (edge - abs(edge - abs(index)) for index in (y + (down - 1), x + (across - 1)))
        offset = offset_of(row, view.strides[1], view) + offset_of(column, view.strides[2], view)
        return maps.seen_as(emit.map(load(view.select(slice(None), 0, 0), offset), shape)).real()

    grid = [[neighbour(down, across) for across in range(3)] for down in range(3)]
    dx, dy, scores = _peak(emit, grid, shape, op.tolerance(maps.declared))
    centres = (emit.map((at.cast(FLOAT32) + shift + 0.5) / side, shape) for at, shift in ((x, dx), (y, dy)))
    relative = joined(emit, [centre.expand(0, 1) for centre in centres], 0)
    low, high = pairs(boxes.seen_as(boxes.view.expand(1, 1)), *shape)
    points = emit.map(load(relative) * (high - low) + low, relative.shape).transpose((1, 2, 0))
    return [emit.store(scores, shape, outs[0]), emit.store(load(points), points.shape, outs[1])]


RULES: Rules = {RoiAlign: _pool, RoiPooling: _pool, HeatmapMaxKeypoint: _keypoints}
