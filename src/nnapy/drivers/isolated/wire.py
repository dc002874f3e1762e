"""Messages over a socket. Arrays go in a memfd and shared memory as its descriptor: neither is pickled."""

import io
import os
import pickle
import socket
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnapy.graph import Array, BadData, Operand
from nnapy.graph.errors import ResourceExhaustedTransient
from nnapy.hal import Fence, SharedMemory
from nnapy.hal.memory import CACHE_LINE, tensor_in

# The bytes of the pickle, and the descriptors that follow it.
_HEADER = struct.Struct("QQ")
# SCM_MAX_FD, from unix(7).
_MOST_DESCRIPTORS = 253


class RemoteHandle:
    """Stands for an object in the driver's process, and arrives there as that object."""

    def __init__(self, number: int) -> None:
        self.number = number


def aligned(size: int) -> int:
    return size + -size % CACHE_LINE


class Outgoing(pickle.Pickler):
    """A message that is ready to send. Its last descriptor holds its arrays, if it has any."""

    def __init__(self, message: object) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self._shared: list[SharedMemory | Fence] = []
        self._arrays: dict[int, tuple[int, Array]] = {}
        self._size = 0
        try:
            self.dump(message)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise BadData(f"it cannot be sent to another process: {error}") from error
        if self._arrays:
            self._shared.append(pool := SharedMemory.allocate(max(self._size, 1)))
            for offset, array in self._arrays.values():
                tensor_in(pool.array[offset:], Operand.constant(array))[...] = array

    def persistent_id(self, value: object) -> object:
        if isinstance(value, RemoteHandle):
            return "handle", value.number
        if isinstance(value, Fence):
            self._shared.append(value)
            return "fence", len(self._shared) - 1
        if isinstance(value, SharedMemory):
            self._shared.append(value)
            return "memory", len(self._shared) - 1, len(value), value.file_offset, value.prot
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            if id(value) not in self._arrays:
                self._arrays[id(value)] = self._size, value
                self._size += aligned(value.nbytes)
            return "array", self._arrays[id(value)][0], value.dtype.str, value.shape
        return None

    def send(self, peer: socket.socket, wait: Callable[[], None] = lambda: None) -> None:
        """`wait` must return once a socket that does not block has room."""
        descriptors = [each.fileno() if isinstance(each, Fence) else each.fd for each in self._shared]
        body = self._file.getvalue()
        rest = memoryview(_HEADER.pack(len(body), len(descriptors)) + body)
        while rest:
            wait()
            rest = rest[peer.send(rest, socket.MSG_NOSIGNAL) :]
        for first in range(0, len(descriptors), _MOST_DESCRIPTORS):
            wait()
            send_descriptors(peer, b"\0", descriptors[first : first + _MOST_DESCRIPTORS])


class Received(pickle.Unpickler):
    """The whole of the next message. Raises EOFError if the peer has gone."""

    def __init__(self, peer: socket.socket, wait: Callable[[], None] = lambda: None) -> None:
        size, self._count = _HEADER.unpack(_read(peer, _HEADER.size, wait))
        super().__init__(io.BytesIO(_read(peer, size, wait)))
        # As files, so that they are closed whatever happens.
        self._files: list[io.FileIO] = []
        for _ in range(0, self._count, _MOST_DESCRIPTORS):
            wait()
            self._files += map(io.FileIO, receive_descriptors(peer, 1)[1])
        self._objects: Mapping[int, object] = {}
        self._arrays: Array | None = None

    def unpack(self, objects: Mapping[int, object] = {}) -> Any:
        """The message, with `objects` in place of handles."""
        self._objects = objects
        try:
            if len(self._files) < self._count:
                raise ResourceExhaustedTransient("too many files are open to receive its memory")
            return self.load()
        finally:
            for file in self._files:
                file.close()

    def persistent_load(self, key: Any) -> object:
        kind, number, *details = key
        if kind == "handle":
            return self._objects[number]
        if kind == "fence":
            return Fence(self._files[number].fileno())
        if kind == "memory":
            return SharedMemory(self._files[number].fileno(), *details)
        if self._arrays is None:
            last = self._files[-1].fileno()
            self._arrays = SharedMemory(last, os.fstat(last).st_size).array
        return tensor_in(self._arrays[number:], Operand(np.dtype(details[0]), details[1]))


# socket.send_fds and recv_fds ignore their flags.
def send_descriptors(peer: socket.socket, data: bytes, descriptors: list[int]) -> None:
    rights = struct.pack(f"{len(descriptors)}i", *descriptors)
    peer.sendmsg([data], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)], socket.MSG_NOSIGNAL)


def receive_descriptors(peer: socket.socket, size: int) -> tuple[bytes, list[int]]:
    room = socket.CMSG_SPACE(4 * _MOST_DESCRIPTORS)
    data, ancillary, _, _ = peer.recvmsg(size, room, socket.MSG_CMSG_CLOEXEC)
    if not data:
        raise EOFError
    return data, [fd for _, _, rights in ancillary for fd in memoryview(rights).cast("i")]


def _read(peer: socket.socket, size: int, wait: Callable[[], None]) -> bytes:
    parts = []
    while size:
        wait()
        parts.append(peer.recv(min(size, 1 << 20)))
        if not parts[-1]:
            raise EOFError
        size -= len(parts[-1])
    return b"".join(parts)
