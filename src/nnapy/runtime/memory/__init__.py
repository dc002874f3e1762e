"""Memory that models and executions can refer to by offset and length."""

import mmap
from typing import TYPE_CHECKING, NamedTuple, NoReturn, Protocol

from nnapy.graph import Array, BadData, Operand
from nnapy.graph.errors import Unmappable
from nnapy.hal import Buffer, SharedMemory
from nnapy.hal.memory import READ_WRITE
from nnapy.runtime.checks import integer, wrong_kind

if TYPE_CHECKING:
    from nnapy.runtime.compilation import Compilation
    from nnapy.runtime.memory.hardware_buffer import HardwareBuffer


class ArgumentUse(NamedTuple):
    """One argument of one compilation."""

    compilation: "Compilation"
    noun: str
    position: int


class Description(Protocol):
    def allocate(self) -> "Memory": ...


class Memory:
    """Bytes behind a descriptor, which stay mapped for as long as anything refers to them.

    The methods after `copy_to` are for executions. Other kinds of memory override them.
    """

    def __init__(self, source: int | SharedMemory, start: int = 0) -> None:
        """New zeroed memory of `source` bytes, or a mapping from `start` on."""
        if not isinstance(source, SharedMemory):
            source = SharedMemory.allocate(integer(source, "a memory's size"))
        self._bytes = source.array[start:]

    @staticmethod
    def from_fd(fd: int, size: int, offset: int = 0, prot: int = READ_WRITE) -> "Memory":
        """Maps part of a file. The descriptor is duplicated."""
        if size <= 0 or offset < 0:
            raise BadData(f"memory needs a positive size and an offset of 0 or more, not {size} and {offset}")
        start = offset % mmap.ALLOCATIONGRANULARITY
        return Memory(SharedMemory(fd, start + size, offset - start, prot | mmap.PROT_READ), start)

    @staticmethod
    def from_hardware_buffer(buffer: "HardwareBuffer") -> "Memory":
        return (Memory if buffer.format.name == "BLOB" else ImageMemory)(buffer.memory)

    @staticmethod
    def from_description(description: "Description") -> "Memory":
        """Opaque memory for the described roles, on their device if that offers any."""
        return description.allocate()

    @property
    def size(self) -> int:
        return self._bytes.nbytes

    def view(self, offset: int = 0, length: int | None = None) -> Array:
        """Some of the bytes, without a copy. By default, all from `offset` on."""
        end = self.size if length is None else offset + length
        if not 0 <= offset <= end <= self.size or end == 0:
            raise BadData(f"bytes {offset} to {end} are not a part of a memory of {self.size} bytes")
        return self._bytes[offset:end]

    def copy_to(self, destination: "Memory") -> None:
        """The two must agree in size and, if both are opaque, in type and shape."""
        if not isinstance(destination, Memory):
            raise wrong_kind("the destination", "a Memory", destination)
        if destination is not self:
            try:
                destination.receive(*self.contents())
            except BaseException:
                destination.written(None)
                raise

    def storage_for(
        self, use: ArgumentUse, operand: Operand, offset: int, length: int | None
    ) -> Array | Buffer:
        """Where the argument lies. With no length, it takes what its shape needs, or else all the rest."""
        return self.view(offset, operand.nbytes if length is None and operand.is_static else length)

    def check_usable(self, operand: Operand, is_input: bool) -> None:
        """Raises if an execution cannot use it now."""

    def written(self, operand: Operand | None) -> None:
        """Notes what an execution or a copy has put here, or None if it failed."""

    def contents(self) -> tuple[Array, Operand | None]:
        """The bytes, and what they are if that is known."""
        return self._bytes, None

    def receive(self, data: Array, operand: Operand | None) -> None:
        if data.nbytes != self.size or not self._bytes.flags.writeable:
            kind = "a memory" if self._bytes.flags.writeable else "a read-only memory"
            raise BadData(f"cannot copy {data.nbytes} bytes to {kind} of {self.size}")
        self._bytes[...] = data


class ImageMemory(Memory):
    """A hardware buffer that is not a BLOB. It can be bound, as on Android, but no device here reads it."""

    def view(self, offset: int = 0, length: int | None = None) -> Array:
        raise BadData("only a BLOB hardware buffer can be used by offset and length")

    def storage_for(
        self, use: ArgumentUse, operand: Operand, offset: int, length: int | None
    ) -> Array | Buffer:
        return self.view(offset, length) if offset or length else self._bytes

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Unmappable("only a BLOB hardware buffer can be mapped")

    check_usable = contents = receive = _refuse
