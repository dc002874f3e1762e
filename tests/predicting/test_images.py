"""Every way to save a picture gives the model the same input."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from nnapy.graph import BadData, Operand, Quantization
from nnapy.predicting.inputs.files import InputFile
from nnapy.predicting.inputs.images import ImageInput, Normalisation, default_normalisation
from nnapy.predicting.inputs.photos import photo_of

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GREY = PIXELS[..., :1].repeat(3, axis=2)


def read(image, suffix=".png", shape=(1, 4, 6, 3), dtype="uint8", quantization=None, declared=None, **saving):
    path = Path("picture").with_suffix(suffix)
    image.save(path, **saving)
    operand = Operand(np.dtype(dtype), shape, quantization)
    return ImageInput(operand, default_normalisation(operand, declared)).read(photo_of(InputFile.at(path)))


@pytest.mark.parametrize(
    ("image", "suffix", "expected"),
    [
        (Image.fromarray(PIXELS), ".bmp", PIXELS),
        (Image.fromarray(PIXELS).convert("RGBA"), ".png", PIXELS),
        (Image.fromarray(PIXELS).convert("CMYK"), ".tiff", PIXELS),
        (Image.fromarray(PIXELS).quantize(24), ".gif", PIXELS),
        (Image.fromarray(GREY).convert("L"), ".png", GREY),
        (Image.fromarray(GREY).convert("LA"), ".png", GREY),
        *((Image.fromarray(GREY[..., 0] * np.uint16(257)), s, GREY) for s in (".png", ".tiff", ".pgm")),
        (Image.fromarray((GREY[..., 0] * np.uint16(257)).astype(">u2")), ".tiff", GREY),
        (Image.fromarray(GREY[..., 0].astype(np.int32)), ".tiff", GREY),
        (Image.fromarray(GREY[..., 0] > 127), ".png", (GREY > 127) * 255),
    ],
)
def test_modes(image, suffix, expected):
    np.testing.assert_array_equal(read(image, suffix), expected[None])


def test_a_cmyk_jpeg_is_not_inverted():
    orange = Image.new("RGB", (16, 16), (250, 120, 10)).convert("CMYK")
    np.testing.assert_allclose(read(orange, ".jpg")[0, 0, 0], (250, 120, 10), atol=2)


def test_what_is_transparent_becomes_white():
    assert (read(Image.new("RGBA", (6, 4), (9, 9, 9, 0))) == 255).all()
    assert (read(Image.new("P", (6, 4), 0), transparency=0) == 255).all()
    assert read(Image.new("RGBA", (6, 4), (9, 9, 9, 7)), shape=(1, 4, 6, 4))[0, 0, 0, 3] == 7


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(orientation, turns, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    np.testing.assert_array_equal(
        read(Image.fromarray(np.rot90(PIXELS, turns)), suffix, exif=exif)[0], PIXELS
    )


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 3, 4, 6), GREY.transpose(2, 0, 1)[None]),
        ((1, 4, 6), GREY[None, ..., 0]),
        ((4, 6, 3), GREY),
        ((1, 4, 6, 1), GREY[None, ..., :1]),
        ((1, 1, 1, 3), GREY[None]),
    ],
)
def test_layouts(shape, expected):
    np.testing.assert_array_equal(read(Image.fromarray(GREY), shape=shape), expected, strict=True)


def test_default_normalisation():
    image, pixels = Image.fromarray(PIXELS), PIXELS[None].astype(int)
    own = Normalisation((1.0, 2.0, 3.0), (2.0,))
    for quantization in (None, Quantization.uniform(0.0173, -14)):
        np.testing.assert_array_equal(read(image, dtype="int8", quantization=quantization), pixels - 128)
    np.testing.assert_array_equal(
        read(image, quantization=Quantization.uniform(1 / 128, 128), declared=own), pixels
    )
    np.testing.assert_allclose(read(image, dtype="float32"), pixels / 127.5 - 1, atol=1e-7)
    np.testing.assert_array_equal(read(image, dtype="float32", declared=own), (pixels - [1, 2, 3]) / 2)


def test_what_cannot_be_an_image_input_is_refused():
    with pytest.raises(BadData, match="does not take an image"):
        read(Image.fromarray(PIXELS), shape=(1, 640))
    with pytest.raises(BadData, match="floating-point pixels"):
        read(Image.new("F", (2, 2)), ".tiff")
    for level in (-1, 256, 1 << 20):
        with pytest.raises(BadData, match=f"32-bit pixels from {level} to"):
            read(Image.new("I", (2, 2), level), ".tiff")


def test_the_transparent_level_of_a_16_bit_image_is_white():
    Image.fromarray(np.uint16([[0, 1, 257 * 100]])).save("deep.png", transparency=1)
    assert np.asarray(photo_of(InputFile.at(Path("deep.png"))).decoded("L")).tolist() == [[0, 255, 100]]


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (6, 1), (3, 2), (8, 3)])
def test_a_large_jpeg_is_decoded_small_but_no_smaller_than_the_input(orientation, turns):
    upright = Image.fromarray(PIXELS).resize((640, 200), Image.Resampling.BICUBIC)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    upright.rotate(90 * turns, expand=True).save("large.jpg", exif=exif, quality=95, subsampling=0)
    photo = photo_of(InputFile.at(Path("large.jpg")))
    assert photo.decoded("RGB", (150, 20)).size == (160, 50)
    assert photo.size == photo.decoded("RGB").size == (640, 200)
    small = ImageInput(Operand(np.dtype("u1"), (20, 150, 3)), Normalisation((0,), (1,))).read(photo)
    np.testing.assert_allclose(small, upright.resize((150, 20), Image.Resampling.BILINEAR), atol=4)
