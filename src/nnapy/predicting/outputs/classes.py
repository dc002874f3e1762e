"""Classifiers: an output that is a score for each class."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nnapy.graph import Array, Operand
from nnapy.loading.loaded import LoadedModel
from nnapy.ops.normalization import Exponential, L2Normalization
from nnapy.ops.pooling import Pool2D
from nnapy.ops.reduction import Reducing
from nnapy.predicting.outputs.findings import Findings, Guess, ImageSizes
from nnapy.predicting.outputs.labels import Labels
from nnapy.predicting.outputs.origins import origins

USUAL_TOP = 5


class Classifier(NamedTuple):
    output: str
    operand: Operand
    labels: Mapping[int, str]
    top: int

    def findings(self, outputs: Mapping[str, Array], sizes: ImageSizes) -> list[Findings]:
        scores = self.operand.holding(outputs[self.output]).real().astype(np.float64)
        rows = scores.reshape(-1, scores.shape[-1])
        return [
            Findings(top=[Guess(k, self.labels.get(k), float(row[k])) for k in best[: self.top].tolist()])
            for row, best in zip(rows, np.argsort(-rows, stable=True), strict=True)
        ]


def class_counts(net: LoadedModel) -> dict[str, int]:
    """The length of each output that is a list of numbers, and not an image of open size."""
    return {
        name: operand.size
        for name, operand in net.outputs.items()
        if operand.dtype.kind in "fiu"
        and operand.is_static
        and operand.dims[-1:] == (operand.size,) != (0,)
        and net.entry_point.outputs[name].pattern[1:].count(None) < 2
    }


def find_classifier(net: LoadedModel, labels: Labels, top: int | None) -> Classifier | None:
    counts = class_counts(net)
    for name, count in counts.items():
        if names := labels.naming(count):
            return Classifier(name, net.outputs[name], names, top or USUAL_TOP)
    if counts and len(net.outputs) == 1 and not labels.are_given:
        (name,) = counts
        if top or _may_be_scores(net, name):
            return Classifier(name, net.outputs[name], {}, top or USUAL_TOP)
    return None


def _may_be_scores(net: LoadedModel, name: str) -> bool:
    """An embedding ends in pooling or a normalisation, and an autoencoder in its input's shape."""
    origin, output = origins(net).get(name), net.outputs[name]
    if origin and isinstance(origin.op, Exponential):
        return True
    if output.dtype.kind != "f" and output.quantization is None:
        return False
    if origin and isinstance(origin.op, Pool2D | Reducing | L2Normalization):
        return False
    return all(operand.shape != output.shape for operand in net.inputs.values())
