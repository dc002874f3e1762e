"""Image files as a viewer shows them: upright, in 8 bits, and frame by frame."""

import io
import threading
from concurrent.futures import Future

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from nnapy.graph import BadData
from nnapy.predicting.inputs.files import InputFile

# Pillow knows more, but hands some to outside programs. The last three make it import all of its readers.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
# The EXIF orientations that exchange width and height.
_SIDEWAYS = (5, 6, 7, 8)

Size = tuple[int, int]


class Photo:
    """A still image, or one frame. A file is decoded anew each time, so that results hold no pixels."""

    def __init__(self, source: InputFile | Image.Image) -> None:
        self._source = source
        # Its width and height when upright. Known once it has been decoded.
        self.size: Size = (0, 0)

    def decoded(self, mode: str, least: Size | None = None) -> Image.Image:
        """With `least`, a JPEG is decoded at a half, a quarter or an eighth if that is no smaller."""
        if isinstance(self._source, Image.Image):
            self.size = self._source.size
            return _flattened(self._source, mode)
        with _opened(self._source) as image:
            if least and image.format in ("JPEG", "MPO"):
                is_sideways = image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
                self.size = image.size[::-1] if is_sideways else image.size
                image.draft(None, least[::-1] if is_sideways else least)
                upright = _upright(image)
            else:
                upright = _upright(image)
                self.size = upright.size
        return _flattened(upright, mode)


def photo_of(file: InputFile) -> Photo:
    """Its first frame."""
    return Photo(_upright(file.content.copy()) if isinstance(file.content, Image.Image) else file)


def _opened(file: InputFile) -> Image.Image:
    try:
        source = io.BytesIO(file.content) if isinstance(file.content, bytes) else file.path
        return Image.open(source, formats=_FORMATS)
    except UnidentifiedImageError:
        raise BadData(
            f"not a .npy or .npz file, or an image in {', '.join(_FORMATS)} format, or a sound"
        ) from None


def frame_count(file: InputFile) -> int:
    """Of an animation or of pages. A camera's JPEG holds one photo, whatever previews follow it."""
    if isinstance(file.content, Image.Image):
        return 1
    with file.open() as stream:
        if stream.read(2) == b"\xff\xd8":
            return 1
    with _opened(file) as image:
        return getattr(image, "n_frames", 1)


class Frames:
    """The frames of one file, each taken once by any thread. They are decoded in order, as a GIF needs."""

    def __init__(self, file: InputFile, count: int) -> None:
        self._file, self._count = file, count
        self._image: Image.Image | None = None
        self._decoded = 0
        self._waiting: dict[int, Future[Photo]] = {}
        self._lock = threading.Lock()

    def take(self, number: int) -> Photo:
        with self._lock:
            for frame in range(self._decoded, number + 1):
                self._decoded, self._waiting[frame] = frame + 1, Future()
                try:
                    self._image = self._image or _opened(self._file)
                    self._image.seek(frame)
                    self._waiting[frame].set_result(Photo(_upright(self._image.copy())))
                except Exception as error:
                    self._waiting[frame].set_exception(error)
            if self._image and self._decoded == self._count:
                self._image.close()
                self._image = None
            return self._waiting.pop(number).result()


def _upright(image: Image.Image) -> Image.Image:
    """In 8 bits. The image is decoded, and may be turned in place."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F":
        raise BadData("floating-point pixels have no fixed range; save the model's input as a .npy file")
    if image.mode.startswith("I"):
        return _in_eight_bits(image, is_wide=image.format in ("TIFF", None) and image.mode == "I")
    return image


def _flattened(image: Image.Image, mode: str) -> Image.Image:
    """On white, if it is transparent and `mode` has no alpha. It may be `image` itself."""
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    if mode != "RGBA":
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
