"""Boxes and masks land on the right pixels, and labels stay text."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support.tflite import tasks

from nnapy import Predictor

PHOTO = Image.new("RGB", (800, 400), (153, 51, 0))


@pytest.fixture
def captions(monkeypatch):
    """The text and the font of each caption that is drawn."""
    drawn, draw = [], ImageDraw.ImageDraw.text

    def spy(self, at, text, fill, font, **options):
        drawn.append((text, font))
        draw(self, at, text, fill, font, **options)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", spy)
    return drawn


def changed(result, photo=PHOTO):
    return (np.asarray(result.draw()) != np.asarray(photo)).any(axis=2)


def test_a_box_is_drawn_where_it_was_found():
    pixels = changed(Predictor(tasks.detector())(PHOTO))
    rows, columns = pixels[100:].nonzero()
    assert (columns.min(), rows.min() + 100, columns.max() + 1, rows.max() + 101) == (100, 100, 400, 300)
    assert pixels[100:300, [100, 399]].all()
    assert not pixels[110:290, 110:390].any()


def test_a_mask_tints_all_but_the_background():
    photo = PHOTO.copy()
    photo.paste((0, 200, 0), (400, 200, 800, 400))
    pixels = changed(Predictor(tasks.segmenter("ARG_MAX"))(photo), photo)
    assert pixels[230:, 460:].all()
    assert not pixels[100:, :340].any()
    assert changed(Predictor(tasks.segmenter("ARG_MAX"), labels=["road", "tree", "sky"])(photo), photo).all()


@pytest.mark.parametrize("label", ["<b>&amp;</b> [red] %s $(id)", "Kätzchen", "кошка", "γάτα", "قطة"])
def test_a_label_is_drawn_as_it_is_with_a_font_that_has_its_letters(captions, label):
    shutil.which("fc-match") or pytest.skip("needs fontconfig and the DejaVu fonts")
    Predictor(tasks.detector(), labels={0: label})(PHOTO).draw()
    ((text, font),) = captions
    assert text == f"{label}: 0.60"
    assert bytes(font.getmask("\U0010fffd")) not in {bytes(font.getmask(letter)) for letter in label}


@pytest.mark.parametrize(
    ("label", "text"), [("\U00017000", "class 0"), ("a\n\x00\u202eb", "a b"), ("x" * 999, "x" * 57 + "...")]
)
def test_a_label_that_cannot_be_drawn_does_no_harm(captions, label, text):
    Predictor(tasks.detector(), labels={0: label})(PHOTO).draw()
    assert captions[0][0].removesuffix(": 0.60") == text


@pytest.mark.parametrize("model", [tasks.detector(), tasks.segmenter("SOFTMAX")], ids=["objects", "mask"])
def test_the_smallest_photo_can_be_drawn_on(model):
    assert Predictor(model)(PHOTO.resize((1, 1))).draw().size == (1, 1)
