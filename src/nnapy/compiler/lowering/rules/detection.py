"""Non-maximum suppression, and the last stage of single-shot detectors."""

import math
from typing import NamedTuple

import numpy as np

from nnapy.compiler.ir.expr import FLOAT32, FLOAT64, Expr, accumulator, apply, coordinate, load, select, table
from nnapy.compiler.ir.procedures import Suppression, score_of
from nnapy.compiler.ir.view import View
from nnapy.compiler.lowering.held import Held, Lowering, Rules
from nnapy.compiler.lowering.rules.boxes import Kept, candidates, from_pairs, hard, pairs, suppressed
from nnapy.compiler.lowering.rules.ordering import FIRST, LAST, counted, ordered, ranked, taken
from nnapy.compiler.lowering.rules.reduction import reduced
from nnapy.graph import Operand
from nnapy.graph.size import smaller
from nnapy.ops.base.boxes import just_above, just_below
from nnapy.ops.detection.postprocess import DetectionPostprocessing, Postprocess, TfliteDetectionPostprocess
from nnapy.ops.searching import NonMaxSuppression


def _suppress(
    op: NonMaxSuppression, emit: Lowering, outs: list[Operand], corners: Held, scores: Held
) -> list[Held]:
    first, second = pairs(corners, *scores.shape)
    boxes = from_pairs(emit, first.min(second), first.max(second), *scores.shape)
    method = hard(op.limit, just_below(op.iou_threshold))
    if op.sigma:
        overlap = select(accumulator(FLOAT32).equals(accumulator(FLOAT32)), accumulator(FLOAT32), 0)
        decay = select(
            overlap < op.iou_threshold, apply("exp", overlap * overlap * (-0.5 / op.sigma)), math.nan
        )
        ceiling = 0.0 if op.score_threshold < 0 else None
        method = Suppression(op.limit, decay, just_above(op.score_threshold), ceiling)
    keys = emit.map(candidates(scores.real(), scores.real() > op.score_threshold), scores.shape)
    kept = suppressed(emit, method, keys, boxes, op.limit)
    results = load(kept.positions), score_of(load(kept.keys)), load(counted(emit, kept.is_used, (op.limit,)))
    return [emit.store(result, out.dims, out) for result, out in zip(results, outs, strict=True)]


class Detections(NamedTuple):
    """Each is [batch, detections, labels], and the boxes have a last axis too. What is unused is zero."""

    boxes: View
    scores: View
    classes: View
    # Of the detections of each image.
    counts: View


def _decoded(op: Postprocess, emit: Lowering, encodings: Held, anchors: Held) -> View:
    """Every box, since vectors decode them all in less time than it takes to rank them.

    LiteRT does this in double precision.
    """
    shape = (2, *encodings.shape[:2])
    (shifts, growths), (centres, sides) = pairs(encodings, *shape[1:]), pairs(anchors, *shape[1:])
    shift_unit, growth_unit = (
        table(unit, shape) for unit in 1 / np.array(op.scales, FLOAT64).reshape(2, 2, 1, 1)
    )
    centres, sides = (load(emit.map(prior, shape)).cast(FLOAT64) for prior in (centres, sides))
    centres = shifts.cast(FLOAT64) * shift_unit * sides + centres
    halves = apply("exp", growths.cast(FLOAT64) * growth_unit) * 0.5 * sides
    centres, halves = (load(emit.map(wide.cast(FLOAT32), shape)) for wide in (centres, halves))
    return from_pairs(emit, centres - halves, centres + halves, *shape[1:])


def _admitted(op: Postprocess, score: Expr) -> Expr:
    return candidates(score, score >= op.least_score)


def _by_anchor(op: Postprocess, emit: Lowering, scores: Held, boxes: View) -> tuple[Kept, View, View]:
    """The anchors that are kept, and the best scores and classes of each."""
    if scores.quantization:
        keys = emit.map(_admitted(op, reduced(emit, "max", scores, [2])), (*scores.shape[:2], 1))
    else:
        keys = emit.reduce("max", _admitted(op, scores.real()), scores.shape, [2])
    kept = suppressed(
        emit, hard(op.max_detections, op.most_overlap), keys.along(2, 0), boxes, op.max_detections
    )
    rows = scores.seen_as(taken(emit, scores.view, kept.positions))
    real = emit.map(rows.real(), rows.shape)
    class_keys = ordered(load(real), FIRST if op.max_classes_per_detection == 1 else LAST)
    classes = ranked(emit, class_keys, real.shape, smaller(op.max_classes_per_detection, real.shape[2]))
    return kept, taken(emit, real, classes), classes


def _by_class(op: Postprocess, emit: Lowering, scores: Held, boxes: View) -> tuple[Kept, View, View]:
    """Each class is suppressed alone, and the survivors of all are ranked."""
    scores = scores.seen_as(scores.view.transpose((0, 2, 1)))
    batch, classes, _ = scores.shape
    limit, keys = smaller(op.detections_per_class, op.max_detections), _admitted(op, scores.real())
    each = suppressed(
        emit, hard(limit, op.most_overlap), emit.map(keys, scores.shape), boxes.expand(1, 1), limit
    )
    shape = (batch, classes * limit)
    labels = emit.map(coordinate(each.keys.shape, 1), each.keys.shape)
    positions, all_keys, labels = (emit.reshape(view, shape) for view in (*each, labels))
    best = ranked(emit, load(all_keys), shape, smaller(op.max_detections, shape[1]))
    kept = Kept(taken(emit, positions, best), taken(emit, all_keys, best))
    return (
        kept,
        emit.map(score_of(load(kept.keys)), best.shape).expand(2, 1),
        taken(emit, labels, best).expand(2, 1),
    )


def _detections(
    op: Postprocess,
    emit: Lowering,
    scores: Held,
    encodings: Held,
    anchors: Held,
    first_class: int,
    first_label: int,
) -> Detections:
    boxes = _decoded(op, emit, encodings, anchors)
    scores = scores.seen_as(scores.view.along(2, slice(first_class, None)))
    kept, best, classes = (_by_class if op.regular_nms else _by_anchor)(op, emit, scores, boxes)

    def cleared(view: View, added: int = 0) -> View:
        is_used = kept.is_used.with_views(lambda keys: keys.expand(2, *view.shape[2:]))
        return emit.map(select(is_used, load(view) + added, 0), view.shape)

    return Detections(
        cleared(taken(emit, boxes, kept.positions).expand(2, best.shape[2])),
        cleared(best),
        cleared(classes, first_label),
        counted(emit, kept.is_used, kept.keys.shape),
    )


def _listed(emit: Lowering, view: View, labels: int, out: Operand) -> Held:
    """With room for `labels` in each detection, and as many rows as the output."""
    batch, detections, own, *rest = view.shape
    untouched = [(0, 0)] * len(rest)
    view = emit.pad(view, [(0, 0), (0, 0), (0, labels - own), *untouched], 0)
    view = emit.reshape(view, (batch, detections * labels, *rest))
    view = emit.pad(view, [(0, 0), (0, out.dims[1] - view.shape[1]), *untouched], 0)
    return emit.store(load(view), view.shape, out)


def _nnapi(op: DetectionPostprocessing, emit: Lowering, outs: list[Operand], *inputs: Held) -> list[Held]:
    scores, encodings, anchors = inputs
    found = _detections(op, emit, scores, encodings, anchors, 1, int(op.background_in_label))
    labels, views = found.scores.shape[2], (found.scores, found.boxes, found.classes)
    listed = [_listed(emit, view, labels, out) for view, out in zip(views, outs, strict=False)]
    return [*listed, emit.store(load(found.counts) * labels, found.counts.shape, outs[3])]


def _tflite(op: TfliteDetectionPostprocess, emit: Lowering, outs: list[Operand], *inputs: Held) -> list[Held]:
    encodings, scores, anchors = inputs
    found = _detections(op, emit, scores, encodings, anchors, scores.shape[2] - op.num_classes, 0)
    labels, views = (
        1 if op.regular_nms else op.max_classes_per_detection,
        (found.boxes, found.classes, found.scores),
    )
    listed = [_listed(emit, view, labels, out) for view, out in zip(views, outs, strict=False)]
    return [*listed, emit.store(load(found.counts), found.counts.shape, outs[3])]


RULES: Rules = {
    NonMaxSuppression: _suppress,
    DetectionPostprocessing: _nnapi,
    TfliteDetectionPostprocess: _tflite,
}
