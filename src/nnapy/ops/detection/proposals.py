"""The box operations of two-stage detectors. Boxes are (x1, y1, x2, y2); image sizes are (height, width)."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from nnapy.graph import Array, BadData, Inputs, Op, Operand, Shape
from nnapy.graph.size import smaller
from nnapy.ops.attributes import Layout, to_nhwc
from nnapy.ops.base.boxes import (
    BATCHES,
    BOXES,
    COORDINATES,
    COORDINATES_OF_T,
    check_corners,
    descending,
    floats,
    image_axes,
    just_below,
    overlaps,
    suppress,
)
from nnapy.ops.base.checks import fixed_count, given
from nnapy.ops.base.complaints import batch_outside, check_indexes
from nnapy.ops.base.counted import Counted
from nnapy.ops.base.function import stored_in
from nnapy.ops.base.sizes import INT32, Sizes
from nnapy.ops.nnapi import signature as sig
from nnapy.ops.nnapi.rules import quantized_as, quantized_like
from nnapy.ops.nnapi.signature import FLOAT_OF_T, Attribute, Data, Signature, since

SCORES = Data("scores")
IMAGE_SIZES = Data("image_sizes", COORDINATES_OF_T)


def moved(boxes: Array, deltas: Array, image_sizes: Array) -> Array:
    """`boxes` shifted and scaled by `deltas` (dx, dy, log dw, log dh), and clipped to their image."""
    check_corners(boxes)
    sides = boxes[..., 2:] - boxes[..., :2]
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2 + deltas[..., :2] * sides
    halves = np.exp(deltas[..., 2:]) * sides / 2
    corners = np.concatenate([centres - halves, centres + halves], axis=-1)
    return np.asarray(np.clip(corners, 0, image_sizes[..., [1, 0, 1, 0]]))


class AxisAlignedBboxTransform(Op):
    """boxes, deltas for each class, batch indexes, image sizes -> a box for each class."""

    name = "AXIS_ALIGNED_BBOX_TRANSFORM"
    compiled = True
    nnapi = Signature(
        41,
        [
            Data("boxes"),
            Data("deltas", {sig.F32: sig.F32, sig.F16: sig.F16, sig.Q16: sig.QUANTIZED}),
            BATCHES,
            Data("image_sizes"),
        ],
        since(3, *sig.FLOATS, sig.Q16),
        scope=[quantized_as(0.125, position=0)],
    )

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        boxes, deltas, batches, image_sizes = fixed_count(inputs, 4)
        sizes = Sizes()
        sizes.match("boxes", boxes, "boxes", 4, kind=COORDINATES)
        sizes.match("deltas", deltas, "boxes", "deltas")
        sizes.match("batch indexes", batches, "boxes", kind=INT32)
        sizes.match("image sizes", image_sizes, "batch", 2, kind=COORDINATES)
        sizes.at_least(1, "deltas", "batch")
        if sizes["deltas"] % 4:
            raise BadData(f"a box must have four deltas for each class, not {sizes['deltas']} in all")
        return [(sizes["boxes"], sizes["deltas"])]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        boxes, deltas, batches, image_sizes = given(inputs)
        check_indexes(batches.data, image_sizes.dims[0], batch_outside)
        by_class = floats(deltas).reshape(deltas.dims[0], deltas.dims[1] // 4, 4)
        result = moved(floats(boxes)[:, None], by_class, floats(image_sizes)[batches.data, None])
        return stored_in(outputs, result.reshape(deltas.dims))


class BoxWithNmsLimit(Counted):
    """scores, a box for each class, batch indexes -> scores, boxes, classes, batch indexes.

    Class 0 is the background. Each image's results are ordered by class, and then by falling score.
    """

    name = "BOX_WITH_NMS_LIMIT"
    score_threshold: float
    # For each image. Negative for no limit.
    max_detections: int
    kernel: Literal["hard", "linear", "gaussian"]
    iou_threshold: float
    sigma: float
    # A box is dropped once the kernel has lowered its score below this.
    nms_score_threshold: float

    nnapi = Signature(
        44,
        [
            SCORES,
            BOXES,
            BATCHES,
            Attribute("score_threshold", FLOAT_OF_T),
            Attribute("max_detections"),
            sig.coded("kernel", {0: "hard", 1: "linear", 2: "gaussian"}),
            *sig.float_attributes("iou_threshold", "sigma", "nms_score_threshold"),
        ],
        since(3, *sig.REAL),
        outputs=[SCORES, BOXES, Data("classes", sig.I32), BATCHES],
        scope=[quantized_like(0, position=0), quantized_as(0.125, position=1)],
    )

    def shapes(self, inputs: Inputs) -> Sequence[Shape | None]:
        scores, boxes, batches = fixed_count(inputs, 3)
        sizes = Sizes()
        sizes.match("scores", scores, "boxes", "classes")
        sizes.match("boxes", boxes, "boxes", 4 * sizes["classes"], kind=COORDINATES)
        sizes.match("batch indexes", batches, "boxes", kind=INT32)
        sizes.at_least(2, "classes")
        return [None] * 4

    def largest_shapes(self, inputs: Inputs) -> Sequence[Shape]:
        boxes, classes = given(inputs)[0].dims
        rows = boxes * (classes - 1)
        return [(rows,), (rows, 4), (rows,), (rows,)]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        scores_in, boxes_in, batches = given(inputs)
        scores = floats(scores_in).copy()
        boxes = floats(boxes_in).reshape(*scores.shape, 4)
        check_corners(boxes[:, :1])
        is_kept = np.zeros(scores.shape, bool)
        # The boxes of one image are consecutive.
        images = np.cumsum(np.diff(batches.data, prepend=batches.data[:1]) != 0)
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(images)) + 1, len(images)]):
            self._select(scores[start:stop], boxes[start:stop], is_kept[start:stop])
        rows, classes = is_kept.nonzero()
        order = np.lexsort((-scores[rows, classes], classes, images[rows]))
        rows, classes = rows[order], classes[order]
        return stored_in(outputs, scores[rows, classes], boxes[rows, classes], classes, batches.data[rows])

    def _select(self, scores: Array, boxes: Array, is_kept: Array) -> None:
        """Lowers one image's `scores` in place, and marks the boxes that survive."""
        limit = scores.size if self.max_detections < 0 else self.max_detections
        for label in np.flatnonzero((scores[:, 1:] > self.score_threshold).any(axis=0)) + 1:
            is_kept[self._survivors(scores[:, label], boxes[:, label], limit), label] = True
        classes, rows = is_kept.T.nonzero()
        surplus = descending(scores[rows, classes])[limit:]
        is_kept[rows[surplus], classes[surplus]] = False

    def _survivors(self, scores: Array, boxes: Array, limit: int) -> list[int]:
        kept: list[int] = []
        waiting = np.flatnonzero(scores > self.score_threshold)
        while len(waiting) and len(kept) < limit:
            kept.append(waiting[scores[waiting].argmax()])
            waiting = waiting[waiting != kept[-1]]
            scores[waiting] *= self._decay(overlaps(boxes[kept[-1:]], boxes[waiting])[0])
            waiting = waiting[scores[waiting] >= self.nms_score_threshold]
        return kept

    def _decay(self, overlap: Array) -> Array:
        if self.kernel == "gaussian":
            return np.asarray(np.exp(-overlap * overlap / self.sigma))
        return np.where(overlap < self.iou_threshold, 1, 1 - overlap if self.kernel == "linear" else 0)


class GenerateProposals(Counted):
    """scores, deltas, anchors, image sizes -> scores, boxes, batch indexes."""

    name = "GENERATE_PROPOSALS"
    # The image's pixels per step of the feature map, as (height, width).
    stride: tuple[float, float]
    # How many boxes of an image enter and leave the suppression. Not positive for no limit.
    pre_nms_limit: int
    post_nms_limit: int
    iou_threshold: float
    min_size: float
    layout: Layout = "NHWC"

    nnapi = Signature(
        52,
        [
            SCORES,
            Data("deltas"),
            Data(
                "anchors", {sig.F32: sig.F32, sig.F16: sig.F16} | dict.fromkeys(sig.QUANTIZED, sig.Q16_SYMM)
            ),
            IMAGE_SIZES,
            Attribute("stride", FLOAT_OF_T, 2),
            Attribute("pre_nms_limit"),
            Attribute("post_nms_limit"),
            *sig.float_attributes("iou_threshold", "min_size"),
            sig.LAYOUT,
        ],
        since(3, *sig.REAL),
        outputs=[SCORES, BOXES, BATCHES],
        scope=[quantized_like(0, position=0), quantized_as(0.125, position=1)],
    )

    def shapes(self, inputs: Inputs) -> Sequence[Shape | None]:
        scores, deltas, anchors, image_sizes = fixed_count(inputs, 4)
        sizes = Sizes()
        sizes.match("scores", scores, *image_axes(self.layout, "batch", "height", "width", "anchors"))
        sizes["deltas"] = 4 * sizes["anchors"]
        sizes.match("deltas", deltas, *image_axes(self.layout, "batch", "height", "width", "deltas"))
        sizes.match("anchors", anchors, "anchors", 4, kind=COORDINATES)
        sizes.match("image sizes", image_sizes, "batch", 2, kind=COORDINATES)
        sizes.at_least(1, "batch")
        return [None] * 3

    def counts(self, boxes: int) -> tuple[int, int]:
        """Of an image's boxes, how many enter the suppression, and the most that leave it."""
        entering = smaller(boxes, self.pre_nms_limit) if self.pre_nms_limit > 0 else boxes
        return entering, smaller(entering, self.post_nms_limit) if self.post_nms_limit > 0 else entering

    def largest_shapes(self, inputs: Inputs) -> Sequence[Shape]:
        batch, *places = given(inputs)[0].dims
        rows = batch * self.counts(math.prod(places))[1]
        return [(rows,), (rows, 4), (rows,)]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        scores, deltas, anchors, image_sizes = map(floats, given(inputs))
        scores, deltas = to_nhwc(scores, self.layout), to_nhwc(deltas, self.layout)
        y, x = np.indices(scores.shape[1:3], np.float32) * np.array(self.stride, np.float32)[:, None, None]
        placed = (np.stack([x, y, x, y], axis=-1)[:, :, None] + anchors).reshape(-1, 4)
        found = [
            self._propose(scores[batch].ravel(), deltas[batch].reshape(-1, 4), placed, image_size)
            for batch, image_size in enumerate(image_sizes)
        ]
        best_scores, boxes = zip(*found, strict=True)
        batches = np.arange(len(found)).repeat([len(part) for part in boxes])
        return stored_in(outputs, np.concatenate(best_scores), np.concatenate(boxes), batches)

    def _propose(
        self, scores: Array, deltas: Array, anchors: Array, image_size: Array
    ) -> tuple[Array, Array]:
        entering, limit = self.counts(len(scores))
        best = descending(scores)[:entering]
        boxes = moved(anchors[best], deltas[best], image_size)
        sides = boxes[:, 2:] - boxes[:, :2]
        usable = np.flatnonzero(
            ((sides > self.min_size) & (boxes[:, :2] + sides / 2 < image_size[::-1])).all(axis=1)
        )
        kept, kept_boxes = suppress(boxes.__getitem__, usable, limit, just_below(self.iou_threshold))
        return scores[best[usable[kept]]], kept_boxes
