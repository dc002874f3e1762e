"""A model's bytes, which stay the same whatever happens to its file.

A mapped file can change under its reader, or end it with SIGBUS, so the file is copied into private memory.
Once a driver has packed the weights, that copy would hold them a second time. It is then given back, and
copied again if it is needed again. No descriptor stays open: a mapping, which only the kernel reads, keeps
the file within reach even if it is deleted or replaced.
"""

import mmap
import os
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO, Self, TypeAlias, TypeVar

import xxhash

from nnapy.graph import Array, BadData, BadState, limits
from nnapy.graph.backing import Reclaimable
from nnapy.hal import pages
from nnapy.lazy import ProcessLock
from nnapy.loading import format_of

Origin: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
T = TypeVar("T")

# A file of up to this size is not worth giving back.
KEPT_BYTES = 1 << 20
# A file that changed this lately may be in the middle of a write, and is read until two readings agree.
_SETTLING_NS = 2 * 10**9
_MOST_READINGS = 3


class Source:
    """The bytes of `content` are `backing.held` by whatever reads them."""

    def __init__(self, origin: Origin) -> None:
        self._path: str | None = None
        if isinstance(origin, bytes | bytearray | memoryview):
            self.content = memoryview(bytes(origin))
            return
        self._path = os.fspath(origin)
        try:
            with open(self._path, "rb") as file, BadData.raised_in(repr(self._path)):
                self.content = _settled(file, self._path)
        except OSError as error:
            raise BadData(f"Could not open {self._path!r}: {error.strerror}") from None

    def read(self, reader: Callable[[memoryview], T]) -> T:
        """What `reader` makes of the bytes, just after they were loaded. Its errors gain the path."""
        try:
            return reader(self.content)
        except BadData as error:
            raise (error.within(repr(self._path)) if self._path else error) from None


class Snapshot(Reclaimable):
    """Where it is given back, the file's own mapping lies at its address. It is restored by the huge page."""

    def __new__(cls, descriptor: int, size: int, path: str) -> Self:
        return super().__new__(cls, -1, size + -size % pages.HUGE_PAGE, mmap.MAP_PRIVATE)

    def __init__(self, descriptor: int, size: int, path: str) -> None:
        self._size, self._path, self._lock = size, path, ProcessLock()
        self._holders, self._is_copied, self._is_unwanted = 0, True, False
        self._starts = range(0, size, pages.HUGE_PAGE)
        self._private = set(self._starts)
        self.digests = {}
        pages.prefer_huge(memoryview(self))
        self.checksums = self._filled(self._starts, lambda part, start: os.preadv(descriptor, [part], start))
        status = os.fstat(descriptor)
        self.address = pages.address(self)
        self.version = repr((status.st_dev, status.st_ino, status.st_ctime_ns, self.checksums)).encode()
        self._file: memoryview | None = None
        # Some file systems cannot map, and some emulators cannot show a mapping twice. The copy then stays.
        with suppress(OSError):
            file = pages.mapped(descriptor, size)
            pages.replace(mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE), file[: mmap.PAGESIZE])
            self._file = file

    def hold(self) -> None:
        with self._lock():
            self._holders += 1

    def restore(self, views: Sequence[Array | memoryview]) -> None:
        with self._lock():
            if len(self._private) == len(self._starts) or (file := self._file) is None:
                return

            def copy(part: memoryview, start: int) -> None:
                pages.renew(part)
                pages.copy_safely(file[start:], part)
                pages.forget(file[start : start + len(part)])

            wanted = {start for view in views for start in pages.huge_pages_under(view, self)} - self._private
            self._is_copied |= bool(wanted)
            if not self._filled(sorted(wanted), copy).items() <= self.checksums.items():
                raise BadState(f"{self._path!r} was overwritten after it was loaded: load it again")
            self._private |= wanted

    def let_go(self) -> None:
        with self._lock():
            self._holders -= 1
        if self._is_unwanted:
            self.reclaim()

    def reclaim(self) -> None:
        with self._lock():
            self._is_unwanted = self._holders > 0
            if self._is_copied and not self._holders and self._file is not None:
                self._private, self._is_copied = set(), False
                pages.replace(self, self._file)

    def _filled(self, starts: Sequence[int], read: Callable[[memoryview, int], object]) -> dict[int, bytes]:
        """Fills those huge pages, and gives the checksum of each while it is in the processor's cache."""

        def fill(start: int) -> tuple[int, bytes]:
            part = memoryview(self)[start : min(start + pages.HUGE_PAGE, self._size)]
            read(part, start)
            return start, xxhash.xxh3_128_digest(part)

        return dict(pages.in_parallel(fill, starts, len(starts) * pages.HUGE_PAGE))


def _settled(file: BinaryIO, path: str) -> memoryview:
    """The whole of a file that nothing was writing meanwhile."""
    descriptor, previous = file.fileno(), None
    for _ in range(_MOST_READINGS):
        began, status = time.time_ns(), os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or not (size := status.st_size):
            return _streamed(file)
        limits.FILE_BYTES.check(size)
        # Unlike a read, this waits for a write that is under way, which two readings might both find stalled.
        with suppress(OSError):
            os.lseek(descriptor, 0, os.SEEK_DATA)
        content, seen = _copied(descriptor, size, path)
        status = os.fstat(descriptor)
        if status.st_size == size and (seen == previous or status.st_ctime_ns < began - _SETTLING_NS):
            return content
        previous = seen
        del content  # before the next copy is made
    raise BadData("it is being written: load it when that has finished")


def _copied(descriptor: int, size: int, path: str) -> tuple[memoryview, object]:
    """The bytes, and something by which to compare them."""
    if size <= KEPT_BYTES:
        return memoryview(data := os.pread(descriptor, size, 0)), data
    format_of(os.pread(descriptor, mmap.PAGESIZE, 0))
    snapshot = Snapshot(descriptor, size, path)
    return memoryview(snapshot)[:size].toreadonly(), snapshot.checksums


def _streamed(stream: BinaryIO) -> memoryview:
    """A pipe has no size, so it is read to its end, unless it does not begin like a model."""
    parts = [stream.read(KEPT_BYTES)]
    while len(parts[-1]) == KEPT_BYTES and format_of(parts[0]):
        limits.FILE_BYTES.check(len(parts) * KEPT_BYTES)
        parts.append(stream.read(KEPT_BYTES))
    return memoryview(b"".join(parts))
