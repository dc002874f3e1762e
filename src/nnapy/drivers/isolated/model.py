"""The owner's stand-ins for a prepared model, a burst and a buffer in the driver's process."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, cast

from nnapy.drivers.isolated.burst import Channel
from nnapy.drivers.isolated.process import Process
from nnapy.drivers.isolated.staging import Staged
from nnapy.drivers.isolated.wire import RemoteHandle
from nnapy.graph import Array, BadData, Graph, OpFailed
from nnapy.graph.errors import DeadObject, MissedDeadlineTransient
from nnapy.hal import Buffer, Kernel, OutputShape, PreparedModel, PrepareOptions, Reply, Request
from nnapy.hal.fence import seconds_until
from nnapy.hal.request import tensors_of
from nnapy.hal.status import raise_unless_none


class IsolatedBuffer(Buffer):
    """Its contents are lost with the process."""

    def __init__(self, process: Process, handle: RemoteHandle) -> None:
        self.process, self.handle = process, handle

    def read(self) -> Array:
        return cast(Array, self.process.call("invoke", self.handle, "read"))

    def write(self, value: Array) -> None:
        self.process.call("invoke", self.handle, "write", value)


class IsolatedModel(PreparedModel):
    """Is prepared again in each new process. `running` gives the current one, and starts it if need be."""

    def __init__(self, running: Callable[[], Process], graph: Graph, options: PrepareOptions) -> None:
        self._running, self._graph, self._options = running, graph, options
        self._remote: tuple[Process, RemoteHandle] | None = None
        self.remote(options.deadline)
        self._options = options._replace(deadline=None)

    def remote(self, deadline: int | None = None) -> tuple[Process, RemoteHandle]:
        """A live process, and the model there."""
        remote = self._remote
        if remote is not None and remote[0].is_alive():
            return remote
        return self._prepare() if deadline is None else _by_deadline(self._prepare, deadline)

    def _prepare(self) -> tuple[Process, RemoteHandle]:
        process, options = self._running(), self._options
        # Of the callers that find the same process gone, only the first prepares the model again.
        with process.restoring if self._remote else contextlib.nullcontext():
            if self._remote is None or self._remote[0] is not process:
                _check_not_late(options.deadline)
                number = process.call("prepare", self._graph, options, deadline=options.deadline)
                self._remote = process, process.handle(number)
            return self._remote

    def execute(self, request: Request) -> Reply:
        deadline = request.limits.deadline
        process, handle = self.remote(deadline)
        with process.borrowed() as connection:
            staged = connection.staging.stage(_with_handles(request, process))
            staged.copy_in()
            _check_not_late(deadline)
            reply = connection.call(process, "invoke", handle, "execute", staged.request, deadline=deadline)
            staged.copy_out(reply)
        return cast(Reply, reply)

    def burst(self) -> PreparedModel:
        return IsolatedBurst(self)

    def bind(self, inputs: Sequence[Array | None], outputs: Sequence[Array]) -> Callable[[], object]:
        request = Request.of(
            tensors_of(self._graph.parameters, inputs), tensors_of(self._graph.results, outputs)
        )
        return _BoundRun(self, request).run

    def kernels(self) -> Sequence[Kernel]:
        return cast(Sequence[Kernel], self._invoke("kernels"))

    def profile(self, inputs: Sequence[Array | None]) -> Sequence[float]:
        return cast(Sequence[float], self._invoke("profile", list(inputs)))

    def _invoke(self, method: str, *arguments: object) -> Any:
        process, handle = self.remote()
        return process.call("invoke", handle, method, *arguments)


class IsolatedBurst(PreparedModel):
    def __init__(self, model: IsolatedModel) -> None:
        self._model = model
        self._channel: Channel | None = None

    def execute(self, request: Request) -> Reply:
        deadline, channel = request.limits.deadline, self._channel
        if channel is None or not channel.process.is_alive():
            channel = self._channel = Channel(*self._model.remote(deadline), deadline)
        staged = channel.staging.stage(_with_handles(request, channel.process))
        staged.copy_in()
        _check_not_late(deadline)
        reply = channel.run(channel.slot_for(staged.request), deadline)
        staged.copy_out(reply)
        return cast(Reply, reply)


class _BoundRun:
    """A burst of one request. With all its tensors in shared memory, a run only rings the bell."""

    def __init__(self, model: IsolatedModel, request: Request) -> None:
        self._model, self._request = model, request
        self._shapes = [OutputShape(output.operand.shape) for output in request.outputs if output]
        self._open: tuple[Channel, int, Staged] | None = None
        # The last reply that passed `_check`. At first it is an object that no driver can answer.
        self._checked = object()

    def run(self) -> None:
        if self._open is None or self._open[0].process.fate:
            channel = Channel(*self._model.remote())
            staged = channel.staging.stage(self._request)
            # A driver may read its inputs as it binds them.
            staged.copy_in()
            self._open = channel, channel.slot_for(staged.request, is_bound=True), staged
        channel, slot, staged = self._open
        staged.copy_in()
        try:
            if (reply := channel.run(slot)) is not self._checked:
                self._check(reply)
        except BaseException:
            # A burst that fails may be broken.
            self._open = None
            raise
        for shared, private in staged.outputs.values():
            private[...] = shared

    def _check(self, reply: object) -> None:
        if not isinstance(reply, Reply):
            raise OpFailed(f"it gave a {type(reply).__name__}, not a Reply")
        raise_unless_none(reply.status, reply.message)
        if reply.shapes and list(reply.shapes) != self._shapes:
            raise OpFailed(f"it reported the output shapes {[each.shape for each in reply.shapes]}")
        self._checked = reply


def _with_handles(request: Request, process: Process) -> Request:
    """With each buffer as the handle that turns into the driver's own on arrival."""
    pools: list[Any] = list(request.pools)
    for position, pool in enumerate(pools):
        if isinstance(pool, Buffer):
            if not isinstance(pool, IsolatedBuffer):
                raise BadData("it was given a buffer of another device")
            if pool.process is not process:
                raise DeadObject(f"a buffer was lost when its process {pool.process.fate}")
            pools[position] = pool.handle
    return request._replace(pools=tuple(pools))


def _check_not_late(deadline: int | None) -> None:
    """Others may be using the process, and must not lose it to a request that is already late."""
    if deadline is not None and time.monotonic_ns() > deadline:
        raise MissedDeadlineTransient("the deadline passed before its process could be asked")


def _by_deadline(
    restart: Callable[[], tuple[Process, RemoteHandle]], deadline: int
) -> tuple[Process, RemoteHandle]:
    """A restart goes on after the deadline. Otherwise a driver with short ones would never come back."""
    restarted: Future[tuple[Process, RemoteHandle]] = Future()

    def work() -> None:
        try:
            restarted.set_result(restart())
        except Exception as error:
            restarted.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    if not wait([restarted], seconds_until(deadline)).done:
        raise MissedDeadlineTransient("its process had not started again by the deadline")
    return restarted.result()
