"""A font that can draw a label. Pillow's own has only ASCII, so fontconfig finds one for the rest."""

import shutil
import subprocess
from functools import lru_cache

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


@lru_cache(1024)
def font_for(text: str, size: int) -> Font | None:
    """None if no font of this machine has all of its characters."""
    if text.isascii():
        return ImageFont.load_default(size)
    found = _covering(frozenset(map(ord, text)))
    return ImageFont.truetype(found[0], size, found[1]) if found else None


@lru_cache(1024)
def _covering(characters: frozenset[int]) -> tuple[str, int] | None:
    """A font's file, and its place there."""
    if not shutil.which("fc-match"):
        return None
    pattern = "sans-serif:scalable=true:color=false:charset=" + " ".join(f"{code:x}" for code in characters)
    command = ["fc-match", "--format", r"%{outline}\n%{charset}\n%{index}\n%{file}", pattern]
    answer = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape").stdout
    if not answer.startswith("True\n"):
        return None
    _, charset, index, path = answer.split("\n", 3)
    # It answers with the nearest font, even if that lacks some.
    spans = [[int(end, 16) for end in span.split("-")] for span in charset.split()]
    has_all = all(any(span[0] <= code <= span[-1] for span in spans) for code in characters)
    return (path, int(index)) if has_all else None
