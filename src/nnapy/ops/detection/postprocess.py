"""The last stage of a single-shot detector: decodes boxes and keeps the best that do not overlap.

Of thousands of anchors only a few are kept, so the search starts from a shortlist that is found on
the stored scores, and decodes only the boxes that it reaches.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from nnapy.graph import Array, BadData, DType, Inputs, Op, Operand, Quantization, Shape
from nnapy.ops.base.boxes import descending, floats, just_above, just_below, suppress
from nnapy.ops.base.checks import check_positive, fixed_count, given
from nnapy.ops.base.function import stored_in
from nnapy.ops.base.sizes import Elements, Sizes
from nnapy.ops.nnapi.signature import BOOL, FLOAT_OF_T, FLOATS, I32, Attribute, Data, Signature, since

# The anchors are dealt into this many piles to estimate the highest scores.
PILES = 128
# The first shortlist holds at least this many anchors for each detection that is wanted.
SHORTLIST = 6

ENCODED = Elements(
    "floating-point, or 8-bit with one positive scale",
    lambda x: (
        x.dtype.kind == "f"
        if x.quantization is None
        else x.dtype.itemsize == 1 and len(x.quantization.scales) == 1 and x.quantization.scale > 0
    ),
)


class RankedBoxes(NamedTuple):
    """From the best box to the worst. `scores` and `classes` have a row of one or more for each."""

    boxes: Array
    scores: Array
    classes: Array


class Postprocess(Op):
    """What NNAPI's and TFLite's forms share."""

    compiled = sequential = True
    # What the encodings' y, x, height and width are divided by.
    scales: tuple[float, float, float, float]
    # Whether each class is suppressed on its own, rather than each anchor by its best class.
    regular_nms: bool
    max_detections: int
    max_classes_per_detection: int
    detections_per_class: int
    score_threshold: float
    iou_threshold: float

    @property
    def least_score(self) -> float:
        """The lowest that counts."""
        return self.score_threshold

    @property
    def most_overlap(self) -> float:
        """The greatest that is tolerated."""
        return self.iou_threshold

    def check(self, scores: Operand | None, encodings: Operand | None, anchors: Operand | None) -> Sizes:
        sizes = Sizes()
        sizes.match("scores", scores, "batch", "anchors", "classes", kind=ENCODED)
        sizes.match("box encodings", encodings, "batch", "anchors", "encoding", kind=ENCODED)
        sizes.match("anchors", anchors, "anchors", 4, kind=ENCODED)
        sizes.at_least(4, "encoding")
        check_positive("scales", *self.scales)
        check_positive("greatest number of detections", self.max_detections)
        if self.regular_nms:
            check_positive("number of detections per class", self.detections_per_class)
        else:
            check_positive("number of classes per detection", self.max_classes_per_detection)
        return sizes


class Search(NamedTuple):
    """The search for one image's detections. Classes are counted from `first_class`.

    Equal scores rank by anchor, or with regular suppression by class and then by anchor.
    """

    op: Postprocess
    scores: Operand
    encodings: Operand
    anchors: Operand
    batch: int
    first_class: int

    def run(self) -> RankedBoxes:
        stored = self.scores.data[self.batch]
        for cutoff in self._cutoffs(stored):
            (hits,) = (stored.ravel() >= cutoff).nonzero()
            found = (
                self._by_class(stored, hits) if self.op.regular_nms else self._by_anchor(stored, hits, cutoff)
            )
            if len(found.boxes) == self.op.max_detections:
                break
        return found

    def _boxes_of(self, chosen: Array) -> Array:
        """The chosen anchors' boxes as (y1, x1, y2, x2), rounded at the points where LiteRT rounds."""
        encoded = self.encodings.data[self.batch].take(chosen, axis=0)[:, :4]
        deltas = floats(self.encodings, encoded) / np.array(self.op.scales)
        priors = floats(self.anchors, self.anchors.data.take(chosen, axis=0))
        sides = priors[:, 2:].astype(np.float64)
        centres = (deltas[:, :2] * sides + priors[:, :2]).astype(np.float32)
        halves = (0.5 * np.exp(deltas[:, 2:]) * sides).astype(np.float32)
        return np.concatenate([centres - halves, centres + halves], axis=1)

    def _cutoffs(self, stored: Array) -> Iterator[float]:
        """Falling stored scores, down to the lowest that counts. Each admits a prefix of the ranking."""
        least = _least_stored(self.scores.dtype, self.scores.quantization, self.op.least_score)
        wanted = min(SHORTLIST * self.op.max_detections, PILES)
        if len(stored) >= 2 * PILES:
            # Reducing whole piles runs along long rows, which is far faster than a maximum per anchor.
            piles = stored[: len(stored) // PILES * PILES].reshape(-1, PILES, stored.shape[1]).max(axis=0)
            tops = np.sort(piles[:, self.first_class :].max(axis=1))
            yield from (top for top in dict.fromkeys((tops[-wanted], tops[0])) if top > least)
        yield least

    def _by_anchor(self, stored: Array, hits: Array, cutoff: float) -> RankedBoxes:
        is_hit = np.zeros(len(stored), bool)
        is_hit[hits // stored.shape[1]] = True
        (anchors,) = is_hit.nonzero()
        rows = stored.take(anchors, axis=0)[:, self.first_class :]
        best = np.fmax.reduce(rows, axis=1)
        # An anchor may have been hit by its background score alone.
        order = descending(best.astype(np.float32))[: np.count_nonzero(best >= cutoff)]
        kept, boxes = suppress(self._boxes_of, anchors[order], self.op.max_detections, self.op.most_overlap)
        scores = floats(self.scores, rows[order[kept]])
        if self.op.max_classes_per_detection == 1:
            classes = scores.argmax(axis=1, keepdims=True)
        else:
            classes = descending(scores)[:, : self.op.max_classes_per_detection]
        return RankedBoxes(boxes, scores[np.arange(len(kept))[:, None], classes], classes)

    def _by_class(self, stored: Array, hits: Array) -> RankedBoxes:
        hits = hits[hits % stored.shape[1] >= self.first_class]
        anchors, classes = np.divmod(hits, stored.shape[1])
        scores = floats(self.scores, stored.take(hits))
        order = np.lexsort((classes, -scores))
        kept, boxes = suppress(
            self._boxes_of,
            anchors[order],
            self.op.max_detections,
            self.op.most_overlap,
            classes[order],
            self.op.detections_per_class,
        )
        return RankedBoxes(boxes, scores[order[kept], None], classes[order[kept], None] - self.first_class)


@lru_cache(maxsize=64)
def _least_stored(dtype: DType, quantization: Quantization | None, score: float) -> float:
    """The lowest stored value that stands for at least `score`."""
    if quantization is None:
        return cast(float, np.float32(score))
    levels = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    below = floats(Operand(dtype, None, quantization), levels) < score
    return int(levels[0]) + int(below.sum())


class DetectionPostprocessing(Postprocess):
    """scores, box encodings, anchors -> scores, boxes, classes, counts. Class 0 is the background."""

    name = "DETECTION_POSTPROCESSING"
    background_in_label: bool

    nnapi = Signature(
        47,
        [
            Data("scores"),
            Data("encodings"),
            Data("anchors"),
            Attribute("scales", FLOAT_OF_T, 4),
            Attribute("regular_nms", BOOL),
            Attribute("max_detections"),
            Attribute("max_classes_per_detection"),
            Attribute("detections_per_class"),
            Attribute("score_threshold", FLOAT_OF_T),
            Attribute("iou_threshold", FLOAT_OF_T),
            Attribute("background_in_label", BOOL),
        ],
        since(3, *FLOATS),
        outputs=[Data("scores"), Data("boxes"), Data("classes", I32), Data("counts", I32)],
    )

    # NNAPI drops a score equal to its threshold, and a box whose overlap equals its threshold.
    @property
    def least_score(self) -> float:
        return just_above(self.score_threshold)

    @property
    def most_overlap(self) -> float:
        return just_below(self.iou_threshold)

    @property
    def capacity(self) -> int:
        return self.max_detections * (1 if self.regular_nms else self.max_classes_per_detection)

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        sizes = self.check(*fixed_count(inputs, 3))
        sizes.at_least(2, "classes")
        check_positive("thresholds", self.score_threshold, self.iou_threshold, or_zero=True)
        rows = (sizes["batch"], self.capacity)
        return [rows, (*rows, 4), rows, rows[:1]]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        scores, encodings, anchors = given(inputs)
        results = [np.zeros(output.dims, np.float32) for output in outputs]
        best_scores, boxes, classes, counts = results
        for batch in range(len(counts)):
            found = Search(self, scores, encodings, anchors, batch, first_class=1).run()
            count = counts[batch] = found.scores.size
            best_scores[batch, :count] = found.scores.ravel()
            boxes[batch, :count] = found.boxes.repeat(found.scores.shape[1], axis=0)
            classes[batch, :count] = found.classes.ravel() + self.background_in_label
        return stored_in(outputs, *results)


class TfliteDetectionPostprocess(Postprocess):
    """box encodings, scores, anchors -> boxes, classes, scores, count, all float32, for one image.

    The scores start with a background class if they have one more than `num_classes`.
    """

    name = "TFLite_Detection_PostProcess"
    num_classes: int

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        encodings, scores, anchors = fixed_count(inputs, 3)
        sizes = self.check(scores, encodings, anchors)
        check_positive("number of classes", self.num_classes)
        check_positive("number of classes per detection", self.max_classes_per_detection)
        if sizes["batch"] != 1:
            raise BadData(f"the batch must hold one image, not {sizes['batch']}")
        if sizes["classes"] - self.num_classes not in (0, 1):
            raise BadData(
                f"{self.num_classes} classes and a background cannot have {sizes['classes']} scores"
            )
        if not 0 < self.iou_threshold <= 1:
            raise BadData(f"the overlap threshold must be above 0 and at most 1, not {self.iou_threshold}")
        rows = (1, self.max_detections * self.max_classes_per_detection)
        return [(*rows, 4), rows, rows, (1,)]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        encodings, scores, anchors = given(inputs)
        first_class = scores.data.shape[2] - self.num_classes
        found = Search(self, scores, encodings, anchors, 0, first_class).run()
        capacity = self.max_detections * self.max_classes_per_detection
        slots = (-1, 1 if self.regular_nms else self.max_classes_per_detection)
        boxes = np.zeros((1, capacity, 4), np.float32)
        classes, best_scores = np.zeros((1, capacity), np.float32), np.zeros((1, capacity), np.float32)
        count, labels = found.scores.shape
        boxes.reshape(*slots, 4)[:count, :labels] = found.boxes[:, None]
        classes.reshape(slots)[:count, :labels] = found.classes
        best_scores.reshape(slots)[:count, :labels] = found.scores
        return [boxes, classes, best_scores, np.array([count], np.float32)]
