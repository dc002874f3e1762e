"""Chooses the tile of a contraction, by an estimate of its time."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from nnapy.drivers.vulkan.shaders.shader import QUAD
from nnapy.drivers.vulkan.shaders.tile import Tile
from nnapy.drivers.vulkan.target import THREADS_PER_CORE, Matrices, Target
from nnapy.graph.operand import ceil_div

_BLOCKS = ((1, 1), (2, 1), (4, 1), (2, 2), (4, 2), (8, 2))


class Problem(NamedTuple):
    batches: int
    rows: int
    columns: int
    depth: int


@functools.lru_cache(1024)
def choose(target: Target, arithmetic: str, problem: Problem) -> Tile:
    _, rows, columns, depth = problem
    filled = (m for m in target.matrices if m.rows <= rows and m.columns <= columns and m.depth <= depth)
    matrices = next((shape for shape in filled if shape.arithmetic == arithmetic), None)
    tiles = [*candidates(target, arithmetic, matrices, problem)] or candidates(
        target, arithmetic, None, problem
    )
    return min(tiles, key=lambda tile: cycles(tile, problem, ceil_div(target.busy_threads, THREADS_PER_CORE)))


def candidates(
    target: Target, arithmetic: str, matrices: Matrices | None, problem: Problem
) -> Iterator[Tile]:
    """Those that the device can run, less those with far more room than the problem fills."""
    lanes, sums = (
        (target.subgroup, matrices.rows * matrices.columns / target.subgroup) if matrices else (1, QUAD)
    )
    for threads, slices, across, block in itertools.product(
        (64, 128, 256), (1, 2, 4, 8, 16, 32), (1, 2, 4, 8, 16), _BLOCKS
    ):
        down = threads // (lanes * slices * across)
        if not down or threads > target.workgroup or math.prod(block) * sums > target.accumulators:
            continue
        least = Tile(arithmetic, (down, across), block, slices, 1, 1, threads, matrices)
        if (
            (least.rows >= 2 * problem.rows and block[0] > 1)
            or (least.columns >= 2 * problem.columns and across * block[1] > 1)
            or (least.depth >= 2 * problem.depth and slices > 1)
        ):
            continue
        for turns, stages in ((1, 1), (2, 2), (4, 1)) if matrices else ((1, 0), (4, 0), (2, 2), (4, 2)):
            tile = least._replace(turns=turns, stages=stages)
            if tile.shared_bytes <= target.shared_bytes:
                yield tile


def cycles(tile: Tile, problem: Problem, cores: int) -> float:
    """The greater of what a core's units must do, and of how long its resident workgroups wait."""
    tiles = problem.batches * ceil_div(problem.rows, tile.rows) * ceil_div(problem.columns, tile.columns)
    groups, steps, warps = ceil_div(tiles, cores), ceil_div(problem.depth, tile.depth), tile.threads / 32
    down, across = tile.block
    fetched = (tile.rows + tile.columns) * tile.items * tile.item_bytes
    sums = down * across * (8 if tile.matrices else QUAD)
    reads = (down + across * (1 if tile.matrices else QUAD)) * tile.turns
    products = sums * tile.turns * (1 if tile.matrices else QUAD)
    moves = fetched / 16 / tile.threads * bool(tile.stages)
    issue = products + reads * (1 if tile.stages else 3) + 6 * moves + 10
    busy = max(warps * issue / 4, warps * (3 * reads + 8 * moves), fetched / 40)
    registers = 32 + sums + 4 * moves + 4 * min(reads, 16)
    resident = max(min(groups, 65536 // (registers * tile.threads), 200000 // (tile.shared_bytes + 1024)), 1)
    wait, end = max(350, 1.5 * issue) + 60 * bool(tile.stages), sums * 6 + 10 * tile.slices
    working = groups * (steps * busy + warps * (end + 60) / 4)
    return math.hypot(working, groups / resident * (steps * wait + end + 500)) + 2 * issue
