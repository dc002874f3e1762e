"""Chooses the block of a contraction that one workgroup computes, by an estimate of its time."""

import itertools
from typing import NamedTuple

from nnapy.drivers.vulkan.shaders.shader import QUAD
from nnapy.drivers.vulkan.target import Matrices, Target

# Relative to one multiply-add: reading four numbers from shared memory and from a buffer, and a barrier.
_SHARED_READ, _BUFFER_READ, _BARRIER = 4, 24, 16
_ITEM_BYTES = {"float32": 4, "int32": 4, "float16": 2, "int8": 1}


class Tile(NamedTuple):
    """A grid of threads, or with `matrices` of subgroups, each of which has a block of results."""

    workers: tuple[int, int]
    # Counted in rows and quads of columns, or else in matrices.
    block: tuple[int, int]
    # How much of the depth is in shared memory at a time.
    depth: int
    threads: int
    matrices: Matrices | None = None

    @property
    def rows(self) -> int:
        return self.workers[0] * self.block[0] * (self.matrices.rows if self.matrices else 1)

    @property
    def columns(self) -> int:
        return self.workers[1] * self.block[1] * (self.matrices.columns if self.matrices else QUAD)

    def shared_bytes(self, arithmetic: str) -> int:
        factors = (self.rows * (self.depth + QUAD) + self.columns * self.depth) * _ITEM_BYTES[arithmetic]
        return factors + (4 * self.rows * self.columns if self.matrices else 0)


def choose(target: Target, arithmetic: str, batches: int, rows: int, columns: int, depth: int) -> Tile:
    def time(tile: Tile) -> float:
        threads = batches * -(-rows // tile.rows) * -(-columns // tile.columns) * tile.threads
        products = tile.rows * tile.columns * QUAD / tile.threads / (QUAD if arithmetic == "int8" else 1)
        shared = tile.block[0] + tile.block[1] * (1 if arithmetic == "int8" else QUAD)
        fetched = max((tile.rows + tile.columns) / tile.threads, 2 * QUAD / tile.depth)
        each = products + _SHARED_READ * shared + _BUFFER_READ * fetched + _BARRIER
        return max(threads, target.busy_threads) * each

    def fits(tile: Tile) -> bool:
        return tile.threads <= target.workgroup and tile.shared_bytes(arithmetic) <= target.shared_bytes

    cooperative = [
        Tile(workers, block, shape.depth, workers[0] * workers[1] * target.subgroup, shape)
        for shape in target.matrices
        if shape.arithmetic == arithmetic and shape.depth <= depth
        for workers, block in (((2, 2), (2, 2)), ((2, 2), (2, 1)), ((2, 2), (1, 1)), ((2, 1), (1, 1)))
    ]
    if filled := [
        tile for tile in cooperative if fits(tile) and tile.rows <= rows and tile.columns <= columns
    ]:
        return min(filled, key=time)
    steps = (32, 16, 8, 4) if arithmetic == "int8" else (16, 8, 4)
    # The longest step that pads the depth by at most a quarter.
    step = next((n for n in steps if -depth % n <= depth // 4), QUAD)
    tiles = (
        Tile((threads // across, across), block, step, threads)
        for threads, across in itertools.product((64, 128, 256), (1, 2, 4, 8, 16))
        for block in itertools.product((1, 2, 4, 8), (1, 2))
        if block[0] * block[1] * QUAD <= target.accumulators
    )
    return min(filter(fits, tiles), key=time)
