"""The files and pipes that a user names, and those in the folders that they name."""

import io
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from nnapy.cli.terminal import warn
from nnapy.graph import BadData, limits

Kind = Literal["npy", "npz", "image"]
# HEIC and JPEG XL cannot be read, but such photos are to be reported and not passed over.
_IMAGE_SUFFIXES = {
    ".apng", ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".jxl", ".mpo",
    ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
}  # fmt: skip
_KINDS: dict[str, Kind] = {".npy": "npy", ".npz": "npz"}
_KINDS.update(dict.fromkeys(_IMAGE_SUFFIXES, "image"))


class InputFile(NamedTuple):
    path: Path
    kind: Kind
    # What a pipe gave, since it can be read only once.
    content: bytes | None = None

    @staticmethod
    def at(path: Path) -> "InputFile":
        """Its name tells its kind, or else its first bytes do."""
        content = _drained(path) if path.is_fifo() else None
        kind = _KINDS.get(path.suffix.lower())
        if kind is None and (content is not None or (path.is_file() and os.access(path, os.R_OK))):
            with path.open("rb") if content is None else io.BytesIO(content) as file:
                start = file.read(8)
                if start.startswith(np.lib.format.MAGIC_PREFIX):
                    kind = "npy"
                elif start.startswith(b"PK") and zipfile.is_zipfile(file):
                    kind = "npz"
        return InputFile(path, kind or "image", content)

    @property
    def source(self) -> Path | io.BytesIO:
        return self.path if self.content is None else io.BytesIO(self.content)


def _drained(pipe: Path) -> bytes:
    content = io.BytesIO()
    with pipe.open("rb") as file:
        while chunk := file.read(1 << 20):
            content.write(chunk)
            limits.TENSOR_BYTES.check(content.tell(), str(pipe))
    return content.getvalue()


def files_in(folder: Path) -> list[Path]:
    visible = list(_visible_files(folder))
    usable = [file for file in visible if file.suffix.lower() in _KINDS]
    if not usable:
        raise BadData(f"{folder} holds no images, .npy or .npz files")
    if others := len(visible) - len(usable):
        warn(f"{folder}: passing over {others} files that are not named as images or arrays")
    return usable


def _visible_files(folder: Path) -> Iterator[Path]:
    """Links are followed, but no folder is searched twice, and none that holds `folder`."""
    root = folder.resolve()
    searched = set(root.parents)
    for parent, folders, names in os.walk(
        folder, onerror=lambda error: warn(f"nnapy: {error}"), followlinks=True
    ):
        if (real := Path(parent).resolve()) in searched:
            warn(f"{parent}: passing over it, since it leads back to {real}")
            folders.clear()
            continue
        searched.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if not file.is_fifo())
