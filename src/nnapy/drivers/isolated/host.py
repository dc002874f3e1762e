"""The driver's process. It serves each of the owner's connections on a thread."""

import contextlib
import functools
import itertools
import os
import socket
import threading
from collections.abc import Callable
from typing import Any, cast

from nnapy.drivers.isolated.mailbox import DEADLINE, NEWS, SLOT, Listener, Mailbox
from nnapy.drivers.isolated.source import DriverSource
from nnapy.drivers.isolated.wire import Outgoing, Received, receive_descriptors
from nnapy.graph import Array, BadData, Error, Graph, Operand, ResultCode
from nnapy.graph.errors import UnavailableDevice
from nnapy.hal import Driver, PreparedModel, PrepareOptions, Reply, Request, Role, Status
from nnapy.hal.driver import TRAITS, prepared_by
from nnapy.hal.memory import tensor_in
from nnapy.hal.status import describe

_SUCCESS = Reply(Status.NONE)


class DriverHost:
    """What all connections share: the driver, and the objects that the owner has handles to."""

    def __init__(self) -> None:
        self.objects: dict[int, object] = {}
        self.numbers = itertools.count()
        self.loading = threading.Lock()
        self.drivers: tuple[Driver, ...] = ()
        self.driver: Driver

    def keep(self, value: object) -> int:
        number = next(self.numbers)
        self.objects[number] = value
        return number


class Conversation:
    """One connection. A message holds the name of a method, and its arguments."""

    def __init__(self, host: DriverHost, peer: socket.socket) -> None:
        self._host, self._peer = host, peer
        # The rest is for a connection that is a burst.
        self._mailbox: Mailbox | None = None
        self._model = PreparedModel()
        # Each takes a deadline, and gives a reply.
        self._slots: dict[int, Callable[[int], object]] = {}
        self._replies: dict[int, object] = {}

    def load(self, source: DriverSource) -> tuple[dict[str, Any], list[str]]:
        """The driver's traits, and the names of all that come from the same source."""
        with self._host.loading:
            drivers = self._host.drivers = self._host.drivers or source.drivers()
        names = [driver.name for driver in drivers]
        if source.name is not None and source.name not in names:
            raise UnavailableDevice(f"there is no device {source.name!r} among {', '.join(names)}")
        driver = self._host.driver = drivers[names.index(source.name or names[0])]
        return {trait: getattr(driver, trait) for trait in TRAITS}, names

    def supports(self, graph: Graph) -> list[str | None]:
        return list(self._host.driver.supports(graph))

    def wait(self) -> None:
        self._host.driver.wait()

    def prepare(self, graph: Graph, options: PrepareOptions) -> int:
        return self._host.keep(prepared_by(self._host.driver, graph, options))

    def allocate(self, operand: Operand, roles: list[Role]) -> int | None:
        buffer = self._host.driver.allocate(operand, roles)
        return None if buffer is None else self._host.keep(buffer)

    def invoke(self, target: object, method: str, *arguments: object) -> object:
        return getattr(target, method)(*arguments)

    def open_burst(self, model: PreparedModel, mailbox: Mailbox) -> None:
        self._model, self._mailbox = model.burst(), mailbox

    def install(self, slot: int, request: Request, is_bound: bool) -> None:
        """Keeps `request` for the mailbox to name. A bound one has its final shapes, and no limits."""
        model = self._model
        self._replies.pop(slot, None)
        if is_bound and (not model.takes_requests or type(model).bind is not PreparedModel.bind):
            self._slots[slot] = functools.partial(_run_bound, _bound(model, request))
        else:
            self._slots[slot] = functools.partial(_execute, model, request)

    def serve(self) -> None:
        with self._peer, contextlib.suppress(EOFError, ConnectionError):
            while self._mailbox is None:
                self._answer()
            self._serve_burst(self._mailbox)

    def _answer(self) -> None:
        message = Received(self._peer)
        try:
            method, *arguments = message.unpack(self._host.objects)
            answer = _packed(getattr(self, method)(*arguments))
        except BaseException as error:
            answer = _failure(error)
        answer.send(self._peer)

    def _serve_burst(self, mailbox: Mailbox) -> None:
        listener, words = Listener(mailbox.asked, self._peer.fileno()), mailbox.words
        answered = mailbox.answered.fileno()
        while True:
            if not listener.wait(None):
                self._answer()
                continue
            slot = words[SLOT]
            try:
                reply = self._slots[slot](words[DEADLINE])
                is_news = slot not in self._replies or reply != self._replies[slot]
                news = _packed(reply) if is_news else None
                self._replies[slot] = reply
            except BaseException as error:
                self._replies.pop(slot, None)
                news = _failure(error)
            words[NEWS] = news is not None
            os.eventfd_write(answered, 1)
            if news is not None:
                news.send(self._peer)


def main(control_descriptor: int) -> None:
    """A message on the control socket is a new connection, or the number of an object to let go of."""
    host, control = DriverHost(), socket.socket(fileno=control_descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            text, descriptors = receive_descriptors(control, 32)
            for descriptor in descriptors:
                session = Conversation(host, socket.socket(fileno=descriptor))
                threading.Thread(target=session.serve, daemon=True).start()
                del session
            if text.isdigit():
                host.objects.pop(int(text), None)
    # A driver's own threads must not keep the process alive.
    os._exit(0)


def _packed(result: object) -> Outgoing:
    try:
        return Outgoing((ResultCode.NO_ERROR, result))
    except BadData as error:
        return Outgoing((ResultCode.OP_FAILED, f"its answer is no use: {error}"))


def _failure(error: BaseException) -> Outgoing:
    code = error.code if isinstance(error, Error) else Status.of(error).code
    return Outgoing((code, describe(error)))


def _bound(model: PreparedModel, request: Request) -> Callable[[], object]:
    wanted = [argument for argument in request.outputs if argument is not None]
    return model.bind(request.read(), [tensor_in(cast(Array, request.storage(a)), a.operand) for a in wanted])


def _run_bound(run: Callable[[], object], deadline: int) -> Reply:
    run()
    return _SUCCESS


def _execute(model: PreparedModel, request: Request, deadline: int) -> Reply:
    reply = model.execute(request._replace(limits=request.limits._replace(deadline=deadline or None)))
    # It is kept for comparison, and a driver might use its list again.
    return reply._replace(shapes=tuple(reply.shapes)) if isinstance(reply, Reply) else reply
