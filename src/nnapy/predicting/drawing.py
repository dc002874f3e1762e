"""A photo with what was found in it: boxes, a mask, or the best classes."""

import colorsys
import unicodedata
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nnapy.graph import Array
from nnapy.predicting.fonts import font_for
from nnapy.predicting.outputs.findings import Detection, Findings, Guess, Share, name_of
from nnapy.predicting.outputs.labels import is_background

Colour = tuple[int, int, int]

_PLAIN: Colour = (235, 235, 235)
_MASK_OPACITY = 140
_LONGEST_LABEL = 60
# Steps of this share of a turn keep the hues of neighbouring classes far apart.
_GOLDEN_TURN = 0.618034


def drawn(photo: Image.Image, findings: Findings) -> Image.Image:
    """A new image of the photo's size, which must be in RGB."""
    picture = photo.copy()
    if findings.mask is not None and findings.shares:
        _tint(picture, findings.mask, findings.shares)
    pen = _Pen(picture)
    # The best is drawn last, on top of the others.
    for found in reversed(findings.objects or []):
        pen.box(found)
    for found in reversed(findings.objects or []):
        left, top, _, _ = found.box
        above = top - pen.line_height
        pen.caption(found, f"{found.score:.2f}", _colour(found), left, above if above >= 0 else top)
    for row, share in enumerate((findings.shares or [])[: pen.most_lines]):
        colour = _colour(share) if _is_tinted(share) else _PLAIN
        pen.caption(share, f"{share.share:.1%}", colour, 0, row * pen.line_height)
    for row, guess in enumerate((findings.top or [])[: pen.most_lines]):
        pen.caption(guess, f"{guess.score:.2f}", _PLAIN, 0, row * pen.line_height)
    return picture


def _colour(found: Detection | Share) -> Colour:
    """Light enough for black text, and not red or orange, which skin, fur and wood are."""
    hue = 0.15 + 0.75 * ((0.3 + found.number * _GOLDEN_TURN) % 1)
    red, green, blue = colorsys.hsv_to_rgb(hue, 0.6, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def _is_tinted(share: Share) -> bool:
    return share.number != 0 or not is_background(share.label)


def _tint(picture: Image.Image, mask: Array, shares: Sequence[Share]) -> None:
    ordered = sorted(shares)
    palette = np.array([(*_colour(each), _MASK_OPACITY * _is_tinted(each)) for each in ordered], np.uint8)
    layer = Image.fromarray(palette[np.searchsorted([each.number for each in ordered], mask)])
    layer = layer.resize(picture.size, Image.Resampling.BILINEAR)
    picture.paste(layer, mask=layer)


class _Pen:
    """Its sizes follow the picture's, so that they look the same when that fills a screen."""

    def __init__(self, picture: Image.Image) -> None:
        self._draw, (self._width, self._height) = ImageDraw.Draw(picture), picture.size
        self._text_size = max(round(max(picture.size) / 55), 11)
        self._margin = max(self._text_size // 6, 2)
        self.line_height = self._text_size + 3 * self._margin
        self.most_lines = max(self._height // 2 // self.line_height, 1)

    def box(self, found: Detection) -> None:
        left, top, right, bottom = found.box
        corners = left, top, max(right - 1, left), max(bottom - 1, top)
        # The dark line inside keeps it visible on its own colour.
        self._draw.rectangle(corners, outline="black", width=self._margin + 1)
        self._draw.rectangle(corners, outline=_colour(found), width=self._margin)

    def caption(
        self, found: Guess | Detection | Share, figure: str, colour: Colour, left: int, top: int
    ) -> None:
        """A label that no font can draw gives way to its number, and not to empty boxes."""
        text = f"{_one_line(name_of(found))}: {figure}"
        font = font_for(text, self._text_size)
        if font is None:
            text, font = f"class {found.number}: {figure}", ImageFont.load_default(self._text_size)
        width = round(self._draw.textlength(text, font)) + 2 * self._margin
        left = max(min(left, self._width - width), 0)
        top = max(min(top, self._height - self.line_height), 0)
        self._draw.rectangle((left, top, left + width - 1, top + self.line_height - 1), fill=colour)
        self._draw.text((left + self._margin, top + self.line_height // 2), text, "black", font, anchor="lm")


def _one_line(label: str) -> str:
    kept = (c if c.isprintable() or c in "\u200c\u200d" else " " for c in unicodedata.normalize("NFC", label))
    text = " ".join("".join(kept).split())
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "..."
