"""The queue of a burst: a few words of shared memory, and a bell for each direction.

A burst has one request in flight, so one entry is enough. A bell is an eventfd. Python has no memory
barrier, and ringing and answering one orders the words on every processor. A waiter spins briefly,
since the answer often comes sooner than a sleeping thread could be woken.
"""

import os
import select
import time
from typing import NamedTuple

from nnapy.hal import Fence, SharedMemory

# The words. The owner writes which request to run and its deadline, or 0. The host writes whether
# there is news: if not, the request gave the same reply as it did last time.
SLOT, DEADLINE, NEWS = range(3)
_WORDS = 3
_SPIN_NANOSECONDS = 100_000
# After a spin in vain, this many waits sleep at once. The other side may be slow, or it may be on
# this very processor, where spinning only keeps it from running.
_WAITS_WITHOUT_SPIN = 64


class Mailbox(NamedTuple):
    memory: SharedMemory
    asked: Fence
    answered: Fence

    @staticmethod
    def create() -> "Mailbox":
        return Mailbox(SharedMemory.allocate(8 * _WORDS), Fence(), Fence())

    @property
    def words(self) -> memoryview:
        return memoryview(self.memory).cast("q")


class Listener:
    """Waits for `bell`, or for any of the `others` to be readable."""

    def __init__(self, bell: Fence, *others: int) -> None:
        self._bell = bell.fileno()
        self._rung = (self._bell, select.POLLIN)
        poller = select.poll()
        for descriptor in (self._bell, *others):
            poller.register(descriptor, select.POLLIN)
        self._poll = poller.poll
        self._sleeps_left = 0

    def wait(self, seconds: float | None) -> bool:
        """Whether the bell rang, and not something else or nothing in time."""
        if self._sleeps_left:
            self._sleeps_left -= 1
            events = self._poll(seconds and seconds * 1e3)
        else:
            events = self._spin() or self._poll(seconds and seconds * 1e3)
        if self._rung not in events:
            return False
        os.eventfd_read(self._bell)
        return True

    def _spin(self) -> list[tuple[int, int]]:
        until = time.monotonic_ns() + _SPIN_NANOSECONDS
        while not (events := self._poll(0)):
            if time.monotonic_ns() > until:
                self._sleeps_left = _WAITS_WITHOUT_SPIN
                break
        return events
