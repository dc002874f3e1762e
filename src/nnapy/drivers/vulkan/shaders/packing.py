"""Prepares a contraction: chooses its arithmetic and its tile, and lays the weights out in panels.

It is all said in steps, which the emitter computes at once if the weights are constant.
"""

import math
from typing import NamedTuple

from nnapy.compiler.ir.emitter import Emitter
from nnapy.compiler.ir.expr import FLOAT16, INT8, INT16, INT32, accumulator, load
from nnapy.compiler.ir.steps import Contraction, Reduction, Step
from nnapy.compiler.ir.view import View, coalesced
from nnapy.compiler.passes.legalising import contract_by_reduction, signed_bytes, zero_point_excess
from nnapy.compiler.passes.planning import aligned
from nnapy.drivers.vulkan.shaders import tiling
from nnapy.drivers.vulkan.shaders.shader import QUAD
from nnapy.drivers.vulkan.shaders.tile import Tile
from nnapy.drivers.vulkan.target import Target

# With fewer rows than this to share each weight, packing the weights in every run does not pay.
FEWEST_ROWS = 4
# Shorter sums gain nothing from float16.
SHORTEST_FLOAT16_SUM = 32
# The depth is divided until each thread has this many results, but into no shorter parts than this.
RESULTS_PER_THREAD, SHORTEST_PART = 8, 4096
# The items in a line of a panel, which then fills half a line of a GPU's cache.
PANEL_ITEMS = 4


class Packed(NamedTuple):
    """x is [*batches, *rows, *depth]. The weights are [batch, panel, line, *items]."""

    x: View
    weights: View
    x_zero: int
    batch_rank: int
    tile: Tile

    def reads(self) -> list[View]:
        return [self.x, self.weights]


def pack(emit: Emitter, step: Step[Contraction], target: Target, relaxed: bool) -> None:
    """Where results are too few to keep the device busy, parts of the depth are summed side by side."""
    core, rank = step.core, step.out.rank - 1
    parts, length = 1, core.x.shape[-1]
    while (
        math.prod(step.out.shape[:-1]) >= FEWEST_ROWS
        and step.out.size * parts < target.busy_threads * RESULTS_PER_THREAD
        and length % (2 * parts * QUAD) == 0
        and math.prod(core.x.shape[rank:]) >= 2 * parts * SHORTEST_PART
    ):
        parts *= 2
    if parts == 1:
        _pack_whole(emit, step, target, relaxed)
        return
    last = core.x.rank - 1

    def parted(view: View) -> View:
        view = view.regroup(last, last + 1, (parts, length // parts))
        return view.transpose([last, *range(last), *range(last + 1, view.rank)])

    sums = View.new(core.sum_type, (parts, *step.out.shape))
    _pack_whole(emit, Step(sums, accumulator(sums.dtype), core.with_views(parted)), target, relaxed)
    each = load(sums.transpose([*range(1, sums.rank), 0]))
    emit.write(step.out, step.result, Reduction("add", each, (parts,)))


def _pack_whole(emit: Emitter, step: Step[Contraction], target: Target, relaxed: bool) -> None:
    step, batch_rank = _batches_first(step)
    core, rank = step.core, step.out.rank - 1
    batches, rows = math.prod(step.out.shape[:batch_rank]), math.prod(step.out.shape[batch_rank:-1])
    depth, columns = math.prod(core.x.shape[rank:]), step.out.shape[-1]
    distinct = core.weights.select(*(slice(None if axis < batch_rank else 1) for axis in range(rank)))
    if rows < FEWEST_ROWS and not distinct.is_constant:
        contract_by_reduction(emit, step)
        return
    arithmetic = _arithmetic(core, target, relaxed and depth >= SHORTEST_FLOAT16_SUM)
    tile = tiling.choose(target, arithmetic, tiling.Problem(batches, rows, columns, depth))
    values, result = load(distinct), step.result
    if arithmetic == "int8":
        signed, zero = signed_bytes(emit, distinct, core.weights_zero)
        values, total, axes = load(signed), accumulator(INT32), range(rank, core.x.rank)
        if core.x_zero:
            total -= load(zero_point_excess(emit, step, signed, zero).broadcast(step.out.shape))
        if zero:
            sums = emit.reduce("add", load(core.x).cast(INT32), core.x.shape, axes)
            total += load(sums.regroup(rank, core.x.rank, (1,)).broadcast(step.out.shape)) * -zero
        result = result.substitute({accumulator(INT32): total})
    elif arithmetic == "int32":
        values = values.cast(INT16 if values.is_byte else INT32) - core.weights_zero
    elif arithmetic == "float16":
        values = values.cast(FLOAT16)
    matrix = emit.reshape(emit.map(values, distinct.shape), (batches, depth, columns))
    x = core.x.regroup(rank, core.x.rank, coalesced([core.x], rank, core.x.rank))
    packed = Packed(x, _in_panels(emit, matrix, tile), core.x_zero, batch_rank, tile)
    emit.write(step.out, result, packed)


def _batches_first(step: Step[Contraction]) -> tuple[Step[Contraction], int]:
    """With the axes along which the weights differ first, and how many of those there are."""
    rank, strides = step.out.rank - 1, step.core.weights.strides
    order = sorted(range(rank), key=lambda axis: not strides[axis])
    step = step.with_views(lambda view: view.transpose([*order, *range(rank, view.rank)]))
    batch_rank = sum(map(bool, strides[:rank]))
    rows = coalesced([step.out, *step.result.views(), *step.core.reads()], batch_rank, rank)
    return step.with_views(lambda view: view.regroup(batch_rank, rank, rows)), batch_rank


def _arithmetic(core: Contraction, target: Target, relaxed: bool) -> str:
    if core.x.dtype.kind == "f":
        return "float16" if relaxed and target.float16 else "float32"
    are_bytes = core.x.dtype == INT8 and core.weights.dtype.itemsize == 1
    return "int8" if are_bytes and target.dot_product else "int32"


def _in_panels(emit: Emitter, matrix: View, tile: Tile) -> View:
    """[batch, depth, column] as [batch, panel, line, *items]. A line of a panel is a few of a tile's items.

    Constants lie alike for all tiles of one arithmetic, so that the code for each shape shares them. Their
    depth ends in zeros, which a tile that reaches further reads again and again.
    """
    batches, depth, columns = matrix.shape
    # How much of its depth a column keeps together, and how many columns lie side by side.
    run = PANEL_ITEMS * tile.run if tile.matrices else QUAD if tile.arithmetic == "int8" else 1
    across, unit = (1, run) if tile.matrices else (PANEL_ITEMS * QUAD, tile.run)
    depth = aligned(depth + unit if matrix.is_constant else aligned(depth, tile.depth), unit)
    padded = emit.pad(matrix, [(0, 0), (0, depth - matrix.shape[1]), (0, -columns % across)], 0)
    split = emit.reshape(padded, (batches, depth // run, run, padded.shape[2] // across, across))
    return emit.copy(split.transpose((0, 1, 3, 4, 2) if tile.matrices else (0, 3, 1, 4, 2)))
