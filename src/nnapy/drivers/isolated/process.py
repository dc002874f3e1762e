"""Starts, calls and ends a driver's process.

The process is tied to its owner by a lifeline: a pipe on which nothing is written, set up so that the
kernel sends SIGKILL to the driver's process group when the writing end closes. That needs no help from
either side, so it holds when the owner is killed and when the driver is stuck in native code.
(PR_SET_PDEATHSIG would fire as soon as the *thread* that started the process ended.)
"""

import contextlib
import fcntl
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

from nnapy.drivers.isolated.staging import Staging
from nnapy.drivers.isolated.wire import Outgoing, Received, RemoteHandle, send_descriptors
from nnapy.graph import Error, ResultCode
from nnapy.graph.errors import DeadObject, MissedDeadlineTransient, ResourceExhaustedTransient
from nnapy.hal import Fence
from nnapy.hal.fence import seconds_until
from nnapy.lazy import unforked

_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from nnapy.drivers.isolated.host import main; main(int(sys.argv[1]))"
)
# What a driver gets, after a deadline, to report the miss itself and keep its process.
_GRACE_NANOSECONDS = 50_000_000
# A process that is stuck in the kernel cannot be killed, and is not waited for longer than this.
_DYING_SECONDS = 5
_MOST_IDLE_CONNECTIONS = 8
# The driver could otherwise write to memory that the caller has taken back.
INTERRUPTED = "was ended, because a call to it was interrupted"

_running: "weakref.WeakSet[Process]" = weakref.WeakSet()


class Process:
    """One life of a driver's process. `patience` is the seconds allowed to a call with no deadline."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        # Why it ended, once it has.
        self.fate = ""
        self.is_loaded = False
        self.restoring = threading.Lock()
        self._idle: list[Connection] = []
        self._released: deque[int] = deque()
        try:
            # No fork may copy a lifeline that `_running` does not lead to yet.
            with unforked:
                self._start()
        except OSError as error:
            raise ResourceExhaustedTransient(f"cannot start a process for it: {error}") from error

    def _start(self) -> None:
        with contextlib.ExitStack() as temporary:
            self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            temporary.enter_context(theirs)
            self._control.setblocking(False)
            owned = contextlib.ExitStack()
            self._finish = weakref.finalize(self, owned.close)
            owned.enter_context(self._control)
            watched, lifeline = os.pipe()
            owned.callback(os.close, watched)
            owned.callback(os.close, lifeline)
            self._child = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOT, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), watched),
                start_new_session=True,
            )
            owned.callback(_kill, self._child)
            fcntl.fcntl(watched, fcntl.F_SETOWN, -self._child.pid)
            fcntl.fcntl(watched, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
            # Unlike the end of a socket, this is seen even if the driver has children that hold the socket.
            temporary.callback(os.close, pidfd := os.pidfd_open(self._child.pid))
            self.death = Fence(pidfd)
            _running.add(self)

    @property
    def pid(self) -> int:
        return self._child.pid

    def is_alive(self) -> bool:
        if not self.fate and self.death.ready():
            self.end()
        return not self.fate

    def end(self, fate: str = "") -> None:
        """Returns once the process can no longer touch any memory. By default it is taken to have died."""
        self.fate = self.fate or fate
        _kill(self._child)
        self.fate = self.fate or _described(self._child.returncode)
        self._finish()
        self._idle.clear()

    def disown(self) -> None:
        """In a forked child: closes the copies of the descriptors, and leaves the process be."""
        self._child.returncode = 0
        self.end("belongs to the parent of this forked process")

    def failure(self, deadline: int | None, limit: int) -> Error:
        """Ends a process that has hung up or had not answered at `limit`, and gives the error."""
        if time.monotonic_ns() < limit:
            # Python closes its sockets a little before it exits.
            self.death.ready(time.monotonic_ns() + _GRACE_NANOSECONDS)
            self.end()
            return DeadObject(f"its process {self.fate}")
        cause = "by the deadline" if deadline is not None else f"in {self.patience:g} s"
        self.end(f"was ended, because another call had no answer {cause}")
        return MissedDeadlineTransient(f"it had not answered {cause}, so its process was ended")

    def limit(self, deadline: int | None) -> int:
        """When to give up on a call that begins now."""
        if deadline is None:
            return time.monotonic_ns() + int(self.patience * 1e9)
        return deadline + _GRACE_NANOSECONDS

    def call(self, *message: object, deadline: int | None = None) -> Any:
        """The result of a method of the host's `Conversation`."""
        with self.borrowed() as connection:
            return connection.call(self, *message, deadline=deadline)

    @contextlib.contextmanager
    def borrowed(self) -> "Iterator[Connection]":
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self.connect()
        try:
            yield connection
        finally:
            if not self.fate and len(self._idle) < _MOST_IDLE_CONNECTIONS:
                self._idle.append(connection)

    def connect(self) -> "Connection":
        try:
            ours, theirs = socket.socketpair()
        except OSError as error:
            raise ResourceExhaustedTransient(f"cannot connect to its process: {error}") from error
        connection, limit = Connection(ours), self.limit(None)
        with theirs:
            while not self.fate:
                try:
                    send_descriptors(self._control, b"+", [theirs.fileno()])
                    return connection
                except BlockingIOError:
                    if time.monotonic_ns() > limit:
                        break
                    time.sleep(0.001)
                except OSError:
                    break
        raise self.failure(None, limit)

    def handle(self, number: int) -> RemoteHandle:
        """The host lets go of its object when this is collected."""
        handle = RemoteHandle(number)
        weakref.finalize(handle, self._release, number).atexit = False
        return handle

    def _release(self, number: int) -> None:
        """Runs in the collector, so it never blocks. What finds no room goes with the next one."""
        self._released.append(number)
        with contextlib.suppress(IndexError):
            while not self.fate:
                number = self._released.popleft()
                try:
                    self._control.send(b"%d" % number, socket.MSG_NOSIGNAL)
                except OSError:
                    self._released.append(number)
                    return


class Connection:
    """For one thread at a time. A thread of the host serves it until it is collected."""

    def __init__(self, peer: socket.socket) -> None:
        self.peer, self.staging = peer, Staging()
        peer.setblocking(False)
        weakref.finalize(self, peer.close)

    def call(self, process: Process, *message: object, deadline: int | None = None) -> Any:
        return self.exchange(process, Outgoing(message), deadline)

    def exchange(self, process: Process, message: Outgoing | None, deadline: int | None) -> Any:
        """Sends `message`, if there is one, and gives the next answer or raises the error that it holds."""
        limit = process.limit(deadline)

        def wait_for(event: int) -> None:
            poller = select.poll()
            poller.register(self.peer, event)
            poller.register(process.death, select.POLLIN)
            seconds = seconds_until(limit)
            if self.peer.fileno() not in dict(poller.poll(seconds and seconds * 1e3)):
                raise EOFError

        if process.fate:
            raise DeadObject(f"its process {process.fate}")
        try:
            if message is not None:
                message.send(self.peer, lambda: wait_for(select.POLLOUT))
            answer = Received(self.peer, lambda: wait_for(select.POLLIN))
        except (EOFError, OSError):
            answer = None
        except BaseException:
            process.end(INTERRUPTED)
            raise
        if answer is None:
            raise process.failure(deadline, limit)
        code, result = answer.unpack()
        if code != ResultCode.NO_ERROR:
            raise Error.of(code, result)
        return result


def _kill(child: "subprocess.Popen[bytes]") -> None:
    child.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_DYING_SECONDS)


def _described(status: int | None) -> str:
    if status is not None and status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return "has stopped answering" if status is None else f"exited with status {status}"


def _disown_all() -> None:
    """In a forked child, which starts processes of its own when it needs them."""
    for process in list(_running):
        process.disown()


os.register_at_fork(after_in_child=_disown_all)
