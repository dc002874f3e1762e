"""The owner's end of a burst. A request is sent once, and from then on is named by a slot in the mailbox."""

import os
from typing import Any

from nnapy.drivers.isolated.mailbox import DEADLINE, NEWS, SLOT, Listener, Mailbox
from nnapy.drivers.isolated.process import INTERRUPTED, Process
from nnapy.drivers.isolated.wire import RemoteHandle
from nnapy.hal import Request
from nnapy.hal.fence import seconds_until

# Both processes keep the memory of this many requests mapped, until the burst is collected.
_SLOTS = 16


class Channel:
    """For one thread at a time, and one life of the process."""

    def __init__(self, process: Process, model: RemoteHandle, deadline: int | None = None) -> None:
        self.process, self._connection, self._mailbox = process, process.connect(), Mailbox.create()
        self.staging = self._connection.staging
        self._connection.call(process, "open_burst", model, self._mailbox, deadline=deadline)
        self._words, self._asked = self._mailbox.words, self._mailbox.asked.fileno()
        self._listener = Listener(self._mailbox.answered, process.death.fileno())
        # The most recently used is last. A request is kept so that the identities in its key stay its own.
        self._installed: dict[object, tuple[int, Request]] = {}
        self._replies: dict[int, Any] = {}

    def slot_for(self, request: Request, is_bound: bool = False) -> int:
        """The slot that holds `request`, apart from its deadline."""
        pools, inputs, outputs, limits, measure_timing, attributes = request
        key = (*map(id, pools), inputs, outputs, limits.loop_timeout, measure_timing, *attributes.items())
        if key in self._installed:
            slot, request = self._installed.pop(key)
        else:
            if len(self._installed) == _SLOTS:
                del self._installed[next(iter(self._installed))]
            slot = min(set(range(_SLOTS)).difference(slot for slot, _ in self._installed.values()))
            self._connection.call(self.process, "install", slot, request, is_bound, deadline=limits.deadline)
        self._installed[key] = slot, request
        return slot

    def run(self, slot: int, deadline: int | None = None) -> Any:
        """What the driver answers. If that is as last time, it is the very same object."""
        process, words = self.process, self._words
        limit = process.limit(deadline)
        words[SLOT], words[DEADLINE] = slot, deadline or 0
        try:
            os.eventfd_write(self._asked, 1)
            is_answered = self._listener.wait(seconds_until(limit))
            is_news = is_answered and words[NEWS]
        except BaseException:
            process.end(INTERRUPTED)
            raise
        if not is_answered:
            raise process.failure(deadline, limit)
        if is_news:
            self._replies.pop(slot, None)
            self._replies[slot] = self._connection.exchange(process, None, deadline)
        return self._replies[slot]
