"""Android's AHardwareBuffer, backed by a memfd so that devices and other processes can map it."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum, IntFlag

from nnapy.graph import Array, BadData, BadState, limits
from nnapy.hal import SharedMemory
from nnapy.runtime import checks
from nnapy.runtime.event import Event


class Usage(IntFlag):
    CPU_READ_RARELY = 2
    CPU_READ_OFTEN = 3
    CPU_WRITE_RARELY = 2 << 4
    CPU_WRITE_OFTEN = 3 << 4
    GPU_SAMPLED_IMAGE = 1 << 8
    GPU_FRAMEBUFFER = 1 << 9
    GPU_DATA_BUFFER = 1 << 24


class Format(IntEnum):
    """Only a BLOB can hold a tensor that the CPU reads."""

    R8G8B8A8_UNORM = 0x01
    R8G8B8X8_UNORM = 0x02
    R8G8B8_UNORM = 0x03
    R5G6B5_UNORM = 0x04
    R16G16B16A16_FLOAT = 0x16
    BLOB = 0x21


_PIXEL_BYTES = dict(zip(Format, (4, 4, 3, 2, 8, 1), strict=True))
READ_MASK, WRITE_MASK = 0x0F, 0xF0
CPU_OFTEN = Usage.CPU_READ_OFTEN | Usage.CPU_WRITE_OFTEN


class HardwareBuffer:
    """Zeroed memory with a declared usage. The width of a BLOB is its size in bytes."""

    def __init__(
        self,
        width: int,
        usage: int = CPU_OFTEN,
        *,
        height: int = 1,
        layers: int = 1,
        format: int = Format.BLOB,
    ) -> None:
        self.width, self.height, self.layers = (checks.integer(n, "a size") for n in (width, height, layers))
        self.usage, self.format = Usage(usage), checks.member(Format, format)
        if min(width, height, layers) < 1 or (self.format is Format.BLOB and height * layers != 1):
            raise BadData(f"a {self.format.name} buffer cannot be {width} × {height} with {layers} layers")
        self.size = self.width * self.height * self.layers * _PIXEL_BYTES[self.format]
        limits.TENSOR_BYTES.check(self.size, "a hardware buffer")
        self.memory = SharedMemory.allocate(self.size)
        # One entry for each lock held. Locks do not exclude each other.
        self._locks: list[None] = []

    def fileno(self) -> int:
        """The memfd, which stays this object's."""
        return self.memory.fd

    def lock(self, usage: int | None = None, fence: Event | int | None = None) -> Array:
        """The bytes, once `fence` is signalled. A descriptor stays the caller's, and -1 is no fence.

        `usage` is by default all the CPU access that the buffer was made for.
        """
        usage = self.usage & (READ_MASK | WRITE_MASK) if usage is None else usage
        if not usage or int(usage) & ~(READ_MASK | WRITE_MASK):
            raise BadData(f"a lock is for reading or writing by the CPU, not for usage {int(usage):#x}")
        for access, verb in ((READ_MASK, "read"), (WRITE_MASK, "write")):
            if usage & access and not self.usage & access:
                raise BadData(f"the buffer's usage, {int(self.usage):#x}, does not let the CPU {verb} it")
        if isinstance(fence, Event):
            fence.wait()
        elif fence is not None and fence >= 0:
            Event.from_fd(fence).wait()
        array = self.memory.array
        array.flags.writeable = bool(usage & WRITE_MASK)
        self._locks.append(None)
        return array

    def unlock(self) -> None:
        try:
            self._locks.pop()
        except IndexError:
            raise BadState("the buffer is not locked") from None

    @contextmanager
    def locked(self, usage: int | None = None, fence: Event | int | None = None) -> Iterator[Array]:
        array = self.lock(usage, fence)
        try:
            yield array
        finally:
            self.unlock()
