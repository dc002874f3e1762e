"""Where a model's bytes come from: memory, or a mapped file that may be overwritten later."""

import mmap
import os
from collections.abc import Callable
from typing import BinaryIO, TypeAlias, TypeVar

from nnapy.graph import BadData, BadState, limits
from nnapy.lazy import imported
from nnapy.loading import FrontEnd

Origin: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
T = TypeVar("T")

# Each format's suffix, where its magic bytes lie, those bytes, and its front end.
FORMATS = {".tflite": (4, b"TFL3", "nnapy.tflite.front_end:TfliteFrontEnd")}
# What people pass for a model by mistake, by the first bytes.
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer: run `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a .task or .keras file: unpack or convert it",
    b"\x1f\x8b": "compressed with gzip: unpack it",
    b"\x89HDF": "an HDF5 file: convert it",
    b"<": "a web page or XML",
    b"{": "JSON",
}
# Up to this size a copy costs next to nothing, and leaves the model independent of its file.
COPIED_BYTES = 1 << 20


def format_of(content: bytes | memoryview, *allowed: str) -> str:
    """The suffix of the format that `content` begins like, among `allowed` or else all. Raises BadData."""
    start, suffixes = bytes(content[:32]), allowed or tuple(FORMATS)
    for suffix in suffixes:
        if start.startswith(FORMATS[suffix][1], FORMATS[suffix][0]):
            return suffix
    known = (f"is {name}" for magic, name in _OTHER_FORMATS.items() if start.startswith(magic))
    what = next(known, f"begins with {start[:8]!r}") if start else "is empty"
    raise BadData(f"this is not a {' or '.join(suffixes)} model: it {what}")


def front_end_for(content: memoryview) -> FrontEnd:
    front_end: FrontEnd = imported(FORMATS[format_of(content)][2])(content)
    return front_end


class Source:
    """A model's bytes."""

    _descriptor: int | None = None

    def __init__(self, origin: Origin) -> None:
        self._path: str | None = None
        if isinstance(origin, bytes | bytearray | memoryview):
            self._content: bytes | mmap.mmap = bytes(origin)
            return
        self._path = os.fspath(origin)
        try:
            self._content = self._opened(self._path)
        except OSError as error:
            raise BadData(f"Could not open {self._path!r}: {error.strerror}") from None
        except BadData as error:
            raise error.within(repr(self._path)) from None

    def __len__(self) -> int:
        return len(self._content)

    def read(self, reader: Callable[[memoryview], T]) -> T:
        """What `reader` makes of the bytes. Its errors gain the path."""
        try:
            return reader(memoryview(self._content))
        except BadData as error:
            raise (error.within(repr(self._path)) if self._path else error) from None

    def _opened(self, path: str) -> bytes | mmap.mmap:
        with open(path, "rb") as stream:
            self._version = size, _ = _version(stream.fileno())
            limits.FILE_BYTES.check(size)
            if size <= COPIED_BYTES:
                return _copied(stream)
            self._descriptor = os.dup(stream.fileno())
            return mmap.mmap(stream.fileno(), size, access=mmap.ACCESS_READ)

    @property
    def is_mapped(self) -> bool:
        return self._descriptor is not None

    def check_intact(self) -> None:
        """Comes before any reading of constants, which could otherwise be wrong or end in SIGBUS."""
        if self._descriptor is not None and _version(self._descriptor) != self._version:
            raise BadState(f"{self._path!r} was overwritten after it was loaded: load it again")

    def release_pages(self) -> None:
        """Stops the file from counting as this process's memory, until it is next read."""
        if isinstance(self._content, mmap.mmap):
            self._content.madvise(mmap.MADV_DONTNEED)

    def content(self) -> bytes:
        self.check_intact()
        return bytes(self._content)

    def __del__(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def _copied(stream: BinaryIO) -> bytes:
    """A pipe has no size, so it is read to its end, unless it does not begin like a model."""
    parts = [stream.read(COPIED_BYTES)]
    while len(parts[-1]) == COPIED_BYTES and format_of(parts[0]):
        limits.FILE_BYTES.check(len(parts) * COPIED_BYTES)
        parts.append(stream.read(COPIED_BYTES))
    return b"".join(parts)


def _version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
