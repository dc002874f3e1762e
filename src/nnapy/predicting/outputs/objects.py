"""Detectors that have their post-processing in them: a box, a class and a score for each object."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nnapy.graph import Array, Operand
from nnapy.loading import DetectorOutputs
from nnapy.loading.loaded import LoadedModel
from nnapy.ops.detection.postprocess import TfliteDetectionPostprocess
from nnapy.predicting.outputs.findings import Detection, Findings, ImageSizes
from nnapy.predicting.outputs.labels import Labels
from nnapy.predicting.outputs.origins import origins


class Detector(NamedTuple):
    operands: Mapping[str, Operand]
    roles: DetectorOutputs
    # The rows for each box that the model counts.
    rows_per_box: int
    labels: Mapping[int, str]
    threshold: float

    def findings(self, outputs: Mapping[str, Array], sizes: ImageSizes) -> list[Findings]:
        values = [(operand, outputs[name]) for name, operand in self.operands.items()]

        def real(place: int) -> Array:
            operand, value = values[place]
            return operand.holding(value).real().astype(np.float64)

        boxes = real(self.roles.boxes)
        boxes = boxes.reshape(len(boxes) if boxes.ndim > 2 else 1, *boxes.shape[-2:])
        classes, scores = (
            real(at).reshape(boxes.shape[:2]) for at in (self.roles.classes, self.roles.scores)
        )
        corners = self._corners(boxes, sizes)
        kept = (scores > self.threshold) & np.isfinite(classes) & ~np.isnan(corners).any(axis=-1)
        if self.roles.filled is not None:
            kept &= np.arange(boxes.shape[1]) < real(self.roles.filled).reshape(-1, 1) * self.rows_per_box
        return [
            Findings(objects=self._objects(corners[item, rows], classes[item, rows], scores[item, rows]))
            for item, rows in enumerate(kept)
        ]

    def _corners(self, boxes: Array, sizes: ImageSizes) -> Array:
        """Left, top, right and bottom, within the photo."""
        first, second = np.split(boxes[..., list(self.roles.order)], 2, axis=-1)
        with np.errstate(invalid="ignore"):
            if self.roles.form != "corners":
                first = first - second / 2 * (self.roles.form == "centre")
                second = first + second
            corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=-1)
        if self.roles.in_pixels:
            corners = corners / np.tile(sizes.input, 2)
        return np.asarray(corners.clip(0, 1) * np.tile(sizes.photo, 2)).round()

    def _objects(self, corners: Array, classes: Array, scores: Array) -> list[Detection]:
        objects = []
        for row in np.argsort(-scores, stable=True):
            number, (left, top, right, bottom) = round(classes[row]), map(int, corners[row])
            objects.append(
                Detection(number, self.labels.get(number), float(scores[row]), (left, top, right, bottom))
            )
        return objects


def find_detector(net: LoadedModel, labels: Labels, threshold: float) -> Detector | None:
    """Known by the operator that gives its outputs, in whatever order, or else by its metadata."""
    places = {name: place for place, name in enumerate(net.outputs)}
    found = {name: at for name, at in origins(net).items() if isinstance(at.op, TfliteDetectionPostprocess)}
    by_role = {origin.place: places[name] for name, origin in found.items()}
    operations = {origin.operation.outputs: origin.op for origin in found.values()}
    op = next(iter(operations.values())) if len(operations) == 1 else None
    roles: DetectorOutputs | None
    if isinstance(op, TfliteDetectionPostprocess) and by_role.keys() >= {0, 1, 2}:
        roles = DetectorOutputs(by_role[0], by_role[1], by_role[2], by_role.get(3))
        classes, rows_per_box = op.num_classes, 1 if op.regular_nms else op.max_classes_per_detection
    else:
        roles, classes, rows_per_box = net.front_end.metadata().detector_outputs(), None, 1
    if roles is None or not _has_shapes(list(net.outputs.values()), roles):
        return None
    names = labels.naming_objects(classes)
    if names is None and labels.are_given:
        raise labels.misfit(classes)
    return Detector(net.outputs, roles, rows_per_box, names or labels.naming(None) or {}, threshold)


def _has_shapes(outputs: list[Operand], roles: DetectorOutputs) -> bool:
    places = [
        place for place in (roles.boxes, roles.classes, roles.scores, roles.filled) if place is not None
    ]
    if max(places) >= len(outputs) or any(outputs[place].dtype.kind not in "fiu" for place in places):
        return False
    boxes, classes, scores = (outputs[place] for place in places[:3])
    return boxes.rank in (2, 3) and boxes.dims[-1] == 4 and boxes.size == 4 * classes.size == 4 * scores.size
