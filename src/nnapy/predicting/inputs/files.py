"""The files, pipes and objects that a user gives, and the files in the folders that they name."""

import io
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from nnapy.graph import Array, BadData, limits

Kind = Literal["npy", "npz", "image", "sound"]
Given: TypeAlias = str | os.PathLike[str] | Image.Image | Array
# Tells the user of a choice that was made for them, or of what was passed over.
Notify: TypeAlias = Callable[[str], object]

# HEIC and JPEG XL cannot be read, but such photos are to be reported and not passed over.
_IMAGE_SUFFIXES = {
    ".apng", ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".jxl", ".mpo",
    ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
}  # fmt: skip
# Likewise AAC.
_SOUND_SUFFIXES = {".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav", ".wave"}
_KINDS: dict[str, Kind] = {".npy": "npy", ".npz": "npz"}
_KINDS.update(dict.fromkeys(_IMAGE_SUFFIXES, "image"))
_KINDS.update(dict.fromkeys(_SOUND_SUFFIXES, "sound"))


class InputFile(NamedTuple):
    path: Path
    kind: Kind
    # What a pipe gave, since it can be read only once; or the image or array that a program gave.
    content: bytes | Image.Image | Array | None = None
    # Whether it was found in a folder, and not named.
    is_found: bool = False

    @staticmethod
    def at(path: Path) -> "InputFile":
        """Its name tells its kind, or else its first bytes do."""
        content = _drained(path) if path.is_fifo() else None
        kind = _KINDS.get(path.suffix.lower())
        if kind is None and (content is not None or (path.is_file() and os.access(path, os.R_OK))):
            with path.open("rb") if content is None else io.BytesIO(content) as file:
                start = file.read(12)
                if start.startswith(np.lib.format.MAGIC_PREFIX):
                    kind = "npy"
                elif start.startswith(b"PK") and zipfile.is_zipfile(file):
                    kind = "npz"
                elif start.startswith((b"fLaC", b"OggS", b"ID3")) or start.endswith((b"WAVE", b"AIFF")):
                    kind = "sound"
        return InputFile(path, kind or "image", content)

    def open(self) -> BinaryIO:
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.path.open("rb")


def _drained(pipe: Path) -> bytes:
    content = io.BytesIO()
    with pipe.open("rb") as file:
        while chunk := file.read(1 << 20):
            content.write(chunk)
            limits.TENSOR_BYTES.check(content.tell(), str(pipe))
    return content.getvalue()


def find_files(given: Iterable[Given], kinds: set[Kind], notify: Notify) -> list[InputFile]:
    """All that is named, with each folder replaced by its files of these kinds."""
    files: list[InputFile] = []
    named: dict[Path, InputFile] = {}
    for item in given:
        if isinstance(item, Image.Image):
            files.append(InputFile(Path("<image>"), "image", item))
        elif isinstance(item, np.ndarray):
            files.append(InputFile(Path("<array>"), "npy", item))
        elif not isinstance(item, str | os.PathLike):
            raise BadData(f"an input is a path, a Pillow image or a NumPy array, not {type(item).__name__}")
        elif (path := Path(item)).is_dir():
            files += _files_in(path, kinds, notify)
        else:
            named[path] = named.get(path) or InputFile.at(path)
            files.append(named[path])
    return files


def _files_in(folder: Path, kinds: set[Kind], notify: Notify) -> list[InputFile]:
    visible = [(path, _KINDS.get(path.suffix.lower())) for path in _visible_files(folder, notify)]
    usable = [InputFile(path, kind, is_found=True) for path, kind in visible if kind in kinds]
    media = "sounds" if "sound" in kinds else "images"
    if not usable:
        raise BadData(f"{folder} holds no {media}, .npy or .npz files")
    if others := len(visible) - len(usable):
        notify(f"{folder}: passing over {others} files that are not named as {media} or arrays")
    return usable


def _visible_files(folder: Path, notify: Notify) -> Iterator[Path]:
    """Links are followed, but no folder is searched twice, and none that holds `folder`."""
    root = folder.resolve()
    searched = set(root.parents)
    for parent, folders, names in os.walk(
        folder, onerror=lambda error: notify(f"nnapy: {error}"), followlinks=True
    ):
        if (real := Path(parent).resolve()) in searched:
            notify(f"{parent}: passing over it, since it leads back to {real}")
            folders.clear()
            continue
        searched.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if not file.is_fifo())
