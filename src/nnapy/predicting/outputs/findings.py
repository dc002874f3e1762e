"""What a model found, and what it takes to read that from its outputs."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from nnapy.graph import Array


class Guess(NamedTuple):
    number: int
    label: str | None
    score: float


class Detection(NamedTuple):
    number: int
    label: str | None
    score: float
    # Left, top, right and bottom, in the pixels of the upright photo.
    box: tuple[int, int, int, int]


class Share(NamedTuple):
    number: int
    label: str | None
    # Of the pixels, from 0 to 1.
    share: float


class Findings(NamedTuple):
    """For one item of a batch. What does not apply to the model is None."""

    top: list[Guess] | None = None
    objects: list[Detection] | None = None
    shares: list[Share] | None = None
    # The class of each pixel, at the size of the model's output.
    mask: Array | None = None


class ImageSizes(NamedTuple):
    """Each a width and a height."""

    photo: tuple[int, int]
    input: tuple[int, int]


class Meaning(Protocol):
    def findings(self, outputs: Mapping[str, Array], sizes: ImageSizes) -> list[Findings]: ...


def name_of(found: Guess | Detection | Share) -> str:
    return f"class {found.number}" if found.label is None else found.label
