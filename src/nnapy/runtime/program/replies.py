"""Distrust of drivers: turns whatever one answers into a checked reply or the right error."""

from collections.abc import Sequence

from nnapy.graph import BadData, Error, FeatureLevel, Operand, OpFailed, ResultCode
from nnapy.graph.errors import OutOfMemory
from nnapy.hal import Argument, Buffer, Driver, OutputShape, Reply, Request, Status, Timing
from nnapy.hal.status import describe, raise_unless_none
from nnapy.runtime.discovery import is_cpu

# Statuses that Android passed on only from drivers of feature level 3 and later. Missed deadlines
# and dead objects are not among them, because the transport to a driver of any age reports those.
_ONLY_FROM_LATER_DRIVERS = {
    ResultCode.UNAVAILABLE_DEVICE,
    ResultCode.RESOURCE_EXHAUSTED_TRANSIENT,
    ResultCode.RESOURCE_EXHAUSTED_PERSISTENT,
}


class InvalidArgument(BadData):
    """An accelerator's own verdict on a request, which may not be the model's fault."""


def is_old(driver: Driver) -> bool:
    return driver.feature_level <= FeatureLevel.LEVEL_2


def translated(error: Exception, driver: Driver) -> Error:
    """What the user sees when `driver` fails with `error`."""
    code = Status.of(error).code
    # A buffer that is too small is told by a reply, with shapes. An exception has none.
    if code == ResultCode.OUTPUT_INSUFFICIENT_SIZE or (is_old(driver) and code in _ONLY_FROM_LATER_DRIVERS):
        code = ResultCode.OP_FAILED
    result = Error.of(OutOfMemory.code if isinstance(error, MemoryError) else code, describe(error))
    if isinstance(result, BadData) and not is_cpu(driver):
        result = InvalidArgument(*result.args)
    result.__cause__ = error
    return result.within(driver.name)


def checked_reply(reply: object, request: Request, driver: Driver, results: Sequence[Operand]) -> Reply:
    """A reply of NONE or OUTPUT_INSUFFICIENT_SIZE with a valid shape for each output. Others raise.

    `results` are the outputs as the driver's graph has them.
    """
    if not isinstance(reply, Reply):
        raise OpFailed(f"it gave a {type(reply).__name__}, not a Reply")
    too_small = reply.status is Status.OUTPUT_INSUFFICIENT_SIZE and not is_old(driver)
    if not too_small:
        raise_unless_none(reply.status, reply.message)
    shapes = reply.shapes
    if not shapes and not too_small:
        shapes = [OutputShape(output.operand.shape if output else None) for output in request.outputs]
    if len(shapes) != len(request.outputs):
        raise OpFailed(f"it answered {reply.status.name} with {len(shapes)} output shapes")
    if too_small == all(shape.sufficient for shape in shapes):
        raise OpFailed(f"it answered {reply.status.name}, which its output shapes contradict")
    shapes = [
        _checked_shape(shape, output, result, request) if output else shape
        for shape, output, result in zip(shapes, request.outputs, results, strict=True)
    ]
    return Reply(reply.status, shapes, _checked_timing(reply.timing) if request.measure_timing else Timing())


def _checked_shape(reported: OutputShape, output: Argument, result: Operand, request: Request) -> OutputShape:
    # The usual case: the shape was known, and its buffer was checked when it was bound.
    if reported.shape == output.operand.shape == result.shape and result.is_static:
        return OutputShape(result.shape, bool(reported.sufficient))
    shape = None if reported.shape is None else tuple(n if n is None else int(n) for n in reported.shape)
    actual = output.operand._replace(shape=shape)
    if actual.is_static:
        fits = actual.nbytes <= output.length or isinstance(request.pools[output.pool], Buffer)
        valid = min(actual.dims, default=0) >= 0 and output.operand.admits(actual.dims)
        valid = valid and result.admits(actual.dims) and (fits or not reported.sufficient)
    else:
        valid = not reported.sufficient and not output.operand.is_static
    if not valid:
        raise OpFailed(f"it reported the shape {shape} for the output {result}, in {output.length} bytes")
    return OutputShape(shape, bool(reported.sufficient))


def _checked_timing(timing: Timing) -> Timing:
    known = [nanoseconds for nanoseconds in timing if nanoseconds is not None]
    if known != sorted(known) or min(known, default=0) < 0:
        raise OpFailed(f"it reported the impossible {timing}")
    return timing
