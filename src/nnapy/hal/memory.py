"""Memory that a request can name: shared through a descriptor, or owned by a driver."""

import mmap
import os
import weakref
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from nnapy.graph import Array, BadData, Operand
from nnapy.graph.backing import owner_of
from nnapy.graph.errors import OutOfMemory, Unmappable

READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
CACHE_LINE = 64


class SharedMemory(mmap.mmap):
    """A mapping that keeps a descriptor, so that another process or a device can map it too.

    Arrays over it keep it alive, and lead back to it: see `behind`.
    """

    fd: int
    # Where the mapping starts in the file. A multiple of the page size.
    file_offset: int
    prot: int

    def __new__(cls, fd: int, size: int, file_offset: int = 0, prot: int = READ_WRITE) -> Self:
        """Maps part of a file. The descriptor is duplicated."""
        if fd < 0 or size <= 0:
            raise BadData(f"memory needs a descriptor and a positive size, not {fd} and {size}")
        try:
            self = super().__new__(cls, fd, size, mmap.MAP_SHARED, prot, offset=file_offset)
            self.fd = os.dup(fd)
        except (OSError, ValueError, OverflowError) as error:
            raise Unmappable(f"cannot map {size} bytes of descriptor {fd}: {error}") from error
        self.file_offset, self.prot = file_offset, prot
        weakref.finalize(self, os.close, self.fd).atexit = False
        return self

    @classmethod
    def allocate(cls, size: int) -> Self:
        """New zeroed memory, backed by a memfd."""
        try:
            with open(os.memfd_create("nnapy"), "r+b", buffering=0) as file:
                file.truncate(max(size, 0))
                return cls(file.fileno(), size)
        except (OSError, OverflowError) as error:
            raise OutOfMemory(f"cannot allocate {size} bytes of shared memory: {error}") from error

    @property
    def array(self) -> Array:
        """All of the bytes."""
        return np.frombuffer(self, np.uint8)

    @staticmethod
    def behind(array: Array) -> "tuple[SharedMemory, int] | None":
        """The shared memory that `array` is a view of, if any, and its offset there."""
        owner = owner_of(array)
        if not isinstance(owner, SharedMemory):
            return None
        return owner, array.ctypes.data - owner.array.ctypes.data


class Buffer(ABC):
    """A tensor that lives on a device, from `Driver.allocate`. It is freed with this object."""

    @abstractmethod
    def read(self) -> Array:
        """A copy on the host of what was last written, with its shape."""

    @abstractmethod
    def write(self, value: Array) -> None:
        """Takes a copy of `value`, and its shape."""


def aligned_bytes(size: int) -> Array:
    """Zeros that start on a cache line."""
    room = np.zeros(size + CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % CACHE_LINE :][:size]


def bytes_of(array: Array) -> Array:
    """The bytes of a C-contiguous array, without a copy."""
    return array.reshape(-1).view(np.uint8)


def tensor_in(storage: Array, operand: Operand) -> Array:
    """The first bytes of `storage`, seen with the type and shape of `operand`."""
    return storage[: operand.nbytes].view(operand.dtype).reshape(operand.dims)
