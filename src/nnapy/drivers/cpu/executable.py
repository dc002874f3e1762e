"""An image loaded into memory, and the scratch memory of its runs."""

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnapy.drivers.cpu.abi import NEVER, Block, RunStatus, Slot
from nnapy.drivers.cpu.image import Image, Openness
from nnapy.drivers.cpu.native import ThreadPool, address, executable
from nnapy.drivers.weights import Weights
from nnapy.graph import Array, DType, Shape
from nnapy.hal.pages import allocate

if TYPE_CHECKING:
    from nnapy.compiler.faults import Fault

# How long a run keeps Python's signal handlers waiting. Each pause may wait 5 ms for another thread's GIL.
SLICE_NANOSECONDS = 40_000_000
# A slot's first room. Pages cost nothing until they are written.
LEAST_ROOM = 1 << 16


class Executable:
    """Shared by every run. It holds nothing that a run changes."""

    def __init__(self, image: Image, weights: Weights) -> None:
        self.pool = ThreadPool.shared(image.runner, image.helpers)
        self.code = executable(image.code)
        self.table = np.frombuffer(image.table, np.int64).copy()
        self.packs, self.constants = weights.packs, weights.addresses()
        self.image = image._replace(code=b"", table=b"", constants=[])
        self.openness = Openness(*image.openness)
        # The slot of each output whose shape depends on data. It grows, and the caller copies from it.
        self.found = dict(self.openness.found)
        # Appending and popping are atomic, so threads share this without a lock.
        self.idle: list[Workspace] = []


class Workspace:
    """A control block, an arena and the slots that grow, for one run at a time."""

    def __init__(self, loaded: Executable) -> None:
        self._openness = openness = loaded.openness
        self._shapes, self._found, self._resume = loaded.image.output_shapes, loaded.found, loaded.pool.resume
        self.arena = allocate(loaded.image.arena_bytes)
        self.block = (ctypes.c_int64 * (Block.BASES + openness.slots + len(loaded.constants)))()
        self.unknowns: Any = (ctypes.c_int64 * openness.unknowns)()
        self._rooms = np.zeros(openness.slots, np.int64)
        self._grown: dict[int, Array] = {}
        # A stage of open sizes fills in its calls.
        table = loaded.table.copy() if openness.unknowns else loaded.table
        self._memory = loaded.code, table, loaded.packs
        # Until a slot has room of its own, there must still be memory around it.
        self.block[Block.BASES :] = [
            *[address(self.arena) + openness.margin] * openness.slots,
            *loaded.constants,
        ]
        for word, value in {
            Block.STAGES: address(table),
            Block.CODE: address(loaded.code),
            Block.POOL: loaded.pool.address,
            Block.SLICE: SLICE_NANOSECONDS,
            Block.HELPERS: loaded.image.helpers,
            Block.UNKNOWNS: ctypes.addressof(self.unknowns),
            Block.ROOMS: address(self._rooms),
            Block.BASES + Slot.ARENA: address(self.arena),
        }.items():
            self.block[word] = value
        # The form of argument that ctypes passes most quickly.
        self.argument = ctypes.byref(self.block)

    def admitted(self, lengths: list[int]) -> list[Shape | None] | None:
        """If the code serves these open lengths of the inputs, the outputs' shapes that follow from them."""
        if gate := self._openness.gate:
            self.prepare(lengths, [], None, 0, 0)
            self.block[Block.CURSOR] = self.block[Block.STAGES] + 8 * gate
            if self._resume(self.argument):
                return None
        return [
            None if place in self._found else self._output_shape(place) for place in range(len(self._shapes))
        ]

    def prepare(
        self, lengths: list[int], addresses: list[int], deadline: int | None, loop_timeout: int, timings: int
    ) -> None:
        """`addresses` are those of the inputs, and perhaps then of the outputs."""
        block = self.block
        for place, length in enumerate(lengths):
            self.unknowns[place] = length
        for word, start in enumerate(addresses, Block.BASES + Slot.ARGUMENTS):
            block[word] = start
        block[Block.DEADLINE], block[Block.LOOP_TIMEOUT], block[Block.TIMINGS] = (
            deadline or 0,
            loop_timeout,
            timings,
        )

    def new_outputs(self, inputs: int, shapes: Sequence[Shape | None], types: Sequence[DType]) -> list[Array]:
        """For the next run. One whose shape depends on data is empty for now."""
        outputs = [
            np.empty(0 if shape is None else shape, dtype) for shape, dtype in zip(shapes, types, strict=True)
        ]
        for place, output in enumerate(outputs):
            if place not in self._found:
                self.block[Block.BASES + Slot.ARGUMENTS + inputs + place] = address(output)
        return outputs

    def with_found(self, outputs: Sequence[Array]) -> list[Array]:
        """With a copy of each whose shape depended on data."""
        outputs = list(outputs)
        for place, slot in self._found.items():
            outputs[place] = np.ndarray(
                self._output_shape(place), outputs[place].dtype, self._contents(slot)
            ).copy()
        return outputs

    def _output_shape(self, place: int) -> Shape:
        return tuple([self.unknowns[~length] if length < 0 else length for length in self._shapes[place]])

    def _contents(self, slot: int) -> Array:
        return self._grown[slot] if slot in self._grown else self.arena[:0]

    def finish(self, status: int) -> int:
        """Resumes a run for as long as it pauses or needs room. Being here lets Python handle signals."""
        while status in (RunStatus.PAUSED, RunStatus.CRAMPED):
            if status == RunStatus.CRAMPED:
                self._grow()
            else:
                import threading  # A start does without it.

                takes_signals = threading.current_thread() is threading.main_thread()
                self.block[Block.PAUSE_AT] = 0 if takes_signals else NEVER
            status = self._resume(self.argument)
        return status

    def fault(self) -> "Fault":
        from nnapy.compiler.faults import Fault  # A start does without it.

        return Fault(*self.block[Block.FAULT : Block.FAULT + len(Fault._fields)])

    def room_for(self, nbytes: int) -> Array:
        """At least so many bytes, with a margin on either side."""
        room, margin = max(nbytes + nbytes // 2, LEAST_ROOM), self._openness.margin
        return allocate(room + 2 * margin)[margin : margin + room]

    def _grow(self) -> None:
        for slot in np.flatnonzero(self._rooms < 0).tolist():
            old, new = self._contents(slot), self.room_for(-int(self._rooms[slot]))
            if slot in self._openness.kept:
                new[: len(old)] = old[: len(new)]
            self.block[Block.BASES + slot], self._grown[slot] = address(new), new
            self._rooms[slot] = len(new)
