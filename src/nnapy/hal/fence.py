"""A fence: a descriptor that `poll` reports readable once it is signalled."""

import os
import struct
import time
import weakref
from collections.abc import Sequence

from nnapy.graph import BadData, OpFailed
from nnapy.graph.errors import MissedDeadlineTransient, ResourceExhaustedTransient

# SYNC_IOC_FILE_INFO and struct sync_file_info, from linux/sync_file.h. The status is the one field kept.
_SYNC_FILE_INFO = 0xC0383E04
_SYNC_FILE_STATUS = struct.Struct("32xi20x")
# What poll and the locks of `threading` accept. A wait that is longer still is as good as endless.
_LONGEST_WAIT_SECONDS = 2_000_000


def seconds_until(deadline: int | None) -> float | None:
    """The timeout for a wait that ends at `deadline`, on the clock of `time.monotonic_ns`."""
    left = None if deadline is None else max(deadline - time.monotonic_ns(), 0) / 1e9
    return None if left is None or left > _LONGEST_WAIT_SECONDS else left


class Fence:
    """A Linux sync file, or an eventfd whose count is 1 for success and more for failure.

    Nothing here reads the descriptor, so any number of waiters see one signal.
    """

    def __init__(self, fd: int | None = None) -> None:
        """A duplicate of `fd`, or by default a new fence for `signal`."""
        try:
            self._fd = os.eventfd(0, os.EFD_CLOEXEC) if fd is None else os.dup(fd)
        except (OSError, OverflowError) as error:
            if fd is None:
                raise ResourceExhaustedTransient(f"cannot create a fence: {error}") from error
            raise BadData(f"cannot use descriptor {fd} as a fence: {error}") from error
        weakref.finalize(self, os.close, self._fd).atexit = False

    def fileno(self) -> int:
        """The descriptor, which stays this object's."""
        return self._fd

    def signal(self, failed: bool = False) -> None:
        os.eventfd_write(self._fd, 2 if failed else 1)

    def ready(self, deadline: int | None = 0) -> bool:
        """Whether it has ended, well or badly, by `deadline`. None waits for ever, and 0 not at all."""
        return bool(self._poll(seconds_until(deadline)))

    def failed(self) -> bool:
        """Whether a fence that is ready tells of a failure."""
        import fcntl  # Most programs start without these.
        import select

        if not self._poll(0) & select.POLLIN:
            return True
        try:
            info = fcntl.ioctl(self._fd, _SYNC_FILE_INFO, bytes(_SYNC_FILE_STATUS.size))
        except OSError:
            return self._eventfd_count() > 1
        return bool(_SYNC_FILE_STATUS.unpack(info)[0] < 0)

    def _poll(self, seconds: float | None) -> int:
        import select

        poller = select.poll()
        poller.register(self._fd, select.POLLIN)
        return sum(events for _, events in poller.poll(seconds and seconds * 1e3))

    def _eventfd_count(self) -> int:
        """Only /proc tells the count without consuming it. 0 for other kinds of descriptor."""
        with open(f"/proc/self/fdinfo/{self._fd}", "rb") as info:
            return sum(int(line.split()[1], 16) for line in info if line.startswith(b"eventfd-count:"))


def wait_for_all(fences: Sequence[Fence], deadline: int | None = None) -> None:
    """Returns once every fence is signalled. Raises if one fails, or at the deadline."""
    for position, fence in enumerate(fences):
        if not fence.ready(deadline):
            raise MissedDeadlineTransient(f"the deadline passed while waiting for dependency {position}")
        if fence.failed():
            raise OpFailed(f"dependency {position} failed")
