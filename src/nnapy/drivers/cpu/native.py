"""Memory for code and data, and the one pool of worker threads that a process has."""

import ctypes
import mmap
import os
from collections.abc import Callable

import numpy as np

from nnapy.drivers.cpu.abi import Pool, Worker
from nnapy.drivers.cpu.processor import usable_cores
from nnapy.graph import Array
from nnapy.graph.errors import UnavailableDevice
from nnapy.hal.pages import allocate
from nnapy.lazy import unforked

_FUTEX_NUMBERS = {"x86_64": 202, "aarch64": 98}
_libc = ctypes.CDLL(None, use_errno=True)


def address(array: Array) -> int:
    return array.ctypes.data


def executable(code: bytes) -> Array:
    """`code` in memory that can be run, and no longer written."""
    memory = allocate(len(code))
    memory[:] = np.frombuffer(code, np.uint8)
    if _libc.mprotect(
        ctypes.c_void_p(address(memory)), ctypes.c_size_t(len(code)), mmap.PROT_READ | mmap.PROT_EXEC
    ):
        raise UnavailableDevice(f"this process may not run generated code: {os.strerror(ctypes.get_errno())}")
    memory.flags.writeable = False
    return memory


class ThreadPool:
    """Its threads start in native code when first hired, and outlive Python: its memory is never freed."""

    _shared: "ThreadPool | None" = None

    def __init__(self, code: bytes, starts: dict[str, int]) -> None:
        self._code = executable(code)
        self._words = allocate(8 * (Pool.WORKERS + Worker.WORDS * (os.cpu_count() or 1))).view(np.int64)
        self._words[Pool.FUTEX_NUMBER] = _FUTEX_NUMBERS[os.uname().machine]
        self._words[Pool.WORK] = address(self._code) + starts["work"]
        for word, name in enumerate(Pool.FUNCTIONS, Pool.FIRST_FUNCTION):
            self._words[word] = ctypes.cast(getattr(_libc, name), ctypes.c_void_p).value or 0
        self.address = address(self._words)
        # Without argument types, a call converts nothing. It releases the GIL.
        function = ctypes.CFUNCTYPE(ctypes.c_int)
        self.run: Callable[[object], int] = function(address(self._code) + starts["run"])
        self.resume: Callable[[object], int] = function(address(self._code) + starts["resume"])
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        os.register_at_fork(after_in_child=self._forget_workers)

    @classmethod
    def shared(cls, runner: tuple[bytes, dict[str, int]], helpers: int) -> "ThreadPool":
        if cls._shared is None:
            with unforked:
                cls._shared = cls._shared or cls(*runner)
        if helpers:
            cls._shared._words[Pool.SIZE] = min(usable_cores(), os.cpu_count() or 1) - 1
        return cls._shared

    def _forget_workers(self) -> None:
        self._words[Pool.WORKERS :] = 0
