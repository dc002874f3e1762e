"""A folder of checksummed entries, each mapped into memory when loaded.

Entries hold machine code, so only a folder and files that no other user can write are trusted. Every
access goes through the descriptor of the folder that was checked. An entry is never changed in place:
it is read-only, written under another name and renamed, so a process that has it mapped keeps what it
verified.
"""

import functools
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash

from nnapy.graph import Array, BadData
from nnapy.hal import pages
from nnapy.lazy import unforked

if TYPE_CHECKING:
    from pathlib import Path

DEFAULT_MEGABYTES = 2048
# Every store lists the folder, which must stay quick however small the models are.
MOST_ENTRIES = 1024

_MAGIC = b"nnapy cache 1\n"
HEADER_BYTES = 4096
# The folder may be the user's own, so nothing in it with another kind of name is ever touched.
_OUR_FILES = r"[0-9a-f]+\.nnapy(\.[0-9a-f]+\.partial)?"
_ABANDONED_AFTER_SECONDS = 600
# The process that is waited for may have been stopped.
_LONGEST_WAIT_SECONDS = 10
_PASSED_BYTES = 4 << 20


class Entry(NamedTuple):
    name: str
    size: int
    # On the clock of `time.time`.
    last_used: float


class DiskCache:
    """Maps keys to bytes. A failure to read is a miss, and a failure to write is one warning.

    `folder` defaults to $NNAPY_CACHE_DIR, then to the user's cache folder. `max_bytes` defaults to
    $NNAPY_CACHE_MB megabytes; 0 turns the cache off.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, max_bytes: int | None = None) -> None:
        self._folder = os.path.expanduser(folder or os.environ.get("NNAPY_CACHE_DIR") or _user_folder())
        self.max_bytes = _configured_bytes() if max_bytes is None else max_bytes

    @property
    def folder(self) -> "Path":
        from pathlib import Path  # Slow to import, and a warm start does not need it.

        return Path(self._folder)

    def load(self, key: bytes) -> memoryview | None:
        """The parts stored under `key`, joined: a read-only mapping that starts on a multiple of 4096."""
        if self.max_bytes:
            with suppress(OSError), self._opened() as folder:
                return _read(folder, key)
        return None

    def store(
        self, key: bytes, parts: Sequence[bytes | bytearray | memoryview | Array], beside: int = 0
    ) -> bool:
        """Stores the parts end to end, evicting the entries used least recently. True if that worked.

        It is of no use unless other entries, of `beside` bytes, fit too.
        """
        chunks = [
            part.ravel().view(np.uint8).data if isinstance(part, np.ndarray) else part for part in parts
        ]
        size = HEADER_BYTES + sum(memoryview(chunk).nbytes for chunk in chunks)
        if not self.max_bytes:
            return False
        try:
            if size + beside > self.max_bytes:
                raise OSError(f"a model is larger than NNAPY_CACHE_MB, which is {self.max_bytes >> 20}")
            with self._opened(create=True) as folder:
                with suppress(FileNotFoundError):  # Another process may evict it before it is finished.
                    _write(folder, key, chunks)
                _evict(folder, self.max_bytes)
        except OSError as error:
            _warn_once(self._folder, error.strerror or str(error))
            return False
        return True

    def touch(self, key: bytes) -> bool:
        """Counts an entry as used. True if there is one."""
        if self.max_bytes:
            with suppress(OSError), self._opened() as folder:
                with suppress(OSError):  # A read-only cache still serves.
                    os.utime(_file_name(key), dir_fd=folder, follow_symlinks=False)
                return stat.S_ISREG(os.lstat(_file_name(key), dir_fd=folder).st_mode)
        return False

    def keys(self, prefix: bytes) -> list[bytes]:
        if self.max_bytes:
            with suppress(OSError), self._opened() as folder:
                names = filter(
                    re.compile(rf"{prefix.hex()}([0-9a-f]{{2}})*\.nnapy").fullmatch, os.listdir(folder)
                )
                return [bytes.fromhex(name.removesuffix(".nnapy")) for name in names]
        return []

    def glimpse(self, key: bytes) -> memoryview:
        """What `load` might give, or nothing. It is not checked, and does not count as used."""
        with suppress(OSError), self._opened() as folder, _entry(folder, key) as (_, whole):
            return whole[HEADER_BYTES:]
        return memoryview(b"")

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Waits a while for any other process that is in here. That only saves work, so it never fails."""
        import fcntl  # A warm start does without it.

        # A child would inherit the lock.
        with unforked, ExitStack() as stack:
            with suppress(OSError):
                folder = stack.enter_context(self._opened(create=True))
                deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
                while time.monotonic() < deadline:
                    with suppress(BlockingIOError):
                        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.005)
            yield

    def entries(self) -> list[Entry]:
        """Most recently used first."""
        with suppress(OSError), self._opened() as folder:
            return _entries(folder)
        return []

    def clear(self) -> None:
        """Removes every entry. Raises OSError if it cannot."""
        with suppress(FileNotFoundError), self._opened() as folder:
            _evict(folder, max_bytes=-1)

    def problem(self) -> str | None:
        """Why nothing is being cached, if that is so."""
        if not self.max_bytes:
            return "its size is set to 0"
        try:
            with self._opened():
                return None if os.access(self._folder, os.W_OK) else "the folder is read-only"
        except FileNotFoundError:
            return None
        except OSError as error:
            return error.strerror or str(error)

    @contextmanager
    def _opened(self, create: bool = False) -> Iterator[int]:
        if self._folder.startswith("~"):
            raise OSError("there is no home folder; set NNAPY_CACHE_DIR")
        if create:
            os.makedirs(self._folder, 0o700, exist_ok=True)
        folder = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _require_private(os.fstat(folder), self._folder)
            yield folder
        finally:
            os.close(folder)


@functools.cache
def _warn_once(folder: str, reason: str) -> None:
    import logging  # Slow to import, and seldom needed.

    logging.getLogger("nnapy").warning(
        "cannot cache in %s: %s; each start will compile again", folder, reason
    )


def _user_folder() -> str:
    # The XDG rule. Importing a library for it would take a good part of a warm start.
    base = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(base if os.path.isabs(base) else "~/.cache", "nnapy")


def _configured_bytes() -> int:
    setting = os.environ.get("NNAPY_CACHE_MB", "").strip() or str(DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise BadData(f"NNAPY_CACHE_MB must be a whole number of megabytes, not {setting!r}")
    return int(setting) << 20


def _require_private(status: os.stat_result, name: object) -> None:
    if status.st_uid != os.geteuid():
        raise PermissionError(f"{name} belongs to another user")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"other users can write to {name}; `chmod go-w` mends that")


def _file_name(key: bytes) -> str:
    return f"{key.hex()}.nnapy"


def _header(key: bytes, chunks: Iterable[bytes | bytearray | memoryview]) -> bytes:
    """Names the key too, so that an entry is worthless under any other name."""
    checksum = xxhash.xxh3_128()
    for chunk in chunks:
        checksum.update(chunk)
    return (_MAGIC + checksum.digest() + key).ljust(HEADER_BYTES, b"\0")


@contextmanager
def _entry(folder: int, key: bytes) -> Iterator[tuple[int, memoryview]]:
    """Its descriptor, and a mapping that outlasts that."""
    # Without O_NONBLOCK, a pipe of that name would hang the open.
    file = os.open(_file_name(key), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        status = os.fstat(file)
        _require_private(status, "the entry")
        if status.st_size < HEADER_BYTES:
            raise OSError("the entry is cut short")
        yield file, pages.mapped(file, status.st_size)
    finally:
        os.close(file)


def _read(folder: int, key: bytes) -> memoryview | None:
    with _entry(folder, key) as (file, whole):
        if whole[:HEADER_BYTES].tobytes() != _header(key, _passing_over(whole)):
            return None
        with suppress(OSError):  # A read-only cache still serves.
            os.utime(file)
        return whole[HEADER_BYTES:]


def _passing_over(entry: memoryview) -> Iterator[memoryview]:
    """Its payload, which then counts as this process's memory only where a run reads it."""
    for start in range(0, len(entry), _PASSED_BYTES):
        yield entry[max(start, HEADER_BYTES) : start + _PASSED_BYTES]
        if len(entry) > _PASSED_BYTES:
            pages.forget(entry[start : start + _PASSED_BYTES])


def _write(folder: int, key: bytes, chunks: Sequence[bytes | bytearray | memoryview]) -> None:
    """Needs no fsync: an entry torn by a power cut fails its checksum."""
    partial = f"{_file_name(key)}.{os.urandom(8).hex()}.partial"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400, dir_fd=folder), "wb") as file:
            file.writelines([_header(key, chunks), *chunks])
        os.replace(partial, _file_name(key), src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        _remove(folder, partial)


def _entries(folder: int) -> list[Entry]:
    found = []
    for name in filter(re.compile(_OUR_FILES).fullmatch, os.listdir(folder)):
        with suppress(FileNotFoundError):  # Other processes evict too.
            status = os.lstat(name, dir_fd=folder)
            if stat.S_ISREG(status.st_mode):
                found.append(Entry(name, status.st_size, status.st_mtime))
    return sorted(found, key=lambda entry: entry.last_used, reverse=True)


def _evict(folder: int, max_bytes: int) -> None:
    kept_bytes = 0
    for rank, entry in enumerate(_entries(folder)):
        abandoned = (
            entry.name.endswith(".partial") and time.time() - entry.last_used > _ABANDONED_AFTER_SECONDS
        )
        if abandoned or rank >= MOST_ENTRIES or kept_bytes + entry.size > max_bytes:
            _remove(folder, entry.name)
        else:
            kept_bytes += entry.size


def _remove(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)
