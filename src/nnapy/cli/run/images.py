"""From a photo to a model's input: turned upright, flattened, resized, normalised and quantized."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from nnapy.graph import Array, BadData, Operand

# Pillow knows more, but hands some to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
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


class ImageInput:
    """An input of a model that takes an image: [batch,] height, width [, channels], or channels first."""

    def __init__(self, operand: Operand, normalisation: Normalisation) -> None:
        self.operand, self.normalisation = operand, normalisation
        match operand.dims:
            case (_, height, width, 1 | 3 | 4 as channels):
                self._axes = "nhwc"
            case (_, 1 | 3 | 4 as channels, height, width):
                self._axes = "nchw"
            case (1, height, width):
                self._axes, channels = "chw", 1
            case (height, width, 1 | 3 | 4 as channels):
                self._axes = "hwc"
            case _:
                raise BadData(f"the model's input {operand} does not take an image; give it a .npy file")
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

    def read(self, path: Path) -> Array:
        image = read_image(path, self.mode)
        pixels = np.atleast_3d(np.asarray(image.resize(self.size or image.size, Image.Resampling.BILINEAR)))
        stored = self._stored[pixels, np.arange(pixels.shape[-1])]
        if self._axes.endswith("chw"):
            stored = stored.transpose(2, 0, 1)
        return np.ascontiguousarray(stored[None] if self._axes.startswith("n") else stored)

    def __str__(self) -> str:
        size = "at their own size" if self.size is None else "resized to {} × {}".format(*self.size)
        return f"Images are {size} and normalised with {self.normalisation}"


def read_image(path: Path, mode: str) -> Image.Image:
    """The picture as a viewer shows it, on white if it is transparent and `mode` has no alpha."""
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as opened:
            image = ImageOps.exif_transpose(opened)
    except UnidentifiedImageError:
        raise BadData(f"not a .npy or .npz file, or an image in {', '.join(_FORMATS)} format") from None
    if image.mode == "F":
        raise BadData("floating-point pixels have no fixed range; save the model's input as a .npy file")
    if image.mode.startswith("I"):
        image = _in_eight_bits(image)
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip 16-bit grey levels instead of scaling them."""
    levels = np.asarray(image)
    grey = Image.fromarray((levels.clip(0, 65535) / 257).round().astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(levels != image.info["transparency"]))
    return grey
