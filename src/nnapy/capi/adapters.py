"""The calls whose C form differs from the runtime's by more than the types of their arguments."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from nnapy.capi.handles import DEVICES
from nnapy.capi.parameters import elements, ffi
from nnapy.graph import BadData, FeatureLevel, Operand
from nnapy.graph.errors import OutputInsufficientSize
from nnapy.hal import Driver
from nnapy.runtime import Compilation, Duration, Execution, Memory, Model, devices, refusals
from nnapy.runtime.compilation import CACHE_TOKEN_BYTES
from nnapy.runtime.model.indexed import installed_extensions
from nnapy.runtime.model.operands import declare, type_info

FEATURE_LEVEL = max(FeatureLevel)
_UNKNOWN_DURATION = 2**64 - 1
_device_handles: dict[str, int] = {}


def device_handle(index: int) -> int:
    """The same handle for a device each time, since callers compare them."""
    listed = devices()
    if index >= len(listed):
        raise BadData(f"there is no device {index}: this machine has {len(listed)}")
    driver = listed[index]
    return _device_handles.get(driver.name) or _device_handles.setdefault(driver.name, DEVICES.add(driver))


def has_extension(device: Driver, name: str) -> bool:
    return any(extension.name == name for extension in device.extensions)


def operand_type(given: Any) -> tuple[int, tuple[int, ...], float, int]:
    """The arguments of `Model.add_operand`."""
    dimensions, rank = given.dimensions, given.dimensionCount
    if bool(dimensions) != bool(rank):
        rule = "must not be null" if rank else "must be null"
        raise BadData(f"a type's dimensions {rule} if dimensionCount is {rank}")
    return given.type, tuple(dimensions[0:rank]) if rank else (), given.scale, given.zeroPoint


def override(given: Any) -> Operand | None:
    return _declared(*operand_type(given)) if given else None


# Some callers describe the same arguments anew for every execution.
@functools.lru_cache(256)
def _declared(code: int, dimensions: tuple[int, ...], scale: float, zero_point: int) -> Operand:
    return declare(code, type_info(code, installed_extensions), dimensions, scale, zero_point)


def set_channel_scales(model: Model, index: int, given: Any) -> None:
    scales = ffi.unpack(given.scales, given.scaleCount) if given.scales else None
    model.set_operand_symm_per_channel_quant_params(index, given.channelDim, scales)


def supported_operations(model: Model, drivers: Sequence[Driver], flags: Any) -> None:
    supported = model.by_added_operation(reason is None for reason in refusals(model, drivers))
    flags[0 : len(supported)] = supported


def new_compilation(model: Model, drivers: Sequence[Driver] | None = None) -> Compilation:
    """NNAPI has no call that sets the number of threads, so the environment does."""
    threads = os.environ.get("NNAPY_THREADS") or "1"
    if not threads.isdecimal():
        raise BadData(f"NNAPY_THREADS must be a number of threads, not {threads!r}")
    return Compilation(model, drivers, threads=int(threads), late_errors=True, finish=False)


def cache_token(given: Any) -> bytes:
    return bytes(ffi.buffer(given, CACHE_TOKEN_BYTES))


def add_attribute(target: Compilation | Execution, extension: str, code: int, data: bytes | None) -> None:
    target.add_extension_attribute(extension, code, data or b"")


def _bind(
    setter: Callable[..., None],
    execution: Execution,
    index: int,
    shape: Operand | None,
    data: memoryview | Memory | None,
    offset: int = 0,
    length: int | None = None,
) -> None:
    setter(execution, index, data, shape=shape, offset=offset, length=length)


set_input = functools.partial(_bind, Execution.set_input)
set_output = functools.partial(_bind, Execution.set_output)


def output_rank(execution: Execution, index: int, rank: Any) -> None:
    rank[0] = len(execution.output_shape(index) or ())
    _check_fits(execution, index)


def output_dimensions(execution: Execution, index: int, dimensions: Any) -> None:
    found = execution.output_dimensions(index)
    dimensions[0 : len(found)] = found
    _check_fits(execution, index)


def _check_fits(execution: Execution, index: int) -> None:
    if not execution.output_fits(index):
        raise OutputInsufficientSize(f"output {index} did not fit in its buffer")


def duration(execution: Execution, kind: Duration) -> int:
    seconds = execution.duration(kind)
    return _UNKNOWN_DURATION if seconds is None else round(seconds * 1e9)


def partial_shape(rank: int, dimensions: Any) -> list[int | None] | None:
    return [length or None for length in elements("dimensions", dimensions, rank)] or None
