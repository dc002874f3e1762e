"""From a photo to a model's input: resized, normalised and quantized."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from nnapy.graph import Array, BadData, Operand, Shape
from nnapy.predicting.inputs.photos import Photo

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class Normalisation(NamedTuple):
    """real = (pixel − mean) / std, for pixels from 0 to 255: one value each, or one per channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __str__(self) -> str:
        mean, std = (",".join(f"{number:g}" for number in numbers) for numbers in self)
        return f"--mean {mean} --std {std}"


def default_normalisation(operand: Operand, declared: Normalisation | None) -> Normalisation:
    """Pixels span the whole range of an 8-bit input. Any other takes what the model declares, or −1 to 1."""
    if operand.dtype.kind in "iu" and (operand.dtype.itemsize == 1 or operand.quantization is None):
        lowest = -128 if operand.dtype == np.int8 else 0
        if operand.quantization is None:
            return Normalisation((-lowest,), (1,))
        return Normalisation((operand.quantization.zero_point - lowest,), (1 / operand.quantization.scale,))
    return declared or Normalisation((127.5,), (127.5,))


class ImageLayout(NamedTuple):
    axes: str
    width: int
    height: int
    channels: int


def image_layout(shape: Shape) -> ImageLayout | None:
    """[batch,] height, width [, channels], or channels first."""
    match shape:
        case (_, height, width, 1 | 3 | 4 as channels):
            return ImageLayout("nhwc", width, height, channels)
        case (_, 1 | 3 | 4 as channels, height, width):
            return ImageLayout("nchw", width, height, channels)
        case (1, height, width):
            return ImageLayout("chw", width, height, 1)
        case (height, width, 1 | 3 | 4 as channels):
            return ImageLayout("hwc", width, height, channels)
    return None


class ImageInput:
    """An input of a model that takes an image."""

    def __init__(self, operand: Operand, normalisation: Normalisation) -> None:
        self.operand, self.normalisation = operand, normalisation
        layout = image_layout(operand.dims)
        if layout is None or operand.dtype.kind not in "fiub":
            raise BadData(f"the model's input {operand} does not take an image; give it a .npy file")
        self._axes, width, height, channels = layout
        self.mode = _MODES[channels]
        # A model that takes any size stores 1 × 1.
        self.size = None if height == width == 1 else (width, height)
        if not {len(normalisation.mean), len(normalisation.std)} <= {1, channels}:
            raise BadData(
                f"{normalisation}: give one value each, or one per channel (the input has {channels})"
            )
        if 0 in normalisation.std or not all(map(math.isfinite, normalisation.mean + normalisation.std)):
            raise BadData(f"{normalisation}: the values must be finite, and --std must not be 0")
        self._stored = self._stored_levels(channels)

    def _stored_levels(self, channels: int) -> Array:
        """The stored value of each pixel level, by channel."""
        levels = np.arange(256.0)[:, None].repeat(channels, axis=1)
        real = (levels - self.normalisation.mean) / self.normalisation.std
        if self.operand.quantization is None and self.operand.dtype.kind in "iu":
            limits = np.iinfo(self.operand.dtype)
            real = real.round().clip(limits.min, limits.max)
        return self.operand.store(real)

    def read(self, photo: Photo) -> Array:
        image = photo.decoded(self.mode, self.size)
        stored = self._converted(image.resize(self.size or image.size, Image.Resampling.BILINEAR))
        if self._axes.endswith("chw"):
            stored = stored.transpose(2, 0, 1)
        return np.ascontiguousarray(stored[None] if self._axes.startswith("n") else stored)

    def _converted(self, image: Image.Image) -> Array:
        """By height, width and channel. The usual types avoid indexing, which costs as much as resizing."""
        dtype, table, shape = self.operand.dtype, self._stored, (image.height, image.width, -1)
        if dtype.itemsize == 1:
            return np.asarray(image.point(table.T.tobytes())).view(dtype).reshape(shape)
        pixels = np.asarray(image).reshape(shape)
        if dtype != np.float32:
            return np.asarray(table[pixels, np.arange(table.shape[1])])
        rows = pixels.reshape(image.height, -1).astype(dtype)
        mean, std = (np.full(pixels.shape[1:], numbers, dtype).ravel() for numbers in self.normalisation)
        rows -= mean
        rows /= std
        return rows.reshape(shape)

    def __str__(self) -> str:
        size = "at their own size" if self.size is None else "resized to {} × {}".format(*self.size)
        return f"Images are {size} and normalised with {self.normalisation}"
