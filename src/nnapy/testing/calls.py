"""Calls a driver directly, with no partitioning or fallback. An unexpected status is an AssertionError."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from nnapy.graph import Array, BadData, Graph, Operand, Priority
from nnapy.hal import Driver, PreparedModel, PrepareOptions, Reply, Request, SharedMemory, Status
from nnapy.hal.callbacks import called_back
from nnapy.hal.driver import prepared_by
from nnapy.hal.memory import tensor_in
from nnapy.hal.request import Located
from nnapy.hal.status import describe
from nnapy.runtime.execution.arguments import overridden


class Pools:
    """Gives each argument of `graph`, in turn, a shared memory pool of its own."""

    def __init__(self, graph: Graph) -> None:
        self._parameters, self._results = graph.parameters, graph.results
        self._inputs: list[Located] = []
        self._outputs: list[Located] = []

    def add_input(self, values: Any) -> Array:
        """Fills a pool for the next input with these stored values, and gives the view of it."""
        operand = _next(self._parameters, self._inputs, "input")
        array = np.asarray(values, operand.dtype)
        operand = operand if operand.is_static else overridden(operand, array.shape)
        if array.size != operand.size:
            raise BadData(f"input {len(self._inputs)} is {operand}, and cannot take {array.size} values")
        view = _allocated(operand)
        view[...] = array.reshape(operand.dims)
        self._inputs.append((operand, view))
        return view

    def add_output(self, room: Sequence[int] | None = None) -> Array:
        """The view of a new pool for the next output. `room` is its shape, where the graph's is unknown."""
        operand = _next(self._results, self._outputs, "output")
        view = _allocated(operand if room is None else operand._replace(shape=tuple(room)))
        self._outputs.append((operand, view))
        return view

    @property
    def request(self) -> Request:
        return Request.of(self._inputs, self._outputs)


def prepare(
    driver: Driver,
    graph: Graph,
    expect: Status = Status.NONE,
    priority: Priority = Priority.DEFAULT,
    **options: Any,
) -> PreparedModel | None:
    """The prepared model, or None after the expected failure. `options` are fields of PrepareOptions."""
    chosen = PrepareOptions(priority=priority, **options)
    try:
        # The runtime never hands a driver what it has refused. Android's drivers answer this.
        if reason := next(filter(None, driver.supports(graph)), None):
            raise Status.INVALID_ARGUMENT.error(reason)
        prepared = prepared_by(driver, graph, chosen)
    except Exception as error:
        _check("preparing", Status.of(error), expect, describe(error))
        return None
    _check("preparing", Status.NONE, expect)
    return prepared


def execute(prepared: PreparedModel, request: Request, expect: Status = Status.NONE) -> Reply:
    """Runs `request` to its end."""
    return _reply(partial(prepared.execute, request), expect)


def execute_no_wait(prepared: PreparedModel, request: Request, expect: Status = Status.NONE) -> Future[Reply]:
    """Starts `request` asynchronously. The `result()` of what this gives waits for the reply."""
    launch = partial(called_back, partial(prepared.start, request), request.limits.deadline)
    worker = ThreadPoolExecutor(1)
    pending = worker.submit(_reply, launch, expect)
    worker.shutdown(wait=False)
    return pending


def _next(operands: Sequence[Operand], added: Sequence[object], noun: str) -> Operand:
    if len(added) == len(operands):
        raise BadData(f"there is no {noun} {len(added)}: the graph has {len(operands)}")
    return operands[len(added)]


def _allocated(operand: Operand) -> Array:
    return tensor_in(SharedMemory.allocate(max(operand.nbytes, 1)).array, operand)


def _reply(call: Callable[[], object], expect: Status) -> Reply:
    try:
        reply = call()
    except Exception as error:
        reply = Reply.of(error)
    if not isinstance(reply, Reply):
        raise AssertionError(f"executing gave a {type(reply).__name__}, not a Reply")
    _check("executing", reply.status, expect, reply.message)
    return reply


def _check(doing: str, status: object, expected: Status, message: str = "") -> None:
    if status is not expected:
        found = getattr(status, "name", repr(status))
        reason = f": {message}" if message else ""
        raise AssertionError(f"{doing} gave {found}, not {expected.name}{reason}")
