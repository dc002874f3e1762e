"""The result of one run."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from nnapy.graph import Array, BadData, Shape
from nnapy.predicting.inputs.photos import Photo
from nnapy.predicting.outputs.findings import Detection, Findings, Guess, Share


class Prediction(NamedTuple):
    # The name of its files, and of its frame or window.
    input: str
    # The first of those files.
    path: Path
    part: int | None
    seconds: tuple[float, float] | None
    # The share of its file that it completes, which is 1 only for the last.
    progress: float
    outputs: dict[str, Array]
    # Of the model's inputs.
    shapes: Sequence[Shape] = ()
    # For each item of the batch. Empty if the outputs have no known meaning.
    items: Sequence[Findings] = ()
    photo: Photo | None = None
    error: Exception | None = None

    @property
    def top(self) -> list[Guess] | None:
        return self._only.top

    @property
    def objects(self) -> list[Detection] | None:
        return self._only.objects

    @property
    def shares(self) -> list[Share] | None:
        return self._only.shares

    @property
    def mask(self) -> Array | None:
        return self._only.mask

    @property
    def _only(self) -> Findings:
        if self.error:
            raise self.error
        if len(self.items) > 1:
            raise BadData(f"{self.input} has results for {len(self.items)} items: take them from `items`")
        return self.items[0] if self.items else Findings()

    def draw(self) -> Image.Image:
        """The upright photo at its own size, with the boxes, the mask or the best classes."""
        from nnapy.predicting.drawing import drawn  # fonts are slow to import

        findings = self._only
        if self.photo is None:
            raise BadData(f"{self.input} is not an image, so there is nothing to draw on")
        if not self.items:
            raise BadData("nothing shows what the model's outputs mean, so there is nothing to draw")
        return drawn(self.photo.decoded("RGB"), findings)
