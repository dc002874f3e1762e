"""The box operations of two-stage detectors."""

import math

import numpy as np

from nnapy.compiler.ir.expr import (
    FLOAT32,
    INT32,
    INT64,
    Expr,
    accumulator,
    apply,
    const,
    coordinate,
    load,
    select,
)
from nnapy.compiler.ir.procedures import ABSENT, Suppression, score_of
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.compiler.lowering.rules.boxes import candidates, from_pairs, hard, pairs, suppressed
from nnapy.compiler.lowering.rules.checking import check_corners, checked
from nnapy.compiler.lowering.rules.ordering import (
    LAST,
    changes,
    counted,
    ordered,
    ranked,
    run_starts,
    running,
    taken,
)
from nnapy.graph import Op, Operand, Shape
from nnapy.ops.base.boxes import just_below
from nnapy.ops.base.complaints import batch_outside
from nnapy.ops.detection.proposals import AxisAlignedBboxTransform, BoxWithNmsLimit, GenerateProposals

LEAST_KEY = int(np.iinfo(INT64).min)
NO_LIMIT = 2**31 - 1


def _far_corner(image_sizes: Held, shape: Shape) -> Expr:
    """The width and height of the image of each first index, over (2, *shape)."""
    planes = image_sizes.view.transpose((1, 0)).select(slice(None, None, -1))
    return image_sizes.seen_as(planes.expand(2, *shape[1:])).real()


def _moved(emit: Lowering, boxes: Held, deltas: Held, image_sizes: Held) -> View:
    shape = deltas.shape[:-1]
    check_corners(emit, boxes)
    (low, high), (shifts, growths) = pairs(boxes, *shape), pairs(deltas, *shape)
    sides, far = high - low, _far_corner(image_sizes, shape)
    centres = load(emit.map((low + high) * 0.5 + shifts * sides, (2, *shape)))
    halves = load(emit.map(apply("exp", growths) * sides * 0.5, (2, *shape)))
    return from_pairs(emit, (centres - halves).clamp(0, far), (centres + halves).clamp(0, far), *shape)


def _transform(op: Op, emit: Lowering, out: Operand, *inputs: Held) -> Held:
    boxes, deltas, batches, sizes = inputs
    images = emit.map(checked(emit, batches.view, sizes.shape[0], batch_outside), batches.shape)
    moved = _moved(
        emit,
        boxes.seen_as(boxes.view.expand(1, 1)),
        deltas.seen_as(deltas.view.regroup(1, 2, (deltas.shape[1] // 4, 4))),
        sizes.seen_as(taken(emit, sizes.view, images)),
    )
    return emit.store(load(moved), moved.shape, out)


def _suppression(op: BoxWithNmsLimit) -> Suppression:
    overlap, ceiling = accumulator(FLOAT32), 0.0 if op.score_threshold < 0 else None
    if op.kernel == "gaussian":
        decay, ceiling = apply("exp", -overlap * overlap / op.sigma), ceiling if op.sigma > 0 else math.inf
    else:
        decay = select(
            overlap < op.iou_threshold, 1, 1 - overlap if op.kernel == "linear" else const(0, FLOAT32)
        )
    limit = NO_LIMIT if op.max_detections < 0 else op.max_detections
    return Suppression(limit, decay, op.nms_score_threshold, ceiling)


def _limited(op: BoxWithNmsLimit, emit: Lowering, outs: list[Operand], *inputs: Held) -> list[Held]:
    scores, boxes, batches = inputs
    (count, classes), method = scores.shape, _suppression(op)
    by_class = boxes.seen_as(boxes.view.regroup(1, 2, (classes, 4)).transpose((1, 0, 2)))
    check_corners(emit, by_class.seen_as(by_class.view.select(0)))
    score = scores.seen_as(scores.view.transpose((1, 0)).select(slice(1, None))).real()
    keys = emit.map(candidates(score, score > op.score_threshold), (classes - 1, count))
    corners = emit.map(by_class.real(), by_class.shape).select(slice(1, None))
    kept = suppressed(emit, method, keys, corners, count, batches.view)

    # The survivors of all classes as one list, which is ranked within each image to apply the limit.
    shape = (keys.size,)
    labels = emit.map(coordinate(keys.shape, 0) + 1, keys.shape)
    rows, keys, labels, corners = (
        emit.reshape(view, (*shape, *view.shape[2:]))
        for view in (*kept, labels, taken(emit, corners, kept.positions))
    )
    images = taken(emit, running(emit, "add", changes(emit, batches.view).cast(INT32), count), rows)
    by_score = load(keys).cast(INT64) - (load(images).cast(INT64) << 32)
    order = ranked(emit, select(load(keys).equals(ABSENT), LEAST_KEY, by_score), shape, *shape)
    ranked_keys, ranked_labels, images = (taken(emit, view, order) for view in (keys, labels, images))
    places = coordinate(shape, 0) - load(run_starts(emit, images))
    is_kept = load(ranked_keys).differs(ABSENT) & (places < method.limit)
    by_label = -(load(images).cast(INT64) << 32) - load(ranked_labels).cast(INT64)
    order = taken(emit, order, ranked(emit, select(is_kept, by_label, LEAST_KEY), shape, *shape))
    results = (
        score_of(load(taken(emit, keys, order))),
        *(load(taken(emit, view, order)) for view in (corners, labels, taken(emit, batches.view, rows))),
        load(counted(emit, is_kept, shape)),
    )
    return [emit.store(result, out.dims, out) for result, out in zip(results, outs, strict=True)]


def _placed(op: GenerateProposals, emit: Lowering, anchors: Held, height: int, width: int) -> View:
    """Every anchor at every step of the feature map."""
    shape = (height, width, *anchors.shape)
    y, x = (coordinate(shape, axis).cast(FLOAT32) * op.stride[axis] for axis in (0, 1))
    placed = select((coordinate(shape, 3) & 1).equals(0), x, y) + anchors.real(shape)
    return emit.reshape(emit.map(placed, shape), (math.prod(shape[:3]), 4))


def _generate(op: GenerateProposals, emit: Lowering, outs: list[Operand], *inputs: Held) -> list[Held]:
    scores, deltas, anchors, sizes = inputs
    order = (0, 2, 3, 1) if op.layout == "NCHW" else (0, 1, 2, 3)
    batch, height, width, _ = scores.view.transpose(order).shape
    placed = _placed(op, emit, anchors, height, width).expand(0, batch)
    scores = scores.seen_as(emit.reshape(scores.view.transpose(order), placed.shape[:2]))
    entering, leaving = op.counts(placed.shape[1])
    best = ranked(emit, ordered(scores.real(), LAST), scores.shape, entering)
    deltas = deltas.seen_as(taken(emit, emit.reshape(deltas.view.transpose(order), placed.shape), best))
    boxes = _moved(emit, Held(taken(emit, placed, best), None, anchors.declared), deltas, sizes)

    low, high = pairs(Held(boxes, None, anchors.declared), *best.shape)
    is_usable = (high - low > op.min_size) & (low + (high - low) * 0.5 < _far_corner(sizes, best.shape))
    usable = emit.reduce("and", is_usable, (2, *best.shape), [0]).select(0)
    # They are ranked already, and the first of equal keys wins.
    keys = emit.map(candidates(const(1, FLOAT32), load(usable)), best.shape)
    kept = suppressed(emit, hard(leaving, just_below(op.iou_threshold)), keys, boxes, leaving)

    shape = (batch * leaving,)
    used = emit.reshape(emit.map(kept.is_used, kept.keys.shape), shape)
    together = ranked(emit, select(load(used), const(0, INT32), ABSENT), shape, *shape)
    kept_scores = scores.seen_as(taken(emit, scores.view, taken(emit, best, kept.positions)))
    lists = (
        emit.map(kept_scores.real(), kept.keys.shape),
        taken(emit, boxes, kept.positions),
        emit.map(coordinate(kept.keys.shape, 0), kept.keys.shape),
    )
    results = (
        *(taken(emit, emit.reshape(view, (*shape, *view.shape[2:])), together) for view in lists),
        counted(emit, load(used), shape),
    )
    return [emit.store(load(result), out.dims, out) for result, out in zip(results, outs, strict=True)]


RULES: Rules = {AxisAlignedBboxTransform: _transform, BoxWithNmsLimit: _limited, GenerateProposals: _generate}
