"""Runs work where no signal handler can break into it, while the caller stays open to Ctrl-C.

llvmlite needs this. An exception between two of its lines can leave its lock held or free a module after its
context, and one inside its finalizers is discarded. One of its calls can also last for seconds.
"""

import _thread
import atexit
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeVar

from nnapy.lazy import unforked

T = TypeVar("T")


def sheltered(work: Callable[[], T]) -> T:
    """After an interrupt the work goes on to its end, which a fork and the process's exit wait for."""
    outcomes: SimpleQueue[T | BaseException] = SimpleQueue()

    def run() -> None:
        with unforked:
            try:
                outcomes.put(work())
            except BaseException as error:
                outcomes.put(error)

    try:
        # Python runs handlers only in its main thread. A `Thread` would bring locks and finalizers to that.
        _thread.start_new_thread(run, ())
    except RuntimeError:  # Python is exiting, or the process may have no more threads.
        run()
    if isinstance(outcome := outcomes.get(), BaseException):
        raise outcome
    return outcome


@atexit.register
def _wait() -> None:
    """Exiting destroys LLVM's globals."""
    with unforked:
        pass
