"""An image loaded into memory, and the scratch memory of its runs."""

import ctypes
import threading
from collections.abc import Sequence

import numpy as np

from nnapy.compiler.faults import IndexFault
from nnapy.drivers.cpu.abi import Block, RunStatus, Slot
from nnapy.drivers.cpu.image import Image
from nnapy.drivers.cpu.native import ThreadPool, address, allocate, executable
from nnapy.graph import Array

# How long a run keeps Python's signal handlers waiting. Each pause may wait 5 ms for another thread's GIL.
SLICE_NANOSECONDS = 40_000_000
_NEVER = 2**63 - 1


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
        self._resume = loaded.pool.resume
        self.arena = allocate(loaded.image.arena_bytes)
        self.block = (ctypes.c_int64 * (Block.BASES + Slot.ARGUMENTS + arguments))()
        for word, value in {
            Block.STAGES: address(loaded.table),
            Block.CODE: address(loaded.code),
            Block.POOL: loaded.pool.address,
            Block.SLICE: SLICE_NANOSECONDS,
            Block.HELPERS: loaded.image.helpers,
            Block.BASES + Slot.ARENA: address(self.arena),
            Block.BASES + Slot.CONSTANTS: address(loaded.constants),
        }.items():
            self.block[word] = value
        # The form of argument that ctypes passes most quickly.
        self.argument = ctypes.byref(self.block)

    def finish(self, status: int) -> int:
        """Resumes a run for as long as it pauses. Merely being here lets Python handle its signals."""
        while status == RunStatus.PAUSED:
            takes_signals = threading.current_thread() is threading.main_thread()
            self.block[Block.PAUSE_AT] = 0 if takes_signals else _NEVER
            status = self._resume(self.argument)
        return status

    def fault(self) -> IndexFault:
        return IndexFault(*self.block[Block.FAULT : Block.FAULT + len(IndexFault._fields)])

    def point_at(self, arrays: Sequence[Array | None]) -> None:
        self.block[Block.BASES + Slot.ARGUMENTS :] = [
            0 if array is None else address(array) for array in arrays
        ]

    def hold(self, arrays: Sequence[Array | None]) -> None:
        """Points at the arrays for good, and so keeps them alive."""
        self._held = arrays
        self.point_at(arrays)
