"""An image loaded into memory, and the scratch memory of its runs."""

import ctypes
from collections.abc import Sequence

import numpy as np

from nnapy.drivers.cpu.abi import Block, Slot
from nnapy.drivers.cpu.image import Image
from nnapy.drivers.cpu.native import ThreadPool, address, allocate, executable
from nnapy.graph import Array


class Executable:
    """Shared by every run. It holds nothing that a run changes."""

    def __init__(self, image: Image) -> None:
        self.pool = ThreadPool.shared(image.runner, image.helpers)
        self.code = executable(image.code)
        self.table = np.frombuffer(image.table, np.int64).copy()
        if len(image.constants) == 1:
            self.constants = image.constants[0]
        else:
            self.constants = np.concatenate(image.constants, out=allocate(sum(map(len, image.constants))))
        self.image = image._replace(code=b"", table=b"", constants=[])
        # Appending and popping are atomic, so threads share this without a lock.
        self.idle: list[Workspace] = []


class Workspace:
    """A control block and an arena, for one run at a time."""

    def __init__(self, loaded: Executable, arguments: int) -> None:
        self._memory = loaded.code, loaded.table, loaded.constants
        self.arena = allocate(loaded.image.arena_bytes)
        self.block = (ctypes.c_int64 * (Block.BASES + Slot.ARGUMENTS + arguments))()
        for word, value in {
            Block.STAGES: address(loaded.table),
            Block.CODE: address(loaded.code),
            Block.POOL: loaded.pool.address,
            Block.HELPERS: loaded.image.helpers,
            Block.BASES + Slot.ARENA: address(self.arena),
            Block.BASES + Slot.CONSTANTS: address(loaded.constants),
        }.items():
            self.block[word] = value
        # The form of argument that ctypes passes most quickly.
        self.argument = ctypes.byref(self.block)

    def point_at(self, arrays: Sequence[Array | None]) -> None:
        self.block[Block.BASES + Slot.ARGUMENTS :] = [
            0 if array is None else address(array) for array in arrays
        ]
