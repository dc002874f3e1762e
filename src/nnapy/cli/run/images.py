"""From a photo to a model's input: turned upright, flattened, resized, normalised and quantized."""

import math
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import BinaryIO, NamedTuple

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

    def read(self, source: Path | BinaryIO) -> Array:
        return self.fitted(read_image(source, self.mode))

    def fitted(self, image: Image.Image) -> Array:
        """The input for an image of this `mode`."""
        pixels = np.atleast_3d(np.asarray(image.resize(self.size or image.size, Image.Resampling.BILINEAR)))
        stored = self._stored[pixels, np.arange(pixels.shape[-1])]
        if self._axes.endswith("chw"):
            stored = stored.transpose(2, 0, 1)
        return np.ascontiguousarray(stored[None] if self._axes.startswith("n") else stored)

    def __str__(self) -> str:
        size = "at their own size" if self.size is None else "resized to {} × {}".format(*self.size)
        return f"Images are {size} and normalised with {self.normalisation}"


def _opened(source: Path | BinaryIO) -> Image.Image:
    Image.init()
    try:
        return Image.open(source, formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        raise BadData(f"not a .npy or .npz file, or an image in {', '.join(_FORMATS)} format") from None


def frame_count(source: Path | BinaryIO) -> int:
    """Of an animation or of pages. A camera's JPEG holds one photo, whatever previews follow it."""
    with _opened(source) as image:
        return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


class Frames:
    """The frames of one file, each taken once by any thread. They are decoded in order, as a GIF needs."""

    def __init__(self, source: Path | BinaryIO, count: int) -> None:
        self._source, self._count = source, count
        self._image: Image.Image | None = None
        self._decoded = 0
        self._waiting: dict[int, Future[Image.Image]] = {}
        self._lock = threading.Lock()

    def take(self, number: int, mode: str) -> Image.Image:
        with self._lock:
            for frame in range(self._decoded, number + 1):
                self._decoded, self._waiting[frame] = frame + 1, Future()
                try:
                    self._image = self._image or _opened(self._source)
                    self._image.seek(frame)
                    self._waiting[frame].set_result(_as_shown(self._image, mode))
                except Exception as error:
                    self._waiting[frame].set_exception(error)
            if self._image and self._decoded == self._count:
                self._image.close()
                self._image = None
            return self._waiting.pop(number).result()


def read_image(source: Path | BinaryIO, mode: str) -> Image.Image:
    with _opened(source) as opened:
        return _as_shown(opened, mode)


def _as_shown(opened: Image.Image, mode: str) -> Image.Image:
    """The picture as a viewer shows it, on white if it is transparent and `mode` has no alpha."""
    image = ImageOps.exif_transpose(opened)
    if image.mode == "F":
        raise BadData("floating-point pixels have no fixed range; save the model's input as a .npy file")
    if image.mode.startswith("I"):
        image = _in_eight_bits(image, is_wide=opened.format == "TIFF" and image.mode == "I")
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _in_eight_bits(image: Image.Image, is_wide: bool) -> Image.Image:
    """Pillow's own conversion would clip 16-bit grey levels instead of scaling them.

    Signed and 32-bit levels, `is_wide`, have no agreed white, so only those that fit a byte are taken.
    """
    levels = np.asarray(image)
    if is_wide and not 0 <= levels.min() <= levels.max() <= 255:
        raise BadData(
            f"signed or 32-bit pixels from {levels.min()} to {levels.max()} have no fixed range;"
            " save the image with 8 or 16 unsigned bits, or the model's input as a .npy file"
        )
    grey = Image.fromarray((levels if is_wide else (levels / 257).round()).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(levels != image.info["transparency"]))
    return grey
