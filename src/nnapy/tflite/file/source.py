"""Where a model's bytes come from: memory, or a mapped file that may be overwritten later."""

import mmap
import os
from typing import BinaryIO, TypeAlias

from nnapy.graph import BadData, BadState, limits
from nnapy.tflite.file.description import ModelFile
from nnapy.tflite.file.reader import has_identifier, read

Origin: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

# Up to this size a copy costs next to nothing, and leaves the model independent of its file.
COPIED_BYTES = 1 << 20


class Source:
    """A model that has been read and checked. The constants of `file` are views of its bytes."""

    _descriptor: int | None = None

    def __init__(self, origin: Origin | ModelFile) -> None:
        self._content: bytes | mmap.mmap = b""
        if isinstance(origin, ModelFile):
            self.file = origin
            return
        if isinstance(origin, bytes | bytearray | memoryview):
            self._content = bytes(origin)
            self.file = read(self._content)
            return
        self._path = os.fspath(origin)
        try:
            self._content = self._opened()
            self.file = read(self._content)
        except OSError as error:
            raise BadData(f"Could not open {self._path!r}: {error.strerror}") from None
        except BadData as error:
            raise error.within(repr(self._path)) from None

    def _opened(self) -> bytes | mmap.mmap:
        with open(self._path, "rb") as stream:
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
    while has_identifier(parts[0]) and len(parts[-1]) == COPIED_BYTES:
        limits.FILE_BYTES.check(len(parts) * COPIED_BYTES)
        parts.append(stream.read(COPIED_BYTES))
    return b"".join(parts)


def _version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
