"""The parts of Android's platform that NNAPI programs need: shared memory and hardware buffers."""

import os
from typing import Any

from nnapy.capi import parameters as c
from nnapy.capi.handles import HARDWARE_BUFFERS
from nnapy.capi.parameters import NOTHING, CResult, Export, Returns, ffi
from nnapy.hal import SharedMemory
from nnapy.runtime import HardwareBuffer

_ERRNO = Returns("int", "negative_errno(status)")
_BUFFER, _CONST_BUFFER = (c.handle(HARDWARE_BUFFERS, "buffer", const) for const in (False, True))
_HANDLE = _BUFFER._replace(read=int)
# For each buffer, an entry for each reference after the first. Appending and popping need no lock.
_acquired: dict[int, list[None]] = {}


def _shared_memory(_name: Any, size: int) -> int:
    memory = SharedMemory.allocate(size)
    return os.dup(memory.fd)


def _allocate(given: Any) -> HardwareBuffer:
    return HardwareBuffer(
        given.width, given.usage, height=given.height, layers=given.layers, format=given.format
    )


def _describe(buffer: HardwareBuffer, description: Any) -> None:
    layout = [buffer.width, buffer.height, buffer.layers, buffer.format, buffer.usage]
    description[0] = [*layout, buffer.width, 0, 0]


def _acquire(number: int) -> None:
    HARDWARE_BUFFERS[number]  # Raises unless it is alive.
    _acquired.setdefault(number, []).append(None)


def _release(number: int) -> None:
    try:
        _acquired[number].pop()
    except LookupError:
        _acquired.pop(number, None)
        HARDWARE_BUFFERS.take(number)


def _lock(buffer: HardwareBuffer, usage: int, fence: int, _rectangle: Any) -> int:
    address: int = buffer.lock(usage, fence).ctypes.data
    if fence >= 0:
        os.close(fence)
    return address


def _unlock(buffer: HardwareBuffer, fence: Any) -> None:
    if fence:
        fence[0] = -1
    buffer.unlock()


_ADDRESS = CResult(c.stores("void*", "address").field, lambda address: ffi.cast("void*", address))

# fmt: off
SHARED_MEMORY_FUNCTIONS = [
    Export("ASharedMemory_create",
             "Returns a descriptor of new zeroed memory, for the caller to close, or -1.",
             _shared_memory, [c.value("const char*", "name"), c.value("size_t", "size")],
             c.stores("int"), Returns("int", "status ? -1 : result", is_result=True)),
    Export("ASharedMemory_getSize", "Returns the size of the memory, or 0.",
             lambda fd: os.fstat(fd).st_size, [c.value("int", "fd")],
             c.stores("size_t"), Returns("size_t", "status ? 0 : result", is_result=True)),
]

HARDWARE_BUFFER_FUNCTIONS = [
    Export("AHardwareBuffer_allocate", "Allocates a zeroed buffer with one reference. Returns 0 or -errno.",
             _allocate, [c.pointer("const AHardwareBuffer_Desc*", "desc")],
             c.creates(HARDWARE_BUFFERS, "buffer"), _ERRNO),
    Export("AHardwareBuffer_describe", "Gives what it was allocated with, and its stride.",
             _describe, [_CONST_BUFFER, c.pointer("AHardwareBuffer_Desc*", "desc")], returns=NOTHING),
    Export("AHardwareBuffer_acquire", "Adds a reference.", _acquire, [_HANDLE], returns=NOTHING),
    Export("AHardwareBuffer_release", "Drops a reference. The last one frees the buffer.",
             _release, [_HANDLE], returns=NOTHING, winds_down=True),
    Export("AHardwareBuffer_lock",
             "Waits for the fence, unless it is -1, closes it, and gives the bytes. Returns 0 or -errno.",
             _lock, [_BUFFER, c.value("uint64_t", "usage"), c.value("int32_t", "fence"),
                     c.value("const ARect*", "rect")], _ADDRESS, _ERRNO),
    Export("AHardwareBuffer_unlock", "Ends a lock. The fence, if asked for, is -1. Returns 0 or -errno.",
             _unlock, [_BUFFER, c.value("int32_t*", "fence")], returns=_ERRNO, winds_down=True),
]
# fmt: on
