"""Something that will end, well or badly: a started execution, or a fence from elsewhere."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Generator
from typing import Any

from nnapy.graph import BadData, Error, OpFailed
from nnapy.graph.errors import DeadObject, ResourceExhaustedTransient
from nnapy.hal import Fence
from nnapy.hal.fence import seconds_until
from nnapy.hal.status import describe
from nnapy.runtime import checks


class Event:
    """Wait on it, or await it in asyncio. Either raises the failure, as often as it is asked."""

    def __init__(self, fence: Fence | None) -> None:
        self.fence = fence

    @staticmethod
    def from_fd(fd: int) -> "Event":
        """The event of a sync file or an eventfd. The descriptor is duplicated."""
        if checks.integer(fd, "a fence's descriptor") <= 0:
            raise BadData(f"a fence's descriptor must be positive, not {fd}")
        return Event(Fence(fd))

    def to_fd(self) -> int:
        """A duplicate of the fence's descriptor, for the caller to close."""
        try:
            return os.dup(self._fence().fileno())
        except OSError as error:
            raise ResourceExhaustedTransient(f"cannot duplicate the fence's descriptor: {error}") from error

    @property
    def done(self) -> bool:
        return self.ended_by(0)

    def wait(self, timeout: float | None = None) -> None:
        """Raises the failure, if any, or the built-in TimeoutError after `timeout` seconds."""
        deadline = None if timeout is None else time.monotonic_ns() + checks.nanoseconds(timeout)
        if not self.ended_by(deadline):
            raise TimeoutError(f"the event has not ended after {timeout} s")
        self._raise_failure()

    def __await__(self) -> Generator[Any, None, None]:
        import asyncio  # Slow to import, and loaded already if this runs.

        if not self.done:
            ended, loop = asyncio.Event(), asyncio.get_running_loop()
            with self._watched(loop, ended.set):
                yield from ended.wait().__await__()
        self.wait()

    def _fence(self) -> Fence:
        if self.fence is None:
            raise BadData("the event has no fence: only a fenced start or a descriptor gives one")
        return self.fence

    def ended_by(self, deadline: int | None) -> bool:
        """Waits until `deadline` at most, on the clock of `time.monotonic_ns`."""
        return self._fence().ready(deadline)

    def _raise_failure(self) -> None:
        if self._fence().failed():
            raise OpFailed("the fence was signalled with an error")

    @contextlib.contextmanager
    def _watched(self, loop: Any, wake: Callable[[], None]) -> Generator[None, None, None]:
        # A loop watches a descriptor for one waiter only, so each gets its own.
        own = Fence(self._fence().fileno())
        loop.add_reader(own.fileno(), wake)
        try:
            yield
        finally:
            loop.remove_reader(own.fileno())


class Work(Event):
    """Runs `job` on a thread of its own, which ends with it. Then signals `fence`, if given."""

    def __init__(self, job: Callable[[], None], fence: Fence | None) -> None:
        super().__init__(fence)
        self._process = os.getpid()
        self._ended = False
        self._failure: Error | None = None
        self._watchers: list[Callable[[], None]] = []
        # A dependency may never be signalled, and must not keep the process from exiting.
        self._thread = threading.Thread(target=self._run, args=(job,), name="nnapy execution", daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            raise ResourceExhaustedTransient(f"cannot start a thread: {error}") from error

    def _run(self, job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            # Without its traceback, which would tie this event and the execution into a cycle.
            self._failure = Error.of(
                error.code if isinstance(error, Error) else OpFailed.code, describe(error)
            )
        self._ended = True
        if self.fence is not None:
            self.fence.signal(failed=self._failure is not None)
        for watcher in tuple(self._watchers):
            watcher()

    def ended_by(self, deadline: int | None) -> bool:
        if os.getpid() != self._process:
            return True
        # Once the job is over, so nearly is the thread, and no waiter should find it still there.
        self._thread.join(None if self._ended else seconds_until(deadline))
        return self._ended

    def _raise_failure(self) -> None:
        if not self._ended:
            raise DeadObject(
                "the execution was started before this process was forked, and runs in its parent"
            )
        if self._failure is not None:
            raise Error.of(self._failure.code, str(self._failure))

    @contextlib.contextmanager
    def _watched(self, loop: Any, wake: Callable[[], None]) -> Generator[None, None, None]:
        def watcher() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(wake)

        self._watchers.append(watcher)
        if self._ended:
            wake()
        try:
            yield
        finally:
            self._watchers.remove(watcher)
