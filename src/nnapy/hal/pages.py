"""Large blocks of memory: allocating them, mapping files without keeping descriptors, and quick passes."""

import ctypes
import errno
import mmap
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from nnapy.graph import Array
from nnapy.graph.errors import OutOfMemory

T = TypeVar("T")
Outcome = TypeVar("Outcome")

HUGE_PAGE = 2 << 20
_BYTES_FOR_A_THREAD = 4 << 20
_MOST_THREADS = 4
_MAP_FIXED, _MREMAP_TO_ADDRESS = 0x10, 3
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = _libc.mremap.restype = ctypes.c_ssize_t


def allocate(nbytes: int) -> Array:
    """Zeroed bytes, private after a fork, on huge pages if they fill most of one."""
    is_huge = nbytes > HUGE_PAGE // 2
    try:
        pages = mmap.mmap(-1, max(nbytes, 1) + 2 * HUGE_PAGE * is_huge, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise OutOfMemory(f"{nbytes:,} bytes could not be allocated: {error.strerror}") from None
    memory = np.frombuffer(pages, np.uint8)
    start = -memory.ctypes.data % HUGE_PAGE if is_huge else 0
    if is_huge:
        prefer_huge(memory.data[start:][: (nbytes + HUGE_PAGE // 2) // HUGE_PAGE * HUGE_PAGE])
    return memory[start : start + nbytes]


def mapped(descriptor: int, size: int) -> memoryview:
    """The start of a file, read-only. `mmap.mmap` would keep a descriptor, so it only owns the addresses."""
    alignment = HUGE_PAGE if size >= HUGE_PAGE else 1
    addresses = memoryview(mmap.mmap(-1, size + alignment - 1, mmap.MAP_PRIVATE, mmap.PROT_READ))
    view = addresses[-address(addresses) % alignment :][:size]
    _call(_libc.mmap, address(view), size, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, descriptor, 0)
    return view


def forget(view: memoryview) -> None:
    """Stops some pages of a mapped file from counting as this process's memory, until they are next read."""
    _libc.madvise(ctypes.c_void_p(address(view)), ctypes.c_size_t(len(view)), mmap.MADV_DONTNEED)


def replace(memory: mmap.mmap, file: memoryview) -> None:
    """Frees `memory`, and shows a `mapped` file at its addresses."""
    _call(_libc.mremap, address(file), 0, len(file), _MREMAP_TO_ADDRESS, address(memory))
    with suppress(ValueError):  # The file may fill it to the last page.
        memory.madvise(mmap.MADV_DONTNEED, len(file) + -len(file) % mmap.PAGESIZE)


def renew(memory: memoryview) -> None:
    """Puts private zeros at its addresses."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    _call(_libc.mmap, address(memory), len(memory), mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
    prefer_huge(memory)


def prefer_huge(memory: memoryview) -> None:
    """The kernel may have been built without huge pages."""
    _libc.madvise(ctypes.c_void_p(address(memory)), ctypes.c_size_t(len(memory)), mmap.MADV_HUGEPAGE)


def huge_pages_under(view: Array | memoryview, memory: mmap.mmap) -> range:
    """Where in `memory` each of them starts."""
    low, high = (bound - address(memory) for bound in np.lib.array_utils.byte_bounds(np.asarray(view)))
    return range(low - low % HUGE_PAGE, high, HUGE_PAGE)


def copy_safely(file: memoryview, target: memoryview) -> None:
    """Fills `target` as far as a `mapped` file still reaches. A pipe reports its end without SIGBUS."""
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        done = 0
        while done < len(target):
            os.write(writing, file[done : len(target)])
            done += os.readv(reading, [target[done:]])
    except OSError as error:
        if error.errno != errno.EFAULT:
            raise
    finally:
        os.close(reading)
        os.close(writing)


def in_parallel(function: Callable[[T], Outcome], items: Sequence[T], nbytes: int) -> list[Outcome]:
    """`function` of each item, on a few threads if together they pass over enough bytes without the GIL."""
    count = min(nbytes // _BYTES_FOR_A_THREAD, _MOST_THREADS, len(os.sched_getaffinity(0)), len(items))
    if count < 2:
        return list(map(function, items))
    import threading  # Small models start without it.

    results: dict[int, Outcome] = {}
    waiting = iter(list(enumerate(items)))

    def work() -> None:
        with suppress(Exception):  # The caller meets it again, below.
            for position, item in waiting:
                results[position] = function(item)

    helpers = [threading.Thread(target=work) for _ in range(count - 1)]
    try:
        with suppress(RuntimeError):  # No more threads can be started.
            for helper in helpers:
                helper.start()
        work()
    finally:
        list(waiting)
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    return [results[n] if n in results else function(item) for n, item in enumerate(items)]


def address(memory: memoryview | mmap.mmap) -> int:
    return np.frombuffer(memory, np.uint8).ctypes.data


def _call(function: Callable[..., int], *arguments: int) -> None:
    if function(*map(ctypes.c_long, arguments)) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
