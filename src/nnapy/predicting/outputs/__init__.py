"""Finds what a model's outputs mean, from its graph, its metadata and the labels."""

from nnapy.graph import BadData
from nnapy.loading.loaded import LoadedModel
from nnapy.predicting.outputs.classes import class_counts, find_classifier
from nnapy.predicting.outputs.findings import Meaning
from nnapy.predicting.outputs.labels import GivenLabels, Labels
from nnapy.predicting.outputs.masks import find_segmenter, pixel_maps
from nnapy.predicting.outputs.objects import find_detector


def meaning_of(
    net: LoadedModel, given: GivenLabels | None, top: int | None, threshold: float
) -> Meaning | None:
    """None if nothing shows what they mean."""
    labels = Labels(given, net.front_end.metadata().labels() if given is None else None)
    meaning = (
        find_detector(net, labels, threshold)
        or find_classifier(net, labels, top)
        or find_segmenter(net, labels, threshold)
    )
    if meaning is None and labels.are_given:
        if counts := [*class_counts(net).values(), *(each.classes for each in pixel_maps(net))]:
            raise labels.misfit(*counts)
        found = ", ".join(map(str, net.outputs.values()))
        raise BadData(
            f"--labels needs a model that gives class scores, objects or a mask, but it gives {found}"
        )
    return meaning
