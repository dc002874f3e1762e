"""The Python half of the library: for each function, a callback that ends in a result code."""

import contextlib
import functools
import itertools
import os
import zlib
from collections.abc import Callable
from typing import Any

from nnapy.capi.android import HARDWARE_BUFFER_FUNCTIONS, SHARED_MEMORY_FUNCTIONS
from nnapy.capi.functions import CORE_FUNCTIONS, EXTENSION_FUNCTIONS
from nnapy.capi.parameters import Export, required
from nnapy.graph import Error, ResultCode
from nnapy.hal.status import describe

FUNCTIONS = [*CORE_FUNCTIONS, *EXTENSION_FUNCTIONS, *SHARED_MEMORY_FUNCTIONS, *HARDWARE_BUFFER_FUNCTIONS]
# Not a result code: it asks the C half to raise KeyboardInterrupt again, once Python's caller can see it.
INTERRUPTED = -1
# An OverflowError comes of a size or a descriptor that no buffer or file can have.
_CODES: dict[type, ResultCode] = {MemoryError: ResultCode.OUT_OF_MEMORY, OverflowError: ResultCode.BAD_DATA}


def callback_name(function: Export) -> str:
    return f"python_{function.name}"


def fingerprint() -> int:
    """Changes with anything that the two halves must agree on."""
    return zlib.crc32(repr([(function.name, function.fields) for function in FUNCTIONS]).encode())


def attach(module: Any, built_with: int) -> None:
    """Called once, by the library as it starts, with the module that cffi made of its callbacks."""
    if built_with != fingerprint():
        raise ImportError("the library was built by another version of nnapy: run `nnapy capi build` again")
    for function in FUNCTIONS:
        on_error = functools.partial(_reported, function.name)
        define = module.ffi.def_extern(callback_name(function), ResultCode.OP_FAILED, on_error)
        define(_callback(function))


def _callback(function: Export) -> Callable[..., int]:
    call, parameters, result = function.call, function.parameters, function.result
    if result is None and len(function.fields) == 1:
        read_only = parameters[0].read

        # The same as below, without the lists that a reusable execution would notice.
        def forward_one(given: Any) -> int:
            call(read_only(given))
            return 0

        return forward_one

    bounds = itertools.accumulate((len(parameter.fields) for parameter in parameters), initial=0)
    readers = [
        (parameter.read, slice(*span))
        for parameter, span in zip(parameters, itertools.pairwise(bounds), strict=True)
    ]

    def forward(*given: Any) -> int:
        if result is not None:
            place = required(result.field.name, given[-1])
        value = call(*[read(*given[span]) for read, span in readers])
        if result is not None:
            place[0] = result.convert(value)
        return 0

    return forward


def _reported(name: str, kind: type[BaseException], error: BaseException, _traceback: object) -> int:
    """The code for `error`, whose reason goes to the process's standard error."""
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    code = error.code if isinstance(error, Error) else _CODES.get(kind, ResultCode.OP_FAILED)
    with contextlib.suppress(OSError):
        os.write(2, f"nnapy: {name}: {code.name}: {describe(error)}\n".encode(errors="backslashreplace"))
    return code
