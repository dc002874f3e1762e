"""Moves what the driver's process cannot reach into memory that it can."""

from typing import NamedTuple, cast

import numpy as np

from nnapy.drivers.isolated.wire import aligned
from nnapy.graph import Array
from nnapy.hal import Argument, Reply, Request, SharedMemory, Status
from nnapy.hal.request import MemoryPool

Arguments = tuple[Argument | None, ...]


class Staged(NamedTuple):
    """A request without private pools. Each argument that was moved has its new bytes and its old."""

    request: Request
    inputs: list[tuple[Array, Array]]
    # By position.
    outputs: dict[int, tuple[Array, Array]]

    def copy_in(self) -> None:
        for shared, private in self.inputs:
            shared[...] = private

    def copy_out(self, reply: object) -> None:
        """Only what the outputs fill is copied: the rest of their room stays as the caller left it."""
        if not isinstance(reply, Reply) or reply.status not in (Status.NONE, Status.OUTPUT_INSUFFICIENT_SIZE):
            return
        for position, (shared, private) in self.outputs.items():
            operand = cast(Argument, self.request.outputs[position]).operand
            if position < len(reply.shapes):
                if not reply.shapes[position].sufficient:
                    continue
                operand = operand._replace(shape=reply.shapes[position].shape)
            size = operand.nbytes if operand.is_static else 0
            private[:size] = shared[:size]


class Staging:
    """One pool, which grows as needed, for the private arrays of one request at a time."""

    def __init__(self) -> None:
        self._pool: SharedMemory | None = None

    def stage(self, request: Request) -> Staged:
        private = [pool for pool in request.pools if isinstance(pool, np.ndarray)]
        if not private:
            return Staged(request, [], {})
        size = max(sum(aligned(pool.nbytes) for pool in private), 1)
        if self._pool is None or len(self._pool) < size:
            self._pool = SharedMemory.allocate(1 << (size - 1).bit_length())
        # Each private pool's place in the new one, which takes the number 0.
        pools: list[MemoryPool] = [self._pool]
        places, used = [], 0
        for pool in request.pools:
            if isinstance(pool, np.ndarray):
                places.append((0, used))
                used += aligned(pool.nbytes)
            else:
                places.append((len(pools), 0))
                pools.append(pool)
        inputs, outputs = (
            tuple(a and a._replace(pool=places[a.pool][0], offset=places[a.pool][1] + a.offset) for a in side)
            for side in (request.inputs, request.outputs)
        )
        staged = request._replace(pools=tuple(pools), inputs=inputs, outputs=outputs)

        def moved(new: Arguments, old: Arguments) -> dict[int, tuple[Array, Array]]:
            return {
                position: (cast(Array, staged.storage(now)), cast(Array, request.storage(before)))
                for position, (now, before) in enumerate(zip(new, old, strict=True))
                if now and before and now.pool == 0
            }

        return Staged(staged, list(moved(inputs, request.inputs).values()), moved(outputs, request.outputs))
