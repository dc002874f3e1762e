"""Distrust of drivers: turns whatever one answers into a checked reply or the right error."""

import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from nnapy.graph import Error, FeatureLevel, OpFailed, ResultCode
from nnapy.graph.errors import MissedDeadlineTransient, OutOfMemory
from nnapy.hal import Argument, Buffer, Driver, OutputShape, Reply, Request, Status, Timing
from nnapy.hal.status import describe

# Statuses that Android passed on only from drivers of feature level 3 and later. Missed deadlines
# and dead objects are not among them, because the transport to a driver of any age reports those.
_ONLY_FROM_LATER_DRIVERS = {
    ResultCode.UNAVAILABLE_DEVICE,
    ResultCode.RESOURCE_EXHAUSTED_TRANSIENT,
    ResultCode.RESOURCE_EXHAUSTED_PERSISTENT,
}
_DROPPED = object()


def is_old(driver: Driver) -> bool:
    return driver.feature_level <= FeatureLevel.LEVEL_2


def translated(error: Exception, driver: Driver) -> Error:
    """What the user sees when `driver` fails with `error`."""
    code = Status.of(error).code
    # A buffer that is too small is told by a reply, with shapes. An exception has none.
    if code == ResultCode.OUTPUT_INSUFFICIENT_SIZE or (is_old(driver) and code in _ONLY_FROM_LATER_DRIVERS):
        code = ResultCode.OP_FAILED
    result = Error.of(OutOfMemory.code if isinstance(error, MemoryError) else code, describe(error))
    result.__cause__ = error
    return result.within(driver.name)


def called_back(launch: Callable[[Callable[[Any], None]], Status], deadline: int | None) -> Any:
    """Launches something asynchronous, and waits for what it passes to its callback."""
    answers: queue.SimpleQueue[object] = queue.SimpleQueue()

    def notify(answer: object) -> None:
        answers.put(answer)

    # A driver that lets go of the callback will never call it.
    weakref.finalize(notify, answers.put, _DROPPED).atexit = False
    status = launch(notify)
    del notify
    _raise_unless_none(status, "the launch failed")
    left = None if deadline is None else max(deadline - time.monotonic_ns(), 0) / 1e9
    try:
        answer = answers.get(timeout=left and min(left, threading.TIMEOUT_MAX))
    except queue.Empty:
        raise MissedDeadlineTransient("it had not called back by the deadline") from None
    if answer is _DROPPED:
        raise OpFailed("it dropped its callback without calling it")
    if not answers.empty() and answers.get() is not _DROPPED:
        raise OpFailed("it called its callback twice")
    return answer


def checked_reply(reply: object, request: Request, driver: Driver) -> Reply:
    """A reply of NONE or OUTPUT_INSUFFICIENT_SIZE with a valid shape for each output. Others raise."""
    if not isinstance(reply, Reply):
        raise OpFailed(f"it gave a {type(reply).__name__}, not a Reply")
    too_small = reply.status is Status.OUTPUT_INSUFFICIENT_SIZE and not is_old(driver)
    if not too_small:
        _raise_unless_none(reply.status, reply.message)
    shapes = reply.shapes
    if not shapes and not too_small:
        shapes = [OutputShape(output.operand.shape if output else None) for output in request.outputs]
    if len(shapes) != len(request.outputs):
        raise OpFailed(f"it answered {reply.status.name} with {len(shapes)} output shapes")
    if too_small == all(shape.sufficient for shape in shapes):
        raise OpFailed(f"it answered {reply.status.name}, which its output shapes contradict")
    shapes = [
        _checked_shape(position, shape, output, request) if output else shape
        for position, (shape, output) in enumerate(zip(shapes, request.outputs, strict=True))
    ]
    return reply._replace(shapes=shapes, timing=_checked_timing(reply.timing))


def _raise_unless_none(status: object, message: str) -> None:
    if not isinstance(status, Status):
        raise OpFailed(f"it answered {status!r}, which is not a Status")
    if status is not Status.NONE:
        raise status.error(f"{message} ({status.name})" if message else "")


def _checked_shape(position: int, reported: OutputShape, output: Argument, request: Request) -> OutputShape:
    shape = None if reported.shape is None else tuple(n if n is None else int(n) for n in reported.shape)
    actual = output.operand._replace(shape=shape)
    if actual.is_static:
        fits = actual.nbytes <= output.length or isinstance(request.pools[output.pool], Buffer)
        valid = min(actual.dims, default=0) >= 0 and output.operand.admits(actual.dims)
        valid = valid and (fits or not reported.sufficient)
    else:
        valid = not reported.sufficient and not output.operand.is_static
    if not valid:
        place = f"output {position}, which is {output.operand} in {output.length} bytes"
        raise OpFailed(f"it reported the shape {shape} for {place}")
    return OutputShape(shape, bool(reported.sufficient))


def _checked_timing(timing: Timing) -> Timing:
    known = [nanoseconds for nanoseconds in timing if nanoseconds is not None]
    if known != sorted(known) or min(known, default=0) < 0:
        raise OpFailed(f"it reported the impossible {timing}")
    return timing
