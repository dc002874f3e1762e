"""Segmentation: a class for each pixel, or a score for each class at each pixel."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from nnapy.graph import Array, Operand
from nnapy.loading.loaded import LoadedModel
from nnapy.ops.normalization import Exponential
from nnapy.ops.reduction import ArgMax
from nnapy.ops.resize import Resize
from nnapy.predicting.inputs.images import image_layout
from nnapy.predicting.outputs.findings import Findings, ImageSizes, Share
from nnapy.predicting.outputs.labels import Labels
from nnapy.predicting.outputs.origins import Origin, origins


class PixelMap(NamedTuple):
    """An output that is laid out like the image."""

    output: str
    # The axis of the scores, or None if it holds class numbers.
    axis: int | None
    # None if only a run can tell.
    classes: int | None
    # Whether the graph shows that it tells classes apart. Any other might hold depths or features.
    is_evident: bool


class Segmenter(NamedTuple):
    map: PixelMap
    operand: Operand
    labels: Mapping[int, str]
    threshold: float

    def findings(self, outputs: Mapping[str, Array], sizes: ImageSizes) -> list[Findings]:
        value, axis = outputs[self.map.output], self.map.axis
        if axis is None:
            masks = (
                self.operand.holding(value).real().round()
                if value.dtype.kind == "f" or self.operand.quantization
                else value
            )
        elif self.map.classes == 1:
            masks = self.operand.holding(value).real() > self.threshold
        else:
            masks = value.argmax(axis)
        if masks.ndim == 4:
            masks = masks.squeeze(axis or (3 if masks.shape[3] == 1 else 1))
        return [Findings(shares=self._shares(mask), mask=mask) for mask in masks.astype(np.int32)]

    def _shares(self, mask: Array) -> list[Share]:
        numbers, counts = np.unique(mask, return_counts=True)
        found = zip(numbers.tolist(), (counts / mask.size).tolist(), strict=True)
        return sorted(
            (Share(k, self.labels.get(k), share) for k, share in found), key=lambda each: -each.share
        )


def pixel_maps(net: LoadedModel) -> Iterator[PixelMap]:
    layout = next(filter(None, (image_layout(operand.dims) for operand in net.inputs.values())), None)
    if layout is None:
        return
    found = origins(net, Resize)
    for name, operand in net.outputs.items():
        if operand.dtype.kind not in "fiu" or operand.rank not in (3, 4):
            continue
        # An axis that the model leaves open may be of any length.
        pattern = net.entry_point.outputs[name].pattern
        is_long = [n > 1 or pattern[at : at + 1] == (None,) for at, n in enumerate(operand.dims)]
        origin, axis = found.get(name), 1 if layout.axes == "nchw" else 3
        if origin and isinstance(origin.op, ArgMax):
            if sum(is_long[1:]) == 2 and is_long[2] and origin.op.axis % 4 == axis:
                yield PixelMap(name, None, _choices(net, origin, axis), True)
        elif operand.rank == 4 and all(is_long[at] for at in {1, 2, 3} - {axis}):
            is_softmax = origin and isinstance(origin.op, Exponential) and origin.op.axis % 4 == axis
            yield PixelMap(name, axis, operand.dims[axis], bool(is_softmax) and len(net.outputs) == 1)


def _choices(net: LoadedModel, argmax: Origin, axis: int) -> int | None:
    if any(None in port.pattern[1:] for port in net.entry_point.inputs.values()):
        return None
    shape = net.compilation().graph.operands[argmax.operation.reads[0]].shape
    return shape[axis] if shape and len(shape) == 4 else None


def find_segmenter(net: LoadedModel, labels: Labels, threshold: float) -> Segmenter | None:
    for each in pixel_maps(net):
        names = labels.naming(each.classes)
        if each.axis is not None and each.classes == 1:
            # One score tells its class from the background.
            names = {0: "background", 1: names[0]} if names else labels.naming(2)
        if names or (each.is_evident and not labels.are_given):
            return Segmenter(each, net.outputs[each.output], names or {}, threshold)
    return None
