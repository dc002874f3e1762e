"""Operations that look for values. The shapes of most of their results depend on what they find."""

import itertools
from collections.abc import Sequence

import numpy as np

from nnapy.graph import Array, BadData, Inputs, Op, Operand, Shape
from nnapy.ops.base.boxes import descending, just_below, overlaps, suppress
from nnapy.ops.base.checks import (
    Kind,
    check_at_least,
    check_equal,
    check_inputs,
    check_rank,
    given,
    sole_input,
)
from nnapy.ops.base.counted import Counted
from nnapy.ops.base.function import Elementwise, stored_in


class Where(Counted):
    """The coordinates of the elements that are not zero, one row each."""

    name = "WHERE"

    def shapes(self, inputs: Inputs) -> Sequence[Shape | None]:
        sole_input(inputs, Kind.NUMBER | Kind.BOOL)
        return [None]

    def largest_shapes(self, inputs: Inputs) -> Sequence[Shape]:
        (x,) = given(inputs)
        return [(x.size, x.rank)]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        return [np.argwhere(given(inputs)[0].data).astype(outputs[0].dtype)]


class Unique(Counted):
    """vector -> its distinct values in the order that they appear, and where each element is among them."""

    name = "UNIQUE"

    def shapes(self, inputs: Inputs) -> Sequence[Shape | None]:
        return [None, check_rank("input", sole_input(inputs, Kind.NUMBER), 1)]

    def largest_shapes(self, inputs: Inputs) -> Sequence[Shape]:
        return [given(inputs)[0].dims] * 2

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        values, first, inverse = np.unique(given(inputs)[0].data, return_index=True, return_inverse=True)
        order = first.argsort()
        return [values[order], order.argsort()[inverse].astype(outputs[1].dtype)]


class Bucketize(Elementwise):
    """How many of the boundaries each element has reached."""

    name = "BUCKETIZE"
    takes = {"input": Kind.FLOAT | Kind.INTEGER}
    boundaries: tuple[float, ...]

    def output_dims(self, *operands: Operand) -> Shape:
        if any(low > high for low, high in itertools.pairwise(self.boundaries)):
            raise BadData(f"the boundaries must be sorted, unlike {list(self.boundaries)}")
        return operands[0].dims

    def compute(self, x: Array) -> Array:
        return np.asarray(np.searchsorted(self.boundaries, x, side="right"))


class NonMaxSuppression(Op):
    """boxes [n, 4], scores [n] -> indexes and scores, padded with zeros to `limit`, and their count.

    With a positive `sigma`, an overlap below the threshold lowers a box's score.
    """

    name = "NON_MAX_SUPPRESSION"
    compiled = sequential = takes_sizes = True
    limit: int
    iou_threshold: float
    score_threshold: float
    sigma: float = 0.0

    def shapes(self, inputs: Inputs) -> Sequence[Shape]:
        boxes, scores = given(check_inputs(inputs, {"boxes": Kind.FLOAT, "scores": Kind.FLOAT}))
        check_equal("the shape of the boxes", boxes.dims, (*check_rank("scores", scores, 1), 4))
        check_at_least("the limit", [self.limit], 0)
        if not self.sigma >= 0:
            raise BadData(f"sigma must be at least 0, not {self.sigma}")
        return [(self.limit,), (self.limit,), ()]

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        corners, scores = (operand.real() for operand in given(inputs))
        boxes = np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        order = descending(scores)
        order = order[scores[order] > self.score_threshold]
        if self.sigma:
            kept, scores = self._soft(boxes, scores.copy(), np.sort(order))
        else:
            # An overlap that equals the threshold suppresses too.
            kept = order[suppress(boxes.__getitem__, order, self.limit, just_below(self.iou_threshold))[0]]
        padding = (0, self.limit - len(kept))
        return stored_in(outputs, np.pad(kept, padding), np.pad(scores[kept], padding), np.array(len(kept)))

    def _soft(self, boxes: Array, scores: Array, left: Array) -> tuple[Array, Array]:
        kept: list[int] = []
        while left.size and len(kept) < self.limit:
            kept.append(left[scores[left].argmax()])
            left = left[left != kept[-1]]
            overlap = np.nan_to_num(overlaps(boxes[kept[-1:]], boxes[left])[0])
            scores[left] *= np.exp(-0.5 / self.sigma * overlap**2)
            left = left[(overlap < self.iou_threshold) & (scores[left] > self.score_threshold)]
        return np.array(kept, np.intp), scores
