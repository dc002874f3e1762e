"""Work that is put off until first use, which keeps start-up short, and what forks and Ctrl-C need of it.

Only the thread that forks lives on in the child. A lock that another held is never released there, and a
module that another was importing is never finished.
"""

import _imp
import _thread
import functools
import importlib
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# A fork waits until no other thread holds this.
unforked = _thread.RLock()
# The import may itself be waiting for the thread that forks.
_LONGEST_WAIT_SECONDS = 30


def imported(reference: str) -> Any:
    """What "module:attribute" names."""
    module, _, attribute = reference.partition(":")
    return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))


def exporter(package: str, names: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """A module-level `__getattr__` for `package`, given the names that each module supplies."""
    sources = {name: module for module, listed in names.items() for name in listed}
    namespace = vars(sys.modules[package])
    namespace["__all__"] = sorted(sources)
    namespace["__dir__"] = lambda: sorted({*namespace, *sources})

    def find(name: str) -> object:
        if name not in sources:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        namespace[name] = getattr(importlib.import_module(sources[name]), name)
        return namespace[name]

    return find


class cached_attribute(Generic[T]):
    """`functools.cached_property`, without the lock that Python 3.11 shares among all instances."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


class ProcessLock:
    """A lock for each process."""

    def __init__(self) -> None:
        self._locks: dict[int, _thread.LockType] = {}

    def __call__(self) -> _thread.LockType:
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, _thread.allocate_lock())


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "nnapy"


def _imports_for_us(frame: FrameType | None) -> bool:
    """Whether a thread is in one of our modules' bodies, or in an import that our code began."""
    is_importing = False
    while frame is not None:
        is_importing |= (
            "importlib._bootstrap" in frame.f_code.co_filename or frame.f_code.co_name == "<module>"
        )
        if is_importing and _is_ours(frame):
            return True
        frame = frame.f_back
    return False


def _before_fork() -> None:
    """Waits for those imports to end. The interpreter's import lock then keeps others from beginning."""
    deadline, own = time.monotonic() + _LONGEST_WAIT_SECONDS, _thread.get_ident()
    while True:
        unforked.acquire()
        _imp.acquire_lock()
        others = (frame for thread, frame in sys._current_frames().items() if thread != own)
        if not any(map(_imports_for_us, others)) or time.monotonic() > deadline:
            return
        _after_fork()
        time.sleep(0.001)


def _after_fork() -> None:
    _imp.release_lock()
    unforked.release()


def _passing_on_interrupts(usual: Callable[[Any], object], unraisable: Any) -> None:
    """Every import ends in a callback of Python's, which would discard a Ctrl-C that arrived during it."""
    frame = sys._getframe().f_back if unraisable.exc_type is KeyboardInterrupt else None
    while frame is not None and not _is_ours(frame):
        frame = frame.f_back
    if frame is None:
        usual(unraisable)
        return

    def raise_again(thread: int) -> None:
        import ctypes

        time.sleep(0.001)  # until this hook, whose exceptions are discarded too, has returned
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt)
        )

    _thread.start_new_thread(raise_again, (_thread.get_ident(),))


sys.unraisablehook = functools.partial(_passing_on_interrupts, sys.unraisablehook)
os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
