"""Waits for a driver's callback, which may come late, twice or never."""

import queue
import weakref
from collections.abc import Callable
from typing import Any

from nnapy.graph import OpFailed
from nnapy.graph.errors import MissedDeadlineTransient
from nnapy.hal.fence import seconds_until
from nnapy.hal.status import Status, raise_unless_none

_DROPPED = object()


def called_back(launch: Callable[[Callable[[Any], None]], Status], deadline: int | None) -> Any:
    """Launches something asynchronous, and waits for what it passes to its callback."""
    answers: queue.SimpleQueue[object] = queue.SimpleQueue()

    def notify(answer: object) -> None:
        answers.put(answer)

    # A driver that lets go of the callback will never call it.
    weakref.finalize(notify, answers.put, _DROPPED).atexit = False
    status = launch(notify)
    del notify
    raise_unless_none(status, "the launch failed")
    try:
        answer = answers.get(timeout=seconds_until(deadline))
    except queue.Empty:
        raise MissedDeadlineTransient("it had not called back by the deadline") from None
    if answer is _DROPPED:
        raise OpFailed("it dropped its callback without calling it")
    if not answers.empty() and answers.get() is not _DROPPED:
        raise OpFailed("it called its callback twice")
    return answer
