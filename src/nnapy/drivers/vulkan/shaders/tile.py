"""The block of a contraction that one workgroup computes."""

import math
from typing import NamedTuple

from nnapy.drivers.vulkan.shaders.shader import QUAD
from nnapy.drivers.vulkan.target import Matrices

_NUMBER_BYTES = {"float32": 4, "int32": 4, "float16": 2, "int8": 1}
_VECTOR_BYTES = 16


class Tile(NamedTuple):
    """In each slice, a grid of threads, or with `matrices` of subgroups, each with a block of results."""

    # "float32", "float16", "int32", or "int8" for four bytes in a word.
    arithmetic: str
    workers: tuple[int, int]
    # Counted in rows and quads of columns, or else in matrices.
    block: tuple[int, int]
    slices: int
    # How many items, or matrices, of the depth a slice takes in each step.
    turns: int
    # How many steps shared memory holds. With none, each thread reads its own factors.
    stages: int
    threads: int
    matrices: Matrices | None = None

    @property
    def rows(self) -> int:
        return self.workers[0] * self.block[0] * (self.matrices.rows if self.matrices else 1)

    @property
    def columns(self) -> int:
        return self.workers[1] * self.block[1] * (self.matrices.columns if self.matrices else QUAD)

    @property
    def run(self) -> int:
        """The numbers in an item."""
        is_packed = self.matrices or self.arithmetic == "int8"
        return _VECTOR_BYTES // _NUMBER_BYTES[self.arithmetic] if is_packed else QUAD

    @property
    def item_bytes(self) -> int:
        return self.run * _NUMBER_BYTES[self.arithmetic]

    @property
    def depth(self) -> int:
        """Of one step."""
        return self.slices * self.turns * (self.matrices.depth if self.matrices else self.run)

    @property
    def items(self) -> int:
        return self.depth // self.run

    @property
    def weight_shape(self) -> tuple[int, int]:
        """The lines of a step's weights, and the items in each."""
        return (self.columns, self.items) if self.matrices else (QUAD * self.items, self.columns // QUAD)

    @property
    def pitches(self) -> tuple[int, int]:
        """Of x and of the weights. An odd one puts neighbouring lines in different banks."""
        return self.items | 1, self.weight_shape[1] | bool(self.matrices)

    @property
    def exchange_shape(self) -> tuple[int, int]:
        """The lines and the pitch of the sums that each slice hands over at a time."""
        if self.matrices:
            return self.rows // self.block[0], self.columns // QUAD + 2
        return self.rows, self.columns // QUAD

    @property
    def shared_bytes(self) -> int:
        items = self.rows * self.pitches[0] + self.weight_shape[0] * self.pitches[1]
        sums = self.slices * math.prod(self.exchange_shape) if self.matrices or self.slices > 1 else 0
        return self.stages * items * self.item_bytes + sums * _VECTOR_BYTES
